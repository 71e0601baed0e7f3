// The page of stages.cpp works in Firefox too.
import assert from "node:assert/strict";
import { ask, isShare, withPage } from "./page.mjs";

await withPage("saved.html", async (viewer, page) => {
  await viewer.open();
  assert.match(await page.evaluate(() => navigator.userAgent), /Firefox/);
  await viewer.drag(0, 0.5);
  const [[row], { rows: [wanted] }] = [await viewer.rows(), ask("report", "saved", ...(await viewer.flags()))];
  assert.ok(isShare(row.share, wanted.percent) && (await page.isVisible("#range")), JSON.stringify([row, wanted]));
  await viewer.press("Escape");
  await viewer.tab("Flame graph");
  await viewer.frame("sort_half").click();
  await viewer.isOn("// sorts");
}, { browser: "firefox" });
