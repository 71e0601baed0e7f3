// The heap of stages.cpp over time, for all threads and for one.
import assert from "node:assert/strict";
import { ask, figure, isAmount, withPage } from "./page.mjs";

await withPage("saved.html", async (viewer, page) => {
  const assertPeaksAgree = async () => {
    const { total } = ask("report", "saved", ...(await viewer.flags())).metrics.find(({ name }) => name === "peak_bytes");
    const peak = /^.*live at the peak/.exec(await viewer.text("#key"))[0];
    assert.ok(isAmount(peak, total) && (!total || (await viewer.text("#summary")).includes(peak)), `${peak} against ${total}`);
  };
  const assertLargestIs = async (marker) => {
    await page.click("#bands .band-0");
    await viewer.isOn(marker);
    await assertPeaksAgree();
  };
  await viewer.open();
  await assertLargestIs("// fills");
  const [lower, upper] = await Promise.all([0, 1].map((band) => page.locator(`path.band-${band}`).boundingBox()));
  assert.ok(lower.height > 40 && upper.y < lower.y, JSON.stringify([lower, upper]));
  await viewer.drag(0, 0.08);
  await assertPeaksAgree();
  await viewer.press("Escape");

  await viewer.tab("Sizes");
  const sizes = await viewer.rows();
  const { metrics } = ask("report", "saved");
  assert.equal(sizes[0].size, "over 2 B, up to 4 B");
  await viewer.go({ tab: "sizes", "pane-size": 600 });
  const blocks = (await viewer.rows()).reduce((sum, row) => sum + figure(row.blocks), 0);
  assert.equal(blocks, metrics.find(({ name }) => name === "allocations").total);

  await viewer.go({ tab: "sizes" });
  await page.locator("#names button", { hasText: "left" }).click();
  assert.match(await viewer.text("#table .empty"), /only for the whole run/);
  await assertLargestIs("// copies");
});
