// Prints the seconds from asking for a viewer page until it is drawn. Usage: open-page.mjs PAGE
import { withPage } from "../../tests/viewer/page.mjs";

await withPage(process.argv[2], async (page, url) => {
  await page.goto(url);
  await page.locator("#source .chosen").waitFor();
  const drawn = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(() => resolve(performance.now()))));
  console.log((await page.evaluate(drawn)) / 1000);
});
