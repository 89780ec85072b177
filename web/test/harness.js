// A real `hexwake dev`, and a page of it in headless Chromium.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { after } from "node:test";
import { chromium } from "playwright-core";

export const HEXWAKE = process.env.HEXWAKE_BINARY ?? resolve(import.meta.dirname, "../../target/debug/hexwake");

const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? execFileSync("which", ["chromium"]).toString().trim(),
  args: ["--disable-background-networking", "--disable-quic", "--enable-unsafe-swiftshader"],
});
after(() => browser.close());

export async function startDev(t, ...options) {
  const dir = mkdtempSync(join(tmpdir(), "hexwake-"));
  const server = spawn(HEXWAKE, ["dev", "--listen", "127.0.0.1:0", "--data", dir, ...options], {
    stdio: ["ignore", "pipe", "ignore"],
  });
  const exited = once(server, "exit");
  t.after(async () => {
    server.kill("SIGKILL");
    await exited;
    rmSync(dir, { recursive: true });
  });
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
  page.on("console", (message) => message.text().includes("Content Security Policy") && errors.push(message.text()));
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
