// Finds its way through stages.cpp, recorded with callers, by address, search and keyboard.
import assert from "node:assert/strict";
import { ask, figure, isShare, withPage } from "./page.mjs";

const lineOf = (rows, marker) => rows.find(({ source }) => source.includes(marker));

async function opensOnAllCodeAsReportDoes(viewer, page) {
  await viewer.open({ code: "" });
  assert.equal(await page.getAttribute("#scope [value=all]", "aria-pressed"), "true");
  const [{ share }] = await viewer.rows();
  assert.ok(isShare(share, ask("report", "saved").rows[0].percent), share);
}

async function ownCodeOpensOnTheAnswer(viewer, page) {
  await viewer.open();
  await viewer.isOn("// sorts </script><img src=x onerror=alert(1)><!-- &amp;");
  assert.equal(await page.locator("img, b").count(), 0);
  assert.match(await viewer.text("#title"), /<b>app/);
  assert.match(await viewer.text("#took"), /^took \d/);
  assert.ok(await page.locator("#source .keyword").count());
  assert.ok(await page.locator("#source .chosen [data-column=share].cost").count());
  const rows = await viewer.rows();
  assert.match(rows[0].spent, /in std::sort/);

  await viewer.press("n");
  await viewer.isOn(rows[1].source);
  await viewer.press("p");
  await viewer.isOn("// sorts");
  await page.click("#scope [value=all]");
  assert.doesNotMatch(await viewer.text("#file"), /stages/);
  await page.getByRole("button", { name: "Inclusive" }).click();
  assert.ok(await page.locator("#row-0 [data-column=total].cost").count());
}

async function theAddressIsTheView(viewer, page) {
  const state = async () => ({
    frames: (await viewer.frames()).map(({ label, looks }) => [label, looks]),
    rows: await viewer.texts("#table:not([hidden]) .row"),
    texts: await viewer.texts("#summary, [role=tab][aria-selected=true], #source .chosen"),
    search: await page.inputValue("#search"),
    look: await page.evaluate(() => [getComputedStyle(document.body).backgroundColor, document.getElementById("pane").offsetHeight]),
  });
  const assertKept = async () => {
    await page.waitForFunction((text) => new URLSearchParams(location.hash.slice(1)).get("search") === (text || null), await page.inputValue("#search"));
    await viewer.settle();
    const before = await state();
    await page.reload();
    await viewer.settle();
    assert.deepEqual(await state(), before);
  };
  await viewer.open({ "pane-size": 500 });
  await viewer.tab("Functions");
  await page.getByRole("button", { name: "Function", exact: true }).click();
  await page.fill("#search", "stages.cpp");
  await assertKept();

  await page.fill("#search", "");
  await viewer.tab("Flame graph");
  const width = async () => (await viewer.frame("count").boundingBox()).width;
  const unzoomed = await width();
  await viewer.frame("count").click();
  await viewer.isOn("// counts");
  assert.ok((await width()) > 1.3 * unzoomed);
  await page.mouse.move(0, 0);
  await assertKept();
  await page.goBack();
  await viewer.settle();
  assert.equal(await width(), unzoomed);

  const { look: [light] } = await state();
  await page.click("#theme");
  await viewer.open();
  assert.notEqual((await state()).look[0], light);
  await viewer.open({ metric: "none", thread: "999,x", from: "-4", to: "1e99", file: "gone", line: "x", zoom: "7.x", cost: "length", tab: "top-down", row: "?", window: "9,1" });
  await viewer.isOn("// sorts");
}

async function whatIsShownIsFound(viewer, page) {
  await viewer.open();
  const rows = await viewer.rows();
  const search = async (text) => {
    await page.fill("#search", text);
    return { rows: await viewer.rows(), share: await viewer.text("#note") };
  };
  for (const marker of ["// sorts", "// loads"]) {
    const { line, total } = lineOf(rows, marker);
    const found = await search(line);
    assert.ok(found.share.startsWith(`${total} matches`), found.share);
    assert.ok(lineOf(found.rows, marker));
  }
  assert.ok(lineOf((await search("map::operator[]")).rows, "// counts"));
  assert.ok(lineOf((await search("number % 30000")).rows, "// counts"));
  const shares = (await search("libc.so")).share.split(", or");
  for (const [index, flags] of [["--total"], []].entries()) {
    const { percent } = ask("report", "saved", "--by=module", "--no-focus", ...flags).rows.find(({ module }) => module.includes("libc.so"));
    assert.ok(isShare(shares[index].trim(), percent), `${shares} against ${percent}`);
  }
  assert.deepEqual(await search("nothing like this"), { rows: [], share: "0.0% matches" });

  await search("sort_half");
  await viewer.tab("Flame graph");
  assert.deepEqual([...new Set(await viewer.texts(".frame.match"))], ["sort_half"]);
  await viewer.tab("Top down");
  assert.equal((await viewer.cells(".row.match"))[0].function, "sort_half");
}

async function keysDoEverything(viewer, page) {
  const tabTo = async (selector) => {
    for (let stops = 0; !(await page.locator(`${selector}:focus`).count()); stops++) {
      assert.ok(stops < 80, `Tab does not reach ${selector}`);
      await viewer.press("Tab");
    }
  };
  await viewer.open();
  const rows = await viewer.rows();
  await viewer.press("/", ..."load", "Enter");
  await viewer.isOn("// fills");
  await viewer.press("Escape", "Home", "ArrowDown");
  await viewer.isOn(rows[1].source);
  await tabTo("[data-column=line] button");
  await viewer.press("Enter");
  assert.equal(await page.getAttribute("[aria-sort]", "data-column"), "line");

  await viewer.open({ file: "stages.cpp", line: figure(lineOf(rows, "// fills").line.split(":")[1]) });
  await tabTo("[aria-label='Called from'] a");
  await viewer.press("Enter");
  await viewer.isOn("// loads");

  await viewer.open();
  await tabTo("#names button");
  await viewer.press("ArrowDown", "Enter");
  assert.ok(await page.isVisible("#summary mark"));
  await viewer.press("Escape");
  await tabTo("#tabs button");
  await viewer.press("ArrowRight", "ArrowRight", "ArrowRight", "Enter");
  await tabTo("#flame");
  await viewer.press("ArrowDown", "ArrowRight", "Enter");
  assert.ok(await page.isVisible("#reset"));

  await viewer.open({ tab: "bottom-up" });
  await tabTo("#table");
  await viewer.press("Home", "ArrowRight", "ArrowRight");
  assert.equal((await viewer.cells(".row[aria-selected=true]"))[0].level, 2);
  await viewer.press("ArrowLeft", "ArrowLeft");
  assert.ok((await viewer.rows()).every(({ level }) => level === 1));
}

async function theSelectionIsVisible(viewer, page) {
  await viewer.open({ code: "all" });
  await viewer.press(...Array(25).fill("n"));
  await viewer.settle();
  const [row, table] = await Promise.all([".row[aria-selected=true]", "#table"].map((selector) => page.locator(selector).boundingBox()));
  assert.ok(row.y > table.y && row.y + row.height <= table.y + table.height);

  const detail = () => page.locator("#detail").boundingBox();
  const before = await detail();
  await page.hover(".splitter[data-of=detail]");
  await page.mouse.down();
  await page.mouse.move(before.x - 200, before.y + 20);
  await page.mouse.up();
  await page.focus(".splitter[data-of=pane]");
  await viewer.press("ArrowUp", "ArrowUp");
  const after = await detail();
  assert.ok(after.width > before.width + 150 && after.height > before.height + 40);
}

async function aLineHasItsInstructions(viewer) {
  await viewer.open();
  await viewer.tab("Instructions");
  const listed = await viewer.facts("Instructions").allTextContents();
  const [{ share }] = await viewer.rows();
  const shares = (await viewer.texts("#facts .cost")).map(figure);
  assert.ok(listed.some((text) => /\b(cmp|call|bl)/.test(text)), String(listed));
  assert.ok(Math.abs(shares.reduce((sum, part) => sum + part, 0) - figure(share)) <= 0.1 * shares.length, `${shares} against ${share}`);
}

await withPage("saved.html", async (viewer, page) => {
  viewer.defaults = { code: "own" };
  for (const part of [opensOnAllCodeAsReportDoes, ownCodeOpensOnTheAnswer, whatIsShownIsFound, keysDoEverything, theSelectionIsVisible, aLineHasItsInstructions, theAddressIsTheView]) {
    await part(viewer, page);
  }
});
