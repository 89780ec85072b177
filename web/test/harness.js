// A real `hexwake dev`, and a page of it in headless Chromium.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { after } from "node:test";
import { chromium } from "playwright-core";

export const HEXWAKE = process.env.HEXWAKE_BINARY ?? resolve(import.meta.dirname, "../../target/debug/hexwake");

const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? execFileSync("which", ["chromium"]).toString().trim(),
  args: ["--disable-background-networking", "--disable-quic", "--enable-unsafe-swiftshader"],
  // A user's browser limits how often a page may change its URL.
  ignoreDefaultArgs: ["--disable-ipc-flooding-protection"],
});
after(() => browser.close());

export const PHONE = { width: 390, height: 760 };
export const MARKUP = `<img src=x onerror="throw 1"> '$(false) &é`;
export const minute = (number) => new Date(Date.UTC(2019, 4, 1, 12, number)).toISOString();

/** Starts a process, which ends with the test. `words` is given a new directory. */
export function start(t, program, words) {
  const dir = mkdtempSync(join(tmpdir(), "hexwake-"));
  const server = spawn(program, words(dir), { stdio: ["ignore", "pipe", "ignore"] });
  const exited = once(server, "exit");
  t.after(async () => {
    server.kill("SIGKILL");
    await exited;
    rmSync(dir, { recursive: true });
  });
  return { dir, server };
}

export async function startDev(t, ...options) {
  const { dir, server } = start(t, HEXWAKE, (dir) => ["dev", "--listen", "127.0.0.1:0", "--data", dir, ...options]);
  let said = "";
  for await (const chunk of server.stdout.iterator({ destroyOnReturn: false })) {
    said += chunk;
    if (said.includes("topic")) break;
  }
  const [url, brokers] = [said.match(/http:\S+/)[0], said.match(/Kafka +([^,]+)/)[1]];
  const write = async (events, headers) => {
    const response = await fetch(`${url}/v1/write`, { method: "POST", body: JSON.stringify(events), headers });
    assert.equal(response.status, 200, await response.text());
  };
  return { url, brokers, write, dir, server };
}

/** The test fails on any script error or refusal by the page's policy. Requests to other hosts are noted, and not sent. */
export async function open(t, url, viewport = { width: 1280, height: 760 }, server = url) {
  const context = await browser.newContext({ viewport, timezoneId: "Asia/Tokyo" });
  const [page, errors, foreign] = [await context.newPage(), [], []];
  page.setDefaultTimeout(60_000);
  page.on("pageerror", (error) => errors.push(error.message));
  page.on(
    "console",
    (message) => /Content Security Policy|Throttling/.test(message.text()) && errors.push(message.text()),
  );
  await context.route(
    (address) =>
      address.protocol.startsWith("http") && ![url, server].some((own) => address.origin === new URL(own).origin),
    (route) => {
      foreign.push(route.request().url());
      return route.fulfill({ status: 204, headers: { "access-control-allow-origin": "*" } });
    },
  );
  t.after(async () => {
    await context.close();
    assert.deepEqual(errors, []);
  });
  await page.goto(url);
  const shows = (selector, text) =>
    page
      .locator(selector, { hasText: text })
      .waitFor()
      .catch(async () => assert.fail(`${selector} shows "${await page.textContent(selector)}", not ${text}`));
  return { page, shows, foreign };
}

/** The colour of one pixel, as it is on the screen. */
export async function pixel(page, x, y) {
  const png = await page.screenshot({ clip: { x, y, width: 1, height: 1 } });
  return page.evaluate(
    async (bytes) => {
      const context = new OffscreenCanvas(1, 1).getContext("2d");
      context.drawImage(await createImageBitmap(new Blob([new Uint8Array(bytes)])), 0, 0);
      return [...context.getImageData(0, 0, 1, 1).data.slice(0, 3)].join();
    },
    [...png],
  );
}

export async function eventually(what, check) {
  for (const started = Date.now(); !(await check()); await new Promise((done) => setTimeout(done, 100))) {
    assert.ok(Date.now() - started < 60_000, `never saw ${what}`);
  }
}

export async function middle(page) {
  const { x, y, width, height } = await page.locator("#map").boundingBox();
  return [x + width / 2, y + height / 2];
}

export async function download(page, holder, label) {
  await unfold(page, holder);
  const [saved] = await Promise.all([page.waitForEvent("download"), page.click(`${holder} button:text("${label}")`)]);
  return readFileSync(await saved.path(), "utf8");
}

/** Opens the folded part of a panel that holds this. */
export async function unfold(page, selector) {
  const summary = page.locator(`details:not([open]):has(${selector}) > summary`);
  if (await summary.count()) await summary.click();
}

export async function enter(page, selector, text) {
  await page.fill(selector, text);
  await page.press(selector, "Enter");
}

/** The shared part of the page's state. */
export function shared(page) {
  return Object.fromEntries(new URLSearchParams(new URL(page.url()).hash.slice(1)));
}
