// Prints seconds: to open a page, the CPU time of that, the slowest zoom and the slowest dragged range. Each ends when
// the page is drawn. Usage: open-page.mjs PAGE METRIC
import { withPage } from "../../tests/viewer/page.mjs";

/** Runs in the page. Notes how long after each release of the mouse the next picture is ready. */
function timeAnswers() {
  window.answers = [];
  const note = ({ timeStamp }) => requestAnimationFrame(() => setTimeout(() => window.answers.push(performance.now() - timeStamp)));
  addEventListener("pointerup", note, { capture: true });
}

await withPage(process.argv[2], async (viewer, page) => {
  const slowest = async (...actions) => {
    await viewer.settle();
    await page.evaluate(() => window.answers.splice(0));
    for (const [done, act] of actions.entries()) {
      await act();
      await page.waitForFunction((done) => window.answers.length > done, done);
    }
    return Math.max(...(await page.evaluate(() => window.answers))) / 1000;
  };
  const session = await page.context().newCDPSession(page);
  await session.send("Performance.enable");
  await page.addInitScript(timeAnswers);
  await page.goto(`${viewer.url}#metric=${process.argv[3]}`);
  const drawn = () => new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))));
  const opening = (await page.evaluate(drawn)) / 1000;
  const cpu = (await session.send("Performance.getMetrics")).metrics.find(({ name }) => name === "ProcessTime").value;

  const drags = [[0.05, 0.95], [0.2, 0.7], [0.4, 0.45]].map(([from, to]) => () => viewer.drag(from, to));
  const inTable = await slowest(...drags);
  await viewer.tab("Flame graph");
  const inGraph = await slowest(...drags);
  // The first frame, by its order in the page, that lies under the zoomed one and is not as wide.
  const zoomIn = () => page.locator('.frame:not([style*="width: 100%"])').first().click();
  console.log(opening, cpu, await slowest(zoomIn, zoomIn, zoomIn), Math.max(inTable, inGraph));
});
