import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { test } from "node:test";
import { HEXWAKE, open, startDev } from "./harness.js";

test("the example page follows one vehicle with a limited link, until the link ends", async (t) => {
  const html = readFileSync(new URL("../../examples/follow.html", import.meta.url));
  const site = createServer((_, response) => response.end(html)).listen(0, "127.0.0.1");
  await once(site, "listening");
  t.after(() => site.close().closeAllConnections());
  const origin = `http://127.0.0.1:${site.address().port}`;
  const keys = ["--token-keys", "k".repeat(32)];
  const dev = await startDev(t, ...keys, "--write-token", "device", "--allow-origin", origin);
  const move = (id, lat) =>
    dev.write(
      { kind: "taxi", id, lat, lon: 2, ts: Date.now(), status: "<b>", fare: 9 },
      { authorization: "Bearer device" },
    );
  await move("7", 1);

  const { page, shows } = await open(t, `${origin}/blank`, undefined, dev.url);
  const limits = "token --name ride --scope read --kind taxi --id 7 --attrs status --expires 20s".split(" ");
  const token = execFileSync(HEXWAKE, [...limits, ...keys]).toString();
  // As a proxy answers while the server restarts.
  const headers = { "access-control-allow-origin": origin };
  await page.route("**/v1/stream?*", (route) => route.fulfill({ status: 502, headers }), { times: 1 });
  await page.goto(`${origin}/#server=${dev.url}&token=${token.trim()}`);
  await shows("#state", /^At 1, 2 at [^,]*, status <b>$/);
  await move("8", 5);
  await move("7", 1.001);
  await shows("#state", "At 1.001, 2");
  assert.equal((await page.getAttribute("#trail", "points")).split(" ").length, 2);
  await shows("#state", "This link has ended");
});
