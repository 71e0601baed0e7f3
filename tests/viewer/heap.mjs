// Uses the page that heap/summary.rs makes of a cache and a leak. The arguments after the file are their lines.
import assert from "node:assert/strict";
import { withPage } from "./page.mjs";

await withPage(process.argv[2], async (page, url) => {
  await page.goto(url);
  const names = await page.locator(".bands span").allTextContents();
  assert.deepEqual(names.toSorted(), process.argv.slice(3).toSorted());
  const [lower, upper] = await Promise.all([0, 1].map((index) => page.locator(`path.band-${index}`).boundingBox()));
  assert.ok(lower.height > 5 && upper.y < lower.y, JSON.stringify([lower, upper]));
});
