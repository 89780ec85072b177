import assert from "node:assert/strict";
import { test } from "node:test";
import { eventually, open, shared, startDev } from "./harness.js";

const reports = (id, count, lat = 1) =>
  Array.from({ length: count }, (_, n) => ({ kind: "van", id, lat, lon: 1, ts: Date.now() - n }));

test("equal senders are not hot, and a burst is laid at the right door", async (t) => {
  const dev = await startDev(t);
  await dev.write(Array.from({ length: 10 }, (_, id) => reports(id, 50)).flat());
  const { page, shows } = await open(t, `${dev.url}/#tab=keys`);
  await shows("#hot-spots", "No object or area stands out");
  await shows("#object-bands", "tablet 0tablet 1tablet 2tablet 3");
  await shows("#object-times", /\d\d:\d\d:\d0/);
  await shows("#area-detail", "The busiest of 1 range had 50 events/s");
  assert.equal(await page.locator("#tablets meter").count(), 4);

  // One of the many others is in the same range, and sends last.
  await dev.write(reports("burst", 5000, 40));
  await dev.write(Array.from({ length: 1000 }, (_, id) => reports(`other ${id}`, 1)).flat());
  await shows("#hot-spots", /Hot object van burst: at least 7[56]% of the last minute's load/);
  assert.equal(await page.locator("#hot-spots li", { hasText: "Hot object" }).count(), 1);
  await page.click('#hot-spots a:text("van burst")');
  await shows("#object-name", "van burst");
  await eventually("the map on the object", () => shared(page).map?.includes("/40.0"));
});

test("a crowd in one of seven cells is a hot area", async (t) => {
  const dev = await startDev(t);
  await dev.write(Array.from({ length: 670 }, (_, id) => reports(id, 1, id < 600 ? 1 : 1 + (id % 7))).flat());
  const { shows } = await open(t, `${dev.url}/#tab=keys`);
  await shows("#hot-spots", /^Hot area near [01]\.\d\d, [01]\.\d\d: 91% of the last minute's load$/);
});
