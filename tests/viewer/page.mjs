// Opens a page in headless Chromium, and fails on any console error or network request.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

/** Reads the page as a user sees it, and acts on it as a user does. */
class Viewer {
  /** The entries that `open` puts in the address unless it is given others. */
  defaults = {};
  visits = 0;

  constructor(page, url) {
    this.page = page;
    this.url = url;
  }

  /** Loads the page afresh, with these entries in its address. */
  async open(entries = {}) {
    await this.page.goto("about:blank");
    await this.page.goto(`${this.url}#${new URLSearchParams({ ...this.defaults, ...entries })}`);
    await this.settle();
  }

  /** Changes the address as a link within the page would. */
  async go(entries) {
    // The count makes each address new, so that the browser always reports a change.
    this.visits++;
    const hash = `#${new URLSearchParams({ ...entries, visit: this.visits })}`;
    const followLink = (hash) =>
      new Promise((done) => {
        addEventListener("hashchange", () => done(), { once: true });
        location.hash = hash;
      });
    await this.page.evaluate(followLink, hash);
    await this.settle();
  }

  /** Waits until the page has been drawn. */
  settle() {
    return this.page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done))));
  }

  text(selector) {
    return this.page.textContent(selector);
  }

  texts(selector) {
    return this.page.locator(selector).allTextContents();
  }

  /** Returns the cells of each row that the selector finds, by their columns. The cells' tooltips are under `tips`. */
  cells(selector) {
    return this.page.$$eval(selector, (rows) =>
      rows.map((row) => {
        const cells = [...row.querySelectorAll("[data-column]")];
        const by = (read) => Object.fromEntries(cells.map((cell) => [cell.dataset.column, read(cell)]));
        return { ...by((cell) => cell.textContent), tips: by((cell) => cell.title), level: Number(row.ariaLevel), whole: row.textContent };
      }),
    );
  }

  rows() {
    return this.cells(".rows .row");
  }

  /** Returns the flame graph's boxes that are wide enough for a name. */
  frames() {
    return this.page.$$eval(".frame", (frames) =>
      frames.map((frame) => {
        const { left, right, top, width } = frame.getBoundingClientRect();
        return { label: frame.textContent, hint: frame.ariaLabel, looks: [...frame.classList], left, right, top, width };
      }),
    );
  }

  frame(name) {
    return this.page.locator(".frame").getByText(name, { exact: true }).first();
  }

  /** The entries of a list beside the source. */
  facts(title) {
    return this.page.locator(`#facts ul[aria-label="${title}"] li`);
  }

  tab(name) {
    return this.page.getByRole("tab", { name, exact: true }).click();
  }

  async press(...keys) {
    for (const key of keys) await this.page.keyboard.press(key);
  }

  async isOn(text) {
    assert.ok((await this.text("#source .chosen")).includes(text), `${await this.text("#source .chosen")} lacks ${text}`);
  }

  /** Drags across the timeline, between two fractions of its width. */
  async drag(from, to) {
    const { x, y, width } = await this.page.locator("#plot").boundingBox();
    const { mouse } = this.page;
    await mouse.move(x + from * width, y + 4);
    await mouse.down();
    await mouse.move(x + to * width, y + 4, { steps: 2 });
    await mouse.up();
  }

  /** The flags of `report` for the range and the threads that the page shows as chosen. */
  async flags() {
    const [from, to] = await Promise.all(["#from", "#to"].map((id) => this.page.inputValue(id)));
    const threads = (await this.texts("#names [aria-pressed=true]")).map((name) => `--thread=${name.split(" ").at(-1)}`);
    if (!(await this.page.isVisible("#timeline"))) return [];
    return from ? [`--from=${from}`, `--to=${to}`, ...threads] : threads;
  }
}

export async function withPage(file, use, options = {}) {
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium", args: ["--disable-gpu"] });
  try {
    const page = await browser.newPage({ viewport: { width: 1600, height: 900 }, ...options });
    const url = pathToFileURL(file).href;
    const faults = [];
    page.setDefaultTimeout(60000);
    page.on("console", (message) => faults.push(message.text()));
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("request", (request) => {
      if (!request.url().startsWith(url)) faults.push(`request for ${request.url()}`);
    });
    page.on("dialog", (dialog) => {
      faults.push(`dialog: ${dialog.message()}`);
      return dialog.dismiss();
    });
    await use(new Viewer(page, url), page).finally(() => assert.deepEqual(faults, []));
  } finally {
    await browser.close();
  }
}

/** Runs a command of lineheat, and returns its JSON. */
export function ask(...words) {
  return JSON.parse(execFileSync("lineheat", [...words, "--format=json"], { stdio: ["ignore", "pipe", "pipe"], maxBuffer: 1 << 28 }));
}

const UNITS = { ns: 1, µs: 1e3, ms: 1e6, s: 1e9, KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30, k: 1e3, M: 1e6, G: 1e9 };

/** Returns the first figure in a text, in its base unit. */
export function figure(text) {
  const [, sign, digits = "0", unit] = /(−?)(\d[\d,.]*) ?(\S*)/.exec(text) ?? [];
  return (sign ? -1 : 1) * Number(digits.replaceAll(",", "")) * (UNITS[unit] ?? 1);
}

/** Whether a text shows a share, which is in percent. */
export const isShare = (text, share) => (text.startsWith("<") ? share < 0.05 : Math.abs(figure(text) - share) < 0.0501);
/** Whether a text shows an amount, to three digits. */
export const isAmount = (text, amount) => (text.startsWith("<") ? amount <= 1.005 * figure(text) : Math.abs(figure(text) - amount) <= 0.005 * Math.abs(amount));
