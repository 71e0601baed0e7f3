// A merge of stages.cpp's samples without callers, its heap with them, and the times of sort_half.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { isAmount, withPage } from "./page.mjs";

await withPage("saved.html", async (viewer, page) => {
  const choose = async (metric, marker) => {
    await page.selectOption("#metric", metric);
    await page.locator(".row", { hasText: marker }).click();
    const threads = await viewer.texts("#thread option");
    assert.equal(new Set(threads).size, threads.length);
    for (let index = threads.length - 1; threads.length > 1 && index >= 0; index--) {
      await page.selectOption("#thread", { index });
      assert.ok((await viewer.rows()).length, threads[index]);
    }
    return { threads: threads.length - 1, titles: await viewer.texts("#facts h3"), caveat: await viewer.text("#caveat") };
  };
  await viewer.open({ "pane-size": 400, code: "own" });
  const samples = await choose("timer.profile", "// counts");
  assert.match(samples.caveat, /only inlining is known. Record with -g/);
  assert.deepEqual([samples.threads, samples.titles], [3, ["Inlined here"]]);
  assert.match(await viewer.text(".headings"), /With inlined/);

  assert.deepEqual(await choose("allocations", "// fills"), { threads: 3, titles: ["Called from"], caveat: "" });
  await page.locator(".row", { hasText: "// copies" }).click();
  const [margin] = await viewer.cells("#source .chosen");
  assert.ok(margin.allocations === "24" && margin.time_ns && "timer.profile" in margin, JSON.stringify(margin));
  await page.click("#columns summary");
  await page.getByLabel("Runs").check();
  assert.equal((await viewer.cells("#source .chosen"))[0].count, "24");

  assert.deepEqual(await choose("time_ns", "usleep(500)"), { threads: 0, titles: ["One run", "Next line"], caveat: "" });
  const [row] = await viewer.cells("#source .chosen");
  const [{ line }] = await viewer.cells(".row[aria-selected=true]");
  execFileSync("lineheat", ["annotate", "times", "--json=times.json"], { stdio: "ignore" });
  const wanted = JSON.parse(readFileSync("times.json")).lines.find((other) => line.endsWith(`:${other.line}`));
  assert.ok(isAmount(row.average, wanted.values.time_ns / 24) && isAmount(row.median, wanted.median_ns) && isAmount(row.p99, wanted.p99_ns), JSON.stringify([row, wanted]));
  await viewer.facts("Next line").locator("a").first().click();
  assert.match((await viewer.cells(".row[aria-selected=true]"))[0].line, new RegExp(`:${row.next}$`));
});
