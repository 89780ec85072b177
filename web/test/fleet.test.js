// The live fleet, its fences and its reports, on a desktop and on a phone.
import assert from "node:assert/strict";
import { test } from "node:test";
import { enter, eventually, MARKUP, middle, minute, open, PHONE, pixel, shared, startDev, unfold } from "./harness.js";

test("the fleet is filtered, coloured and followed, by one stream", async (t) => {
  const dev = await startDev(t);
  const vehicle = (n, more) => ({
    kind: `k${n}`,
    id: "1",
    lat: 1,
    lon: 1 + n / 500,
    ts: Date.now(),
    speed: n,
    ...more,
  });
  await dev.write(Array.from({ length: 13 }, (_, n) => vehicle(n, n ? {} : { heading: 90 })));
  const { page, shows } = await open(t, `${dev.url}/#map=13/1/1`);
  const routes = [];
  page.context().on("request", (request) => routes.push(new URL(request.url()).pathname));
  await shows("#shown", "13 objects in view");
  const colours = await page.locator("#legend .swatch").evaluateAll((all) => all.map((one) => one.style.background));
  assert.equal(new Set(colours).size, 13);
  await dev.write(vehicle(13));
  await shows("#shown", "14 objects in view");
  assert.ok(!routes.includes("/v1/latest"), String(routes));

  const [x, y] = await middle(page);
  const beside = async () => [await pixel(page, x + 6, y), await pixel(page, x - 7, y)];
  await eventually("an arrow to the east", async () => new Set(await beside()).size === 2);
  await unfold(page, "#only");
  await page.uncheck("#headings");
  await page.selectOption("#colour", "speed");
  await shows("#legend", /^06.513$/);
  await eventually("the slowest, in the coldest colour", async () => (await pixel(page, x, y)) === "59,130,246");
  await enter(page, "#where", "speed >= 10");
  await shows("#shown", "4 objects in view");
  await page.selectOption("#only", "k12");
  await shows("#shown", "1 object in view");
  await enter(page, "#where", "speed >");
  await shows("#shown.failed", "where");

  await page.goto(`${dev.url}/#map=13/1/1&kind=k0&id=1`);
  await page.click("#follow");
  await dev.write(vehicle(0, { lat: 2 }));
  await eventually("the map to follow", () => shared(page).map === "13.00/2.000000/1.000000");
  await shows("#shown", "1 object in view");
  await page.click("#show-all");
  await shows("#shown", "14 objects");

  await page.goto(`${dev.url}/#map=7/2/1`);
  await shows("#shown", /objects? in \d cells?/);
  await eventually("a click to zoom in", async () => {
    if (shared(page).map.startsWith("7")) await page.mouse.click(x, y);
    return !shared(page).map.startsWith("7");
  });
  assert.ok(await page.isHidden("#object"));
});

test("a fence is drawn, edited and deleted, and its alerts and visitors lead to their place and time", async (t) => {
  const dev = await startDev(t);
  const van = (number, lat) => ({ kind: "van", id: "7", lat, lon: 1, ts: minute(number) });
  const stored = async () => (await (await fetch(`${dev.url}/v1/fences`)).json()).fences;
  await dev.write(van(0, 1.02));
  const { page, shows } = await open(t, `${dev.url}/#map=14/1/1`);
  page.on("dialog", (question) => question.accept());
  await shows("#alerts-note", "Since");
  const [x, y] = await middle(page);
  const drawCircle = async (pixels) => {
    await page.click("#draw-circle");
    for (const right of [0, pixels]) await page.mouse.click(x + right, y);
  };
  await drawCircle(100);
  await unfold(page, "#fence-form");
  await page.fill("#fence-dwell", "soon");
  await enter(page, "#fence-name", MARKUP);
  await shows("#fence-note.failed", "dwell");
  await enter(page, "#fence-dwell", "");
  await shows("#search-name", `Fence ${MARKUP}`);
  const [{ name, radius }] = await stored();
  assert.ok(name === MARKUP && Math.abs(radius - 477) < 10, `${name} ${radius}`);

  await dev.write([van(1, 1), van(6, 1), van(9, 1.02)]);
  await shows("#alert-list", `van 7 left ${MARKUP}`);
  await page.click("#search-again");
  await shows("#visitors", "van 78 min in 1 visit");
  await drawCircle(200);
  await page.fill("#fence-kind", "van");
  await enter(page, "#fence-name", "depot");
  await shows("#search-name", "Fence depot");
  const summary = ({ name, kind, radius }) => [name, String(kind), Math.round(radius / 100)];
  assert.deepEqual((await stored()).map(summary), [["depot", "van", 10]]);
  await page.click("#delete-fence");
  await unfold(page, "#fence-list");
  await shows("#fences-note", "None yet");
  assert.deepEqual(await stored(), []);

  await page.click('#alert-list button:has-text("entered")');
  await shows("#moment", "2019-05-01 12:01:00 UTC");
  await shows("#track-size", "2 events");
  await eventually("the map on the alert", () => /^15[.0]*\/1[.0]*\/1[.0]*$/.test(shared(page).map));
});

test("an object's day has its trips, its stops, a chart and its contacts", async (t) => {
  const dev = await startDev(t);
  // It drives for 10 minutes, stands for 20 beside another, and drives on.
  const north = (n) => 1 + (Math.min(n, 10) + Math.max(n - 30, 0)) / 200;
  const day = Array.from({ length: 41 }, (_, n) => ({
    kind: "van",
    id: "7",
    lat: north(n),
    lon: 1,
    ts: minute(n),
    fuel: 90 - n,
  }));
  await dev.write([...day, ...day.slice(15, 20).map((event) => ({ ...event, id: "8" }))]);
  const { page, shows } = await open(t, `${dev.url}/#kind=van&id=7`);
  await shows("#track-size", "41 events");
  await page.click("#show-day");
  await shows("#day-note", "2 trips of 11.1 km, and 1 stop");
  await shows("#chart-range", "50 to 90");
  await shows("#contacts", "van 812:15:00 to 12:19:00, 0 m apart");
  await page.click('#day-list button:has-text("Stop of 20 min")');
  await shows("#moment", "12:10:00 UTC");
  await page.fill("#day", "2019-05-02");
  await shows("#day-note", "no events on this day");
});

test("the demo has all to show from its first second, and on a phone no panel covers the map", async (t) => {
  const dev = await startDev(t, "--demo", "--basemap", "http://127.0.0.1:1/{z}/{x}/{y}.png");
  for (const size of [PHONE, { width: 667, height: 330 }]) {
    const { page, shows, foreign } = await open(t, dev.url, size);
    await shows("#shown", /\d{3} objects in/);
    await enter(page, "#find-id", "demo/00000003");
    await shows("#track-size", /Track of [3-9]\d\d events/);
    await shows("#attributes", "driver");
    await page.click("#show-day");
    await shows("#day-note", /\d trips? of/);
    await shows("#alert-list", "demo/");
    const layout = await page.evaluate(() => {
      const { x, y, width, height } = document.getElementById("map").getBoundingClientRect();
      const shares = [0.1, 0.5, 0.8];
      const onTop = shares.flatMap((a) => shares.map((b) => document.elementFromPoint(x + a * width, y + b * height)));
      const controls = Array.from(document.querySelectorAll("header button, #panels :is(button, input, select)"));
      return {
        isClear: onTop.every((element) => element.closest("#map")),
        isLarge: Math.min(width, height) > 250,
        small: controls.filter((it) => it.checkVisibility() && it.offsetHeight < 44).map((it) => it.id),
        broken: Array.from(document.querySelectorAll("#figures span")).filter((it) => it.offsetHeight > 30).length,
        overflow: document.documentElement.scrollWidth - innerWidth,
      };
    });
    assert.deepEqual(layout, { isClear: true, isLarge: true, small: [], broken: 0, overflow: 0 });
    assert.ok(foreign.length > 0 && foreign.every((url) => url.startsWith("http://127.0.0.1:1/")));
    await page.close();
  }
});
