// Every tab of these pages is readable in a small window, light and dark. Usage: looks.mjs PAGE...
import assert from "node:assert/strict";
import { withPage } from "./page.mjs";

/** Runs in the page. Returns the texts whose contrast is under 4.5 to 1. */
function faintTexts() {
  const paint = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colours) => {
    for (const colour of colours) Object.assign(paint, { fillStyle: colour }).fillRect(0, 0, 1, 1);
    const linear = [...paint.getImageData(0, 0, 1, 1).data].map((byte) => (byte <= 10 ? byte / 3294.6 : ((byte / 255 + 0.055) / 1.055) ** 2.4));
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2];
  };
  const behind = (element) => {
    const { backgroundColor, backgroundImage } = getComputedStyle(element);
    const bar = element.matches(".row *") ? (/color\([^)]*\)/.exec(backgroundImage) ?? []) : [];
    return [...(element === document.body ? [] : behind(element.parentElement)), backgroundColor, ...bar];
  };
  const hasText = (element) => element.checkVisibility() && [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
  return [...document.body.querySelectorAll("*")].filter(hasText).flatMap((element) => {
    const [dark, light] = [[], [getComputedStyle(element).color]].map((ink) => luminance([...behind(element), ...ink])).sort((one, other) => one - other);
    return (light + 0.05) / (dark + 0.05) < 4.5 ? [`${element.className} ${element.textContent}: ${(light + 0.05) / (dark + 0.05)}`] : [];
  });
}

/** Runs in the page. Returns the texts that are cut off although they should be whole. */
function cutTexts() {
  const whole = [...document.querySelectorAll("body, #summary, #remarks, .caveat, .bar, .rows .figure")].filter(({ scrollWidth, clientWidth }) => scrollWidth > clientWidth + 1);
  // A name has room for 19 characters.
  const names = [...document.querySelectorAll(".rows .name, .rows .place")].filter((name) => name.checkVisibility() && name.clientWidth < 150);
  return [...whole, ...names].map(({ textContent }) => textContent.slice(0, 100));
}

for (const file of process.argv.slice(2)) {
  await withPage(file, async (viewer, page) => {
    for (const theme of ["light", "dark"]) {
      await viewer.open({ theme });
      for (const tab of await viewer.texts("#tabs button")) {
        await viewer.tab(tab);
        await viewer.settle();
        const context = `${file}, ${theme}, ${tab}`;
        assert.deepEqual(await page.evaluate(faintTexts), [], context);
        assert.deepEqual(await page.evaluate(cutTexts), [], context);
        assert.doesNotMatch(String(await viewer.texts("#summary, #metric, .headings, .legend, #key")), /_ns|_bytes|\d count|NaN|undefined/, context);
      }
    }
  }, { viewport: { width: 1024, height: 768 } });
}
