import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { test } from "node:test";
import { enter, eventually, HEXWAKE, minute, open, PHONE, shared, startDev } from "./harness.js";

const SAMPLES = process.env.HEXWAKE_SAMPLES;
const bus = (number, id = "1") => ({ kind: "bus", id, lat: 53.4, lon: -3 + number / 10_000, ts: minute(number) });

test("the Liverpool buses drive, though the store has ships of three years before", { skip: !SAMPLES }, async (t) => {
  const dev = await startDev(t);
  const load = (file, ...options) =>
    execFileSync(HEXWAKE, ["import", join(SAMPLES, file), "--url", dev.url, ...options], { stdio: "pipe" });
  load("bus-liverpool-2026.csv", "--kind", "bus", "--id", "vehicle_id");
  load("ais-noaa-2023.csv", "--kind", "ship");
  for (const size of [undefined, PHONE]) {
    const { page, shows } = await open(t, dev.url, size);
    await enter(page, "#find-id", "4716");
    await shows("#window-from", "2026-01-26 15:");
    await page.click("#play");
    await shows("#moment", "2026-01-26 16:0");
    await shows("#shown", /^[1-8] objects? in view/);
    const before = await page.textContent("#attributes tr:nth-child(2)");
    await eventually("the bus to move", async () => (await page.textContent("#attributes tr:nth-child(2)")) !== before);
    await page.close();
  }
});

test("a replay skips silence, and one old event does not stretch the window", async (t) => {
  const dev = await startDev(t);
  await dev.write([bus(0), bus(1), bus(600), bus(630), { ...bus(0, "stray"), ts: "2001-01-01T00:00:00Z" }]);
  const { page, shows } = await open(t, `${dev.url}/#map=10/53.4/-3`);
  await shows("#window-from", "2019-05-01 12:00:00");
  await shows("#window-note", "4 events");
  await page.click("#zoom-all");
  await shows("#window-from", "2001-01-01");
  await shows("#window-note", "5 events");
  await enter(page, "#at", "2019-05-01 12:00");
  await shows("#shown", "1 object in view");
  await page.click("#zoom-in");
  await shows("#window-from", "2014-");

  await page.selectOption("#speed", "10");
  await page.click("#play");
  // At this speed, sitting through the silence would take an hour.
  await shows("#moment", /2019-05-01 22:|Last known/);
  await shows("#moment", "Last known positions");
  await shows("#play", "Replay");
});

test("a link to the past shows the same as the store grows, and the slider's end is the present", async (t) => {
  const dev = await startDev(t);
  await dev.write([bus(0, "gone"), bus(30), bus(60)]);
  const { page, shows } = await open(t, `${dev.url}/#map=12/53.4/-3`);
  await shows("#window-note", "3 events");
  await page.fill("#slider", "520");
  await shows("#shown", "1 object in view");
  assert.equal(await page.getAttribute("#slider", "aria-valuetext"), "2019-05-01 12:31:12 UTC");
  await eventually("the link", () => shared(page).max_age && shared(page).window);
  await dev.write({ ...bus(0, "new"), ts: Date.now() });
  await page.reload();
  await shows("#moment", "12:31:12 UTC, of objects heard from within 5m");
  await shows("#shown", "1 object in view");

  // The browser stops a page that changes its URL 200 times in 10 s.
  await page.press("#slider", "Home");
  for (let presses = 0; presses < 400; presses++) await page.keyboard.down("ArrowRight");
  await page.keyboard.up("ArrowRight");
  await eventually("the link to catch up", () => shared(page).at?.startsWith("2019-05-01T12:24:00"));
  await page.press("#slider", "End");
  await shows("#shown", "3 objects in view");
  assert.equal(await page.getAttribute("#live", "aria-pressed"), "true");
  await eventually("a link to the present", () => !shared(page).at);
});
