import assert from "node:assert/strict";
import { execFile, execSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { eventually, HEXWAKE, open, pixel, startDev } from "./harness.js";

const MARKUP = `<img src=x onerror="throw 1"> '$(false) &é`;
const minute = (number) => new Date(Date.UTC(2019, 4, 1, 12, number)).toISOString();

async function middle(page) {
  const { x, y, width, height } = await page.locator("#map").boundingBox();
  return [x + width / 2, y + height / 2];
}

async function download(page, holder, label) {
  const [saved] = await Promise.all([page.waitForEvent("download"), page.click(`${holder} button:text("${label}")`)]);
  return readFileSync(await saved.path(), "utf8");
}

test("an empty store tells how to send an event, and then opens on it", async (t) => {
  const dev = await startDev(t);
  const { page, shows, foreign } = await open(t, dev.url);
  await shows("#empty", "The store is empty");
  execSync(await page.textContent("#first-event"), { stdio: "ignore" });
  await shows("#shown", "1 object in view");
  assert.ok(await page.isHidden("#empty"));
  assert.deepEqual(foreign, []);
  await page.click("#streets");
  await eventually("a street tile", () => foreign[0]?.startsWith("https://tile.openstreetmap.org/"));

  execSync(`kcat -P -b ${dev.brokers} -t positions`, { input: `${MARKUP}\n` });
  await shows("#last-rejection", "Rejected at");
  await page.click("#show-rejections");
  await shows("#rejection-list", MARKUP);
  dev.server.kill("SIGKILL");
  await shows("#problem", "does not answer");
});

test("old data is found, inspected, searched, downloaded and replayed", async (t) => {
  const dev = await startDev(t);
  const bus = Array.from({ length: 11 }, (_, n) => ({
    kind: "bus",
    id: MARKUP,
    lat: 53.4,
    lon: -3 + n / 1000,
    ts: minute(n),
    note: MARKUP,
  }));
  await dev.write([...bus, { kind: "tram", id: "t", lat: 53.41, lon: -2.99, ts: minute(10) }]);
  const { page, shows, foreign } = await open(t, dev.url);
  await shows("#shown", "2 objects in view");
  await shows("#moment", "2019-05-01 12:10:00 UTC");

  await page.goto(`${dev.url}/#map=14/53.4/-2.99`);
  const [x, y] = await middle(page);
  await eventually("the bus, in its kind's colour", async () => (await pixel(page, x, y)) === "56,189,248");
  await page.mouse.click(x, y);
  await shows("#attributes", MARKUP);
  await shows("#track-size", "11 events");
  assert.equal(JSON.parse(execSync(await page.textContent("#track-export pre"), { stdio: "pipe" })).events.length, 11);
  await page.click("#close-object");

  // The bus's events are 23 pixels apart.
  for (const [tool, clicks, events] of [
    [
      "circle",
      [
        [0, 0],
        [0, 60],
      ],
      3,
    ],
    [
      "box",
      [
        [-105, -20],
        [20, 20],
      ],
      5,
    ],
    [
      "polygon",
      [
        [-128, -40],
        [-128, 40],
        [60, 0],
        [-128, -40],
      ],
      6,
    ],
  ]) {
    await page.click(`#draw-${tool}`);
    for (const [right, down] of clicks) await page.mouse.click(x + right, y + down);
    await shows("#found", `${events} events of 1 object`);
  }
  await page.selectOption("#range", "custom");
  await page.fill("#to", "2019-05-01T12:09");
  await shows("#found", "4 events of 1 object");
  await page.reload();
  await shows("#found", "4 events of 1 object");
  assert.equal(await page.inputValue("#to"), "2019-05-01T12:09");
  assert.equal(JSON.parse(execSync(await page.textContent("#search-export pre"), { stdio: "pipe" })).events.length, 4);
  assert.equal(JSON.parse(await download(page, "#search-export", "GeoJSON")).features.length, 4);
  assert.equal((await download(page, "#search-export", "CSV")).trim().split("\n").length, 5);

  await page.fill("#find-id", "<img");
  await page.press("#find-id", "Enter");
  await shows("#object-name", MARKUP);
  await page.fill("#slider", "3000");
  await shows("#moment", "12:03:00 UTC");
  await shows("#track-size", "4 events");
  await page.click("#play");
  await shows("#track-size", "5 events");
  await page.goto(`${dev.url}/#map=3/53/-3`);
  await shows("#shown", "2 objects in 1 cell");
  assert.deepEqual(foreign, []);
});

test("a download has every page, and shapes may cross the antimeridian", async (t) => {
  const dev = await startDev(t);
  await dev.write(
    Array.from({ length: 50_002 }, (_, n) => ({
      kind: "ship",
      id: n,
      lat: -17 + n / 1e6,
      lon: n % 2 ? 179.99 : -179.99,
      ts: 1,
      a: '],"next":',
    })),
  );
  const { page, shows } = await open(
    t,
    `${dev.url}/#map=10/-17/180&polygon=179.9,-17.1,180.1,-17.1,180.1,-16.9,179.9,-16.9`,
  );
  await shows("#shown", "50,002 objects in view");
  await shows("#found", "The newest 10,000 events");
  assert.equal(JSON.parse(await download(page, "#search-export", "GeoJSON")).features.length, 50_002);
  assert.equal((await download(page, "#search-export", "CSV")).trim().split("\n").length, 50_003);
});

test("on a phone, it asks for a token and then shows the demo fleet", async (t) => {
  const dev = await startDev(t, "--demo", "--read-token", "right", "--basemap", "http://127.0.0.1:1/{z}/{x}/{y}.png");
  const { page, shows, foreign } = await open(t, dev.url, { width: 390, height: 760 });
  for (const [note, token] of [
    ["read token is enough", "wrong"],
    ["did not accept", "right"],
  ]) {
    await shows("#token-note", note);
    await page.fill("#token", token);
    await page.press("#token", "Enter");
  }
  await shows("#shown", /\d{3} objects in view/);
  await shows("#rate", /^[12],\d{3}$/);
  assert.ok(foreign.length > 0 && foreign.every((url) => url.startsWith("http://127.0.0.1:1/")));
  assert.ok(!page.url().includes("right"));
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 390);
});

test("the key visualizer names a chatty object", async (t) => {
  const dev = await startDev(t);
  const options = "--scenario chatty --rate 3000 --objects 3000 --duration 2s --format protobuf".split(" ");
  await new Promise((done) =>
    execFile(HEXWAKE, ["loadgen", "--brokers", dev.brokers, "--url", dev.url, ...options], done),
  );
  const { page, shows } = await open(t, `${dev.url}/#tab=keys`);
  await shows("#hot-spots", /Hot object truck sim\/00000001: its range has 1[01]%/);
  assert.equal(await page.locator("#tablets meter").count(), 4);
  await page.click("#hot-spots a");
  await shows("#object-name", "truck sim/00000001");
});
