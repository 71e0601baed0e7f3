// Follows the threads of stages.cpp, as `record` saw them.
import assert from "node:assert/strict";
import { ask, figure, isAmount, withPage } from "./page.mjs";

await withPage("saved.html", async (viewer, page) => {
  await viewer.open();
  assert.match(await viewer.text("#summary"), /on the critical path: .*% in user code.*% blocked/);
  const names = (await viewer.texts("#names button")).map((name) => /left|right/.exec(name)?.[0] ?? "main");
  assert.deepEqual(names.toSorted(), ["left", "main", "right"]);

  // The path starts and ends in the main thread, and goes through the others while that is blocked.
  const lanes = [...(await page.getAttribute("#lanes .critical", "d")).matchAll(/ (\d)\.5/g)].map(([, lane]) => names[lane]);
  assert.deepEqual([lanes[0], lanes.at(-1), new Set(lanes).size], ["main", "main", 3]);
  const colours = await page.locator("#lanes canvas").nth(names.indexOf("main")).evaluate((canvas) => {
    const { data } = canvas.getContext("2d").getImageData(0, canvas.height - 1, canvas.width, 1);
    return Array.from({ length: canvas.width }, (_, bin) => (data[4 * bin + 3] === 255 ? "busy" : "blocked"));
  });
  const joining = lanes.map((lane, bin) => (lane === "main" ? "" : colours[bin])).filter(Boolean);
  assert.ok(colours.includes("busy") && joining.filter((colour) => colour === "blocked").length > 0.7 * joining.length, String(colours));

  await page.selectOption("#metric", "blocked_ns");
  await page.locator(".row", { hasText: "// waits" }).click();
  const wait = ask("report", "saved", "--metric=blocked_ns").rows.find(({ woken_by: [waker] }) => waker?.file?.endsWith("stages.cpp"));
  const waker = viewer.facts("Its waits were ended by").first();
  assert.ok(figure(await waker.locator(".figure").textContent()) > 0.9 * wait.values.blocked_ns);
  assert.match(await viewer.facts("Spent").first().textContent(), /waiting for a lock/);
  await waker.locator("a").click();
  await viewer.isOn("// releases");
  await viewer.facts("It ended the waits of").locator("a").first().click();
  await viewer.isOn("// waits");

  await viewer.open({ metric: "wall_ns" });
  for (const name of ["left", "right"]) await page.locator("#names button", { hasText: name }).click({ modifiers: ["Shift"] });
  const exact = ask("report", "saved", ...(await viewer.flags())).metrics.find(({ name }) => name === "wall_ns").total;
  assert.ok(isAmount(await viewer.text("#summary strong"), exact));
  assert.match(await viewer.text("#summary"), /^2 threads/);

  await viewer.drag(0.3, 0.5);
  await page.click("#window");
  const [range, plot] = await Promise.all(["#range", "#plot"].map((id) => page.locator(id).boundingBox()));
  assert.ok(range.width > plot.width - 2);
});
