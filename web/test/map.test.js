// Finding, inspecting and searching.
import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { test } from "node:test";
import {
  download,
  enter,
  eventually,
  MARKUP,
  middle,
  minute,
  open,
  pixel,
  shared,
  startDev,
  unfold,
} from "./harness.js";

const linesOf = async (page, holder, env) =>
  execSync(await page.textContent(`${holder} pre`), { stdio: "pipe", env: { ...process.env, ...env } })
    .toString()
    .trim()
    .split("\n").length;

test("an empty store tells how to send an event, and then opens on it", async (t) => {
  const dev = await startDev(t);
  const { page, shows, foreign } = await open(t, dev.url);
  await shows("#empty", "The store is empty");
  execSync(await page.textContent("#first-event pre"), { stdio: "ignore" });
  await shows("#shown", "1 object in view");
  await page.locator("#empty").waitFor({ state: "hidden" });
  assert.deepEqual(foreign, []);
  await page.click("#streets");
  await eventually("a street tile", () => foreign[0]?.startsWith("https://tile.openstreetmap.org/"));

  const good = { kind: "taxi", id: "2", lat: 1, lon: 1, ts: 1, note: "n".repeat(100) };
  execSync(`kcat -P -b ${dev.brokers} -t positions`, {
    input: `${JSON.stringify([good, good, good, { ...good, lat: 99, id: MARKUP }])}\n`,
  });
  await shows("#last-rejection", "Rejected at");
  await page.click("#dismiss-rejection");
  assert.ok(await page.isHidden("#rejection-banner"));
  await page.click("#show-rejections");
  await shows("#rejection-list pre", JSON.stringify(MARKUP));
});

test("old data is found, inspected, searched and downloaded", async (t) => {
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
  assert.equal(await linesOf(page, "#track-export"), 11);
  await page.keyboard.press("Escape");
  assert.ok(await page.isHidden("#object"));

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
  await enter(page, "#to", "2019-05-01 12:09");
  await shows("#found", "4 events of 1 object");
  await eventually("the link", () => shared(page).to);
  await page.reload();
  await shows("#found", "4 events of 1 object");
  assert.equal(await page.inputValue("#to"), "2019-05-01 12:09:00");
  assert.equal(await linesOf(page, "#search-export"), 4);
  assert.equal(JSON.parse(await download(page, "#search-export", "GeoJSON")).features.length, 4);
  assert.equal((await download(page, "#search-export", "CSV")).trim().split("\n").length, 5);

  await page.press("#to", "End");
  await page.press("#to", "Backspace");
  await page.press("#to", "0");
  assert.equal(await page.inputValue("#to"), "2019-05-01 12:09:00");
  await enter(page, "#to", "2019-05-01");
  await shows("#found", "0 events");
  await enter(page, "#to", "2019-04-31");
  await shows("#range-note", "is not a time");
  assert.deepEqual(foreign, []);
});

test("a double click neither draws an empty shape nor downloads twice", async (t) => {
  const dev = await startDev(t);
  await dev.write({ kind: "bus", id: "1", lat: 53.4, lon: -3, ts: minute(0) });
  const { page, shows } = await open(t, `${dev.url}/#map=14/53.4/-3`);
  await shows("#shown", "1 object in view");
  const [x, y] = await middle(page);
  await page.click("#draw-circle");
  await page.mouse.dblclick(x + 10, y);
  assert.ok(await page.isHidden("#search"));
  await page.mouse.click(x + 80, y);
  await shows("#found", "1 event of 1 object");
  let downloads = 0;
  page.on("download", () => downloads++);
  await unfold(page, "#search-export");
  await page.dblclick('#search-export button:text("CSV")');
  await page.locator("#search-export p", { hasText: "Downloading" }).waitFor({ state: "detached" });
  await eventually("the file", () => downloads > 0);
  assert.equal(downloads, 1);
});

test("Find says why there is no track, and the card keeps its values and a selection", async (t) => {
  const dev = await startDev(t);
  const bus = (id, number) => ({ kind: "bus", id, lat: 53.4, lon: -3, ts: minute(number), ["k".repeat(120)]: number });
  await dev.write([bus("a1", 5), bus("a2", 5), { ...bus("b", 5), lat: -30, lon: 100 }]);
  const { page, shows } = await open(t, `${dev.url}/#id=b`);
  await shows("#object-name", "bus b");
  await eventually("the map on the object", () => /^14.00\/-30.0+\/100.0+$/.test(shared(page).map));

  await enter(page, "#find-id", "  a ");
  await page.click('#matches button:text("bus a2")');
  await shows("#track-size", "Track of 1 event");
  assert.equal(await page.evaluate(() => document.activeElement.id), "object-title");
  const [value, panel] = await Promise.all(
    ["#attributes tr:last-child td", "aside"].map((it) => page.locator(it).boundingBox()),
  );
  assert.ok(value.width > 150 && value.x + value.width <= panel.width, JSON.stringify(value));
  await page.locator("#attributes tr:first-child td").selectText();
  await dev.write(bus("a2", 6));
  await shows("#track-size", "Track of 2 events");
  assert.equal(await page.evaluate(() => getSelection().toString()), "2019-05-01 12:05:00 UTC");

  await enter(page, "#at", "2019-05-01 12:00");
  await shows("#track-size", "Not yet seen at this moment. Its first event is from 2019-05-01 12:05:00 UTC");
  await fetch(`${dev.url}/v1/objects/bus/a2`, { method: "DELETE" });
  await shows("#track-size", "unknown, erased or expired");
  await enter(page, "#find-id", "z");
  await shows("#find-note", "No id starts with this");
});

test("a download has what was counted, however late it is made, and so has the command with a token", async (t) => {
  const dev = await startDev(t, "--read-token", "right", "--write-token", "device");
  const taxi = (id, ts) => ({ kind: "taxi", id, lat: 1, lon: 1, ts });
  const write = (events) => dev.write(events, { authorization: "Bearer device" });
  await write(Array.from({ length: 2208 }, (_, id) => taxi(id, Date.now())));
  const { page, shows } = await open(t, `${dev.url}/#map=12/1/1&circle=1,1,500`);
  await enter(page, "#token", "wrong");
  await shows("#token-note", "did not accept");
  assert.equal(await page.inputValue("#token"), "");
  await enter(page, "#token", "right");
  await shows("#found", "2,208 events");
  assert.ok(!page.url().includes("right"));

  const agesOutMs = Date.now() + 8000;
  await write(taxi("old", agesOutMs - 300_000));
  await page.selectOption("#range", "-5m");
  await shows("#found", /2,209 events of 2,209 objects, as of \d\d:\d\d:\d\d UTC/);
  await eventually("the oldest to age out", () => Date.now() > agesOutMs);
  await write(taxi("new", Date.now()));
  const file = await download(page, "#search-export", "CSV");
  assert.deepEqual([file.trim().split("\n").length, file.includes("old"), file.includes("new")], [2210, true, false]);
  await shows("#search-export", "export HEXWAKE_TOKEN=");
  assert.equal(await linesOf(page, "#search-export", { HEXWAKE_TOKEN: "right" }), 2209);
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
  await shows("#found", "50,002 events, of which the newest 10,000 are drawn");
  assert.equal(JSON.parse(await download(page, "#search-export", "GeoJSON")).features.length, 50_002);
  assert.equal((await download(page, "#search-export", "CSV")).trim().split("\n").length, 50_003);
});
