// The page of stages.cpp works in Firefox too. Playwright drives only its own build of that, so this uses Puppeteer.
import assert from "node:assert/strict";
import { pathToFileURL } from "node:url";
import puppeteer from "puppeteer-core";
import { ask, isShare } from "./page.mjs";

const browser = await puppeteer.launch({ browser: "firefox", executablePath: process.env.FIREFOX ?? "/usr/bin/firefox-esr", timeout: 120000 });
try {
  const page = await browser.newPage();
  const faults = [];
  page.on("pageerror", (error) => faults.push(error));
  await page.setViewport({ width: 1600, height: 900 });
  await page.goto(pathToFileURL("saved.html").href);
  const read = (selector, property = "textContent") => page.$eval(selector, (element, property) => element[property], property);

  const { x, y, width } = await (await page.$("#plot")).boundingBox();
  await page.mouse.move(x + 1, y + 4);
  await page.mouse.down();
  await page.mouse.move(x + width / 2, y + 4, { steps: 2 });
  await page.mouse.up();
  const [{ percent }] = ask("report", "saved", `--from=${await read("#from", "value")}`, `--to=${await read("#to", "value")}`).rows;
  assert.ok(isShare(await read("#row-0 [data-column=share]"), percent));

  await page.keyboard.press("Escape");
  await page.click("#tabs button:nth-child(4)");
  await page.click('.frame[aria-label*=" · count · "]');
  assert.match(await read("#source .chosen"), /\/\/ counts/);
  assert.deepEqual(faults, []);
} finally {
  await browser.close();
}
