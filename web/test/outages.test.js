// What the page says when a server hangs, stops, or is one of several.
import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { test } from "node:test";
import { eventually, HEXWAKE, open, start, startDev } from "./harness.js";

const taxis = (count, first = 0) =>
  Array.from({ length: count }, (_, n) => ({ kind: "taxi", id: first + n, lat: 1, lon: 1, ts: Date.now() }));

async function freePorts(count) {
  const holders = Array.from({ length: count }, () => createServer().listen(0, "127.0.0.1"));
  await Promise.all(holders.map((holder) => once(holder, "listening")));
  const ports = holders.map((holder) => holder.address().port);
  await Promise.all(holders.map((holder) => once(holder.close(), "close")));
  return ports;
}

test("a hung or stopped server is said to be, and what was asked meanwhile is answered afterwards", async (t) => {
  const dev = await startDev(t);
  await dev.write(taxis(3));
  const { page, shows } = await open(t, `${dev.url}/#map=12/1/1&circle=1,1,500`);
  await shows("#found", "3 events");
  await shows("#lag", "ms");
  dev.server.kill("SIGSTOP");
  await shows("#problem", /does not answer. What is shown may be from \d\d:\d\d:\d\d UTC/);
  assert.deepEqual([await page.textContent("#rate"), await page.textContent("#lag")], ["–", "–"]);
  dev.server.kill("SIGCONT");
  await page.locator("#problem").waitFor({ state: "hidden" });

  await dev.write(taxis(1, 3));
  dev.server.kill("SIGKILL");
  await shows("#shown", "does not answer");
  await page.click("#search-again");
  await shows("#found", "does not answer");
  start(t, HEXWAKE, () => ["dev", "--listen", new URL(dev.url).host, "--data", dev.dir]);
  await shows("#found", "4 events");
  await shows("#shown", "4 objects in view");
});

test("on a cluster, it shows the nodes, and the whole fleet again after one has died", async (t) => {
  const [kafka, controller, http, ...nodes] = (await freePorts(5)).map((port) => `127.0.0.1:${port}`);
  const settings = [
    `listeners=PLAINTEXT://${kafka},CONTROLLER://${controller}`,
    `controller.quorum.bootstrap.servers=${controller}`,
  ];
  const script = resolve(import.meta.dirname, "../../scripts/kafka");
  start(t, script, (dir) => ["--dir", dir, ...settings.flatMap((setting) => ["--set", setting])]);
  const [archive, cluster] = [mkdtempSync(join(tmpdir(), "hexwake-")), ["--brokers", kafka, "--cluster", "fleet"]];
  const options = [
    ...cluster,
    ...`--checkpoints file://${archive} --shards 8 --replicas 2 --metrics 127.0.0.1:0`.split(" "),
  ];
  const ingest = nodes.map((node) =>
    start(t, HEXWAKE, (dir) => ["ingest", ...options, "--listen", node, "--data", dir]),
  );
  t.after(() => rmSync(archive, { recursive: true }));
  start(t, HEXWAKE, () => ["query", ...cluster, "--listen", http]);
  const write = async (events) => {
    const request = { method: "POST", body: JSON.stringify(events) };
    await eventually("a write", async () => (await fetch(`http://${http}/v1/write`, request).catch(() => ({}))).ok);
  };
  await write(taxis(40));

  const { page, shows } = await open(t, `http://${http}/#map=12/1/1`);
  await shows("#shown", "40 objects in view");
  await page.click("#show-keys");
  for (const node of nodes) await shows("#tablets tr:last-child", node);
  await page.click("#show-map");
  ingest[0].server.kill("SIGKILL");
  await write(taxis(10, 40));
  await shows("#shown", "50 objects in view");
});
