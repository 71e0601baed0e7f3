// Compares every view of a page with `report`, under the same filters. Usage: figures.mjs PROFILE [PART...]
// `report` selects nothing from a merge that has line times, so then it is asked about the PART with the metric.
import assert from "node:assert/strict";
import { ask, figure, isAmount, isShare, withPage } from "./page.mjs";

const ROWS = 12;
const [profile, ...parts] = process.argv.slice(2);
const partWith = new Map(parts.flatMap((part) => ask("report", part).metrics.map(({ name }) => [name, part])));

/** `report` has a row for each function that a line is in, such as a template's instances. The page has one. */
function reportOf(by, metric, flags) {
  const isFiltered = flags.some((flag) => /--(from|thread)/.test(flag));
  const report = ask("report", (isFiltered && partWith.get(metric)) || profile, `--by=${by}`, "--top=0", ...flags);
  const rows = new Map();
  for (const row of report.rows) {
    const key = row.line ? String([row.module, row.file, row.line]) : row;
    const { percent = 0, values = {} } = rows.get(key) ?? {};
    const sums = Object.entries(row.values).map(([name, value]) => [name, value + (values[name] ?? 0)]);
    const totals = rows.has(key) ? undefined : row.totals;
    rows.set(key, { ...row, function: row.function === "[unknown]" ? "" : row.function, percent: percent + row.percent, values: Object.fromEntries(sums), totals });
  }
  return { metric, rows: [...rows.values()].sort((one, other) => other.percent - one.percent) };
}

const isRowOf = {
  line: (row, { file, line, function: name }) => (line ? row.tips.line === file && row.line.endsWith(`:${line}`) : !name || row.tips.function === name),
  function: (row, { function: name }) => !name || row.tips.function === name,
  file: (row, { file }) => !file || row.tips.file === file,
};

/** Both ways: no costly row is missing, and none is made up. */
function assertRows(rows, report, by, context) {
  const { metric } = report;
  const whole = (100 * report.rows[0]?.values[metric]) / report.rows[0]?.percent;
  const agree = (row, wanted) =>
    isRowOf[by](row, wanted) &&
    isShare(row.share, wanted.percent) &&
    Object.entries(wanted.values).every(([name, value]) => !(name in row) || isAmount(row[name], value) || (name !== metric && !value)) &&
    (!("total" in row) || !wanted.totals || isShare(row.total, (100 * wanted.totals[metric]) / whole));
  const costly = report.rows.filter(({ values }) => values[metric]);
  // Among equal rows, either may come first.
  const least = costly[ROWS]?.values[metric] ?? 0;
  for (const wanted of costly.filter(({ values }) => values[metric] > least)) {
    assert.ok(rows.some((row) => agree(row, wanted)), `${context}: ${JSON.stringify(wanted)} is not in ${JSON.stringify(rows.slice(0, ROWS))}`);
  }
  for (const row of rows.slice(0, ROWS).filter((row) => row.share)) {
    assert.ok(costly.some((wanted) => agree(row, wanted)), `${context}: ${JSON.stringify(row)} is not in ${JSON.stringify(costly.slice(0, ROWS))}`);
  }
}

async function assertCalls(viewer, report, context) {
  const costly = report.rows.filter(({ percent }) => percent > 2);
  const placed = report.rows.reduce((sum, { percent }) => sum + percent, 0);
  const assertEach = (has) => costly.forEach((row) => assert.ok(has(row), `${context}: ${JSON.stringify(row)}`));
  await viewer.tab("Bottom up");
  const payers = (await viewer.rows()).filter(({ level }) => level === 1);
  assertEach((wanted) => payers.some((row) => isRowOf.function(row, wanted) && isShare(row.share, wanted.percent)));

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
  for (const { function: name, totals, values, percent } of costly.slice(0, 1).filter((row) => row.function && row.totals)) {
    const own = all.filter(({ hint }) => hint.includes(` · ${name} · `));
    const outermost = own.filter((frame) => !own.some((above) => above.top < frame.top && above.left - 0.1 <= frame.left && frame.right <= above.right + 0.1));
    const [shown, total] = [outermost.reduce((sum, { hint }) => sum + figure(hint), 0), (percent * totals[report.metric]) / values[report.metric]];
    // Frames that are too narrow for a name are missing from the sum.
    assert.ok(shown < total + 0.1 * outermost.length && shown > 0.5 * total, `${context}: ${name} has ${shown} of ${total}`);
  }
}

async function assertAgrees(viewer, page, isThorough) {
  const [metric, isOwn] = [await page.inputValue("#metric"), (await page.getAttribute("#scope [value=own]", "aria-pressed")) === "true"];
  const flags = [`--metric=${metric}`, isOwn ? "--own" : "--no-focus", ...(await viewer.flags())];
  const [context, report] = [flags.join(" "), (by) => reportOf(by, metric, flags)];
  const lines = report("line");
  assertRows(await viewer.rows(), lines, "line", context);

  const [first] = lines.rows.filter(({ percent }) => percent);
  assert.ok(isAmount(await viewer.text("#summary strong"), first ? (100 * first.values[metric]) / first.percent : 0), `${context}: ${await viewer.text("#summary")}`);
  const [[chosen], [inMargin]] = [await viewer.cells(".row[aria-selected=true]"), await viewer.cells("#source .chosen")];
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
