// Compares every view of a page with `report`, under the same filters. Usage: figures.mjs PROFILE [PART...]
// `report` cannot filter a merge that has line times, so under a filter it is asked about the PART that has the metric.
import assert from "node:assert/strict";
import { ask, figure, isAmount, isShare, withPage } from "./page.mjs";

/** This many of the first rows are compared. */
const ROWS = 12;
const [profile, ...parts] = process.argv.slice(2);
const partWith = new Map(parts.flatMap((part) => ask("report", part).metrics.map(({ name }) => [name, part])));

/** Returns `report`'s rows. The page calls a function without a name by its module, so such a row gets no name. */
function reportOf(by, metric, flags) {
  const isFiltered = flags.some((flag) => /--(from|thread)/.test(flag));
  const file = (isFiltered && partWith.get(metric)) || profile;
  const { rows } = ask("report", file, `--by=${by}`, "--top=0", ...flags);
  for (const row of rows) {
    if (row.function === "[unknown]") row.function = "";
  }
  return { metric, rows };
}

/** For each kind of row, whether a row of the page is about the same thing as a row of `report`. */
const isRowOf = {
  line: (row, { file, line, function: name }) => (line ? row.tips.line === file && row.line.endsWith(`:${line}`) : !name || row.tips.function === name),
  function: (row, { function: name }) => !name || row.tips.function === name,
  file: (row, { file }) => !file || row.tips.file === file,
};

/** Checks that the page has each of the report's costly rows, and that the report has each of the page's. */
function assertRows(rows, report, by, context) {
  const { metric } = report;
  const whole = (100 * report.rows[0]?.values[metric]) / report.rows[0]?.percent;
  const agree = (row, wanted) =>
    isRowOf[by](row, wanted) &&
    isShare(row.share, wanted.percent) &&
    Object.entries(wanted.values).every(([name, value]) => !(name in row) || isAmount(row[name], value) || (name !== metric && !value)) &&
    (!("total" in row) || isShare(row.total, (100 * wanted.totals[metric]) / whole));
  const costly = report.rows.filter(({ values }) => values[metric]);
  // Among equal rows, either may come first.
  const tieValue = costly[ROWS]?.values[metric] ?? 0;
  for (const wanted of costly.filter(({ values }) => values[metric] > tieValue)) {
    assert.ok(rows.some((row) => agree(row, wanted)), `${context}: ${JSON.stringify(wanted)} is not in ${JSON.stringify(rows.slice(0, ROWS))}`);
  }
  for (const row of rows.slice(0, ROWS).filter((row) => row.share)) {
    assert.ok(costly.some((wanted) => agree(row, wanted)), `${context}: ${JSON.stringify(row)} is not in ${JSON.stringify(costly.slice(0, ROWS))}`);
  }
}

async function assertCalls(viewer, report, context) {
  const costly = report.rows.filter(({ percent }) => percent > 2);
  const placed = report.rows.reduce((sum, { percent }) => sum + percent, 0);
  const assertEach = (isOnPage) => {
    for (const row of costly) assert.ok(isOnPage(row), `${context}: ${JSON.stringify(row)}`);
  };
  await viewer.tab("Bottom up");
  const innermostFunctions = (await viewer.rows()).filter(({ level }) => level === 1);
  assertEach((wanted) => innermostFunctions.some((row) => isRowOf.function(row, wanted) && isShare(row.share, wanted.percent)));

  await viewer.tab("Top down");
  const roots = (await viewer.rows()).filter(({ level }) => level === 1);
  assert.ok(Math.abs(roots.reduce((sum, { share }) => sum + figure(share), 0) - placed) <= 0.1 * roots.length, `${context}: ${JSON.stringify(roots)}`);

  await viewer.tab("Inverted");
  const [root, ...frames] = await viewer.frames();
  assert.ok(isShare(root.hint, placed), `${context}: ${root.hint}`);
  assertEach(({ function: name, percent }) =>
    frames.some(({ top, hint, width }) => top === frames[0].top && hint.includes(name ?? "") && isShare(hint, percent) && Math.abs((placed * width) / root.width - percent) < 0.2),
  );

  await viewer.tab("Flame graph");
  const all = await viewer.frames();
  for (const { function: name, totals, values, percent } of costly.slice(0, 1).filter((row) => row.function)) {
    const own = all.filter(({ hint }) => hint.includes(` · ${name} · `));
    const outermost = own.filter((frame) => !own.some((above) => above.top < frame.top && above.left - 0.1 <= frame.left && frame.right <= above.right + 0.1));
    const shown = outermost.reduce((sum, { hint }) => sum + figure(hint), 0);
    const total = (percent * totals[report.metric]) / values[report.metric];
    // Frames that are too narrow for a name are missing from the sum.
    assert.ok(shown < total + 0.1 * outermost.length && shown > 0.5 * total, `${context}: ${name} has ${shown} of ${total}`);
  }
}

async function assertAgrees(viewer, page, isThorough) {
  const metric = await page.inputValue("#metric");
  const isOwn = (await page.getAttribute("#scope [value=own]", "aria-pressed")) === "true";
  const flags = [`--metric=${metric}`, isOwn ? "--own" : "--no-focus", ...(await viewer.flags())];
  const context = flags.join(" ");
  const report = (by) => reportOf(by, metric, flags);
  const lines = report("line");
  assertRows(await viewer.rows(), lines, "line", context);

  const [first] = lines.rows.filter(({ percent }) => percent);
  assert.ok(isAmount(await viewer.text("#summary strong"), first ? (100 * first.values[metric]) / first.percent : 0), `${context}: ${await viewer.text("#summary")}`);
  const [chosen] = await viewer.cells(".row[aria-selected=true]");
  const [inMargin] = await viewer.cells("#source .chosen");
  if (inMargin) for (const column of ["share", metric, "total"]) assert.equal(inMargin[column], chosen[column], context);
  if (!isThorough || !first) return;

  const functions = report("function");
  await viewer.tab("Functions");
  assertRows(await viewer.rows(), functions, "function", context);
  await viewer.tab("Files");
  assertRows(await viewer.rows(), report("file"), "file", context);
  if (await page.getByRole("tab", { name: "Flame graph" }).count()) await assertCalls(viewer, functions, context);
  await viewer.tab("Lines");
}

const viewport = { width: 1600, height: 2400 };
await withPage(`${profile}.html`, async (viewer, page) => {
  const roomy = { "pane-size": 1800 };
  await viewer.open(roomy);
  const opening = await page.inputValue("#metric");
  assert.ok((await viewer.rows()).length);
  for (const metric of await page.$$eval("#metric option", (options) => options.map(({ value }) => value))) {
    for (const code of metric === opening ? ["own", "all"] : ["own"]) {
      const check = () => assertAgrees(viewer, page, metric === opening);
      await viewer.go({ ...roomy, metric, code });
      await check();
      if (!(await page.isVisible("#from"))) continue;
      await viewer.drag(0.12, 0.6);
      assert.match(await viewer.text("#summary"), /^From/);
      await check();
      if ((await page.locator("#names button").count()) < 2) continue;
      await page.locator("#names button").last().click();
      await check();
    }
  }
}, { viewport });
