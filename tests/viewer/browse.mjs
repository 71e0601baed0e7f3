// Uses the page that saved/viewer.rs makes of callers.c.
import assert from "node:assert/strict";
import { withPage } from "./page.mjs";

await withPage(process.argv[2], async (page, url) => {
  const chosen = (text) => page.locator("#source .chosen", { hasText: text }).waitFor({ timeout: 30000 });
  const column = (index) => page.locator(`#ranking tbody td:nth-child(${index})`).allTextContents();
  const frame = (name) => page.locator(".frame", { hasText: new RegExp(`^${name}$`) });
  await page.goto(url);

  await chosen("leaf line </script><img src=x onerror=alert(1)><!-- &amp;");
  assert.equal(await page.locator("img, b").count(), 0);
  assert.match(await page.textContent("#title"), /<b>app/);
  const callers = await page.locator("#detail > div:first-child a").allTextContents();
  assert.equal(callers.length, 2);
  assert.ok(parseFloat(callers[0]) > 2 * parseFloat(callers[1]), String(callers));
  assert.ok(await page.locator("#source .keyword").count());

  const width = async (name) => (await frame(name).boundingBox()).width;
  const unzoomed = await width("split");
  await frame("split").click();
  await chosen("three quarters");
  assert.ok((await width("split")) > 1.3 * unzoomed);

  const link = page.url();
  await page.goto("about:blank");
  await page.goto(link);
  await chosen("three quarters");

  await page.keyboard.press("n");
  const hottest = page.url();
  await page.keyboard.press("n");
  assert.notEqual(page.url(), hottest);
  await page.keyboard.press("p");
  assert.equal(page.url(), hottest);

  await page.keyboard.press("/");
  await page.keyboard.type("split");
  assert.deepEqual(await page.locator(".frame.match").allTextContents(), ["split"]);
  assert.deepEqual([...new Set(await column(5))], ["split"]);
  await page.keyboard.press("Escape");

  await page.getByRole("tab", { name: "Functions" }).click();
  await page.locator("th", { hasText: "Total" }).click();
  const totals = (await column(3)).map(parseFloat);
  assert.ok(totals[0] > 95 && totals[0] <= 100 && totals[1] <= totals[0], String(totals));

  const whole = async () => parseInt((await page.textContent("#totals")).replaceAll(",", ""));
  const choose = async (menu, option) => {
    const before = await page.textContent("#totals");
    await page.selectOption(menu, option);
    await page.waitForFunction((text) => document.getElementById("totals").textContent !== text, before);
  };
  const allThreads = await whole();
  await choose("#thread", { index: 1 });
  assert.ok((await whole()) < 0.7 * allThreads);
  assert.equal((await frame("split").count()) + (await frame("copy").count()), 1);
  await choose("#thread", { index: 0 });
  await choose("#metric", "page-faults");
  assert.equal(await frame("leaf").count(), 0);

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.click("#theme");
  assert.notEqual(await background(), light);
});
