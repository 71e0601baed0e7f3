// Opens a page in headless Chromium, and fails on any console error or network request.
import assert from "node:assert/strict";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

export async function withPage(file, use, options = {}) {
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium", args: ["--disable-gpu"] });
  try {
    const page = await browser.newPage({ viewport: { width: 1400, height: 860 }, ...options });
    const url = pathToFileURL(file).href;
    const faults = [];
    page.on("console", (message) => faults.push(message.text()));
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("request", (request) => request.url().startsWith(url) || faults.push(`request for ${request.url()}`));
    page.on("dialog", (dialog) => faults.push(`dialog: ${dialog.message()}`) && dialog.dismiss());
    await use(page, url).finally(() => assert.deepEqual(faults, []));
  } finally {
    await browser.close();
  }
}
