// Compares the page of stages.cpp, before and after an edit, with `diff`.
import assert from "node:assert/strict";
import { ask, isAmount, withPage } from "./page.mjs";

await withPage("after.diff.html", async (viewer, page) => {
  for (const [code, flag] of [["all", "--no-focus"], ["own", "--own"]]) {
    await viewer.open({ code, "pane-size": 500 });
    const rows = await viewer.rows();
    for (const { line_after, line_before, before, after, significant } of ask("diff", "saved", "after", flag).lines.slice(0, 3)) {
      const agrees = (row) => isAmount(row.before, before) && isAmount(row.after, after) && isAmount(row.change, after - before) && row.change.startsWith("~") !== significant;
      assert.ok(rows.some((row) => row.line.includes(`:${line_after ?? line_before}`) && agrees(row)), `${line_after} in ${JSON.stringify(rows)}`);
    }
  }
  await page.locator(".row", { hasText: "// counts" }).click();
  const [margin] = await viewer.cells("#source .chosen");
  assert.match(margin.change, /^−/);
  assert.match(await viewer.text(".line.added"), /An array is enough/);
  assert.match(await viewer.text(".line.removed"), /usleep\(500\)/);

  await viewer.tab("Flame graph");
  const lookOf = async (name) => (await viewer.frames()).find(({ hint }) => hint.endsWith(` · ${name}`))?.looks.at(-1);
  assert.deepEqual([await lookOf("count"), await lookOf("load")], ["shrunk", "grown"]);
  await viewer.frame("load").click();
  await viewer.isOn("// naps");
  await viewer.press("Escape");
  await page.selectOption("#widths", "after");
  assert.equal(await lookOf("std::map::operator[]"), undefined);
});
