// What both kinds of page have around their panes: the switch, the search box, the theme, tabs, splitters and keys.

import { address } from "./address.js";
import { byId, clamp, dispatch, element, field, rove } from "./dom.js";
import { sentence } from "./words.js";

const THEME_KEY = "lineheat-theme";
const SMALLEST_PANE = 60;
const NUDGE_PIXELS = 24;

/**
 * @typedef {object} Page
 * @property {string} title
 * @property {() => void} draw
 * @property {(by: number, gesture?: string) => void} step moves through the ranked lines; by 0, to the first
 */

/** @param {(storage: Storage) => string | null | void} use */
function stored(use) {
  try {
    return use(localStorage);
  } catch {
    // A browser may deny storage to a file. The address still has the theme.
    return null;
  }
}

function switchTheme() {
  const shown = document.documentElement.dataset.theme;
  const theme = (shown ? shown === "dark" : matchMedia("(prefers-color-scheme: dark)").matches) ? "light" : "dark";
  stored((storage) => storage.setItem(THEME_KEY, theme));
  address.change({ theme });
}

/** @param {HTMLElement} splitter */
function wireSplitter(splitter) {
  const [name, isUpright] = [splitter.dataset.of ?? "", splitter.getAttribute("aria-orientation") === "vertical"];
  const size = () => (isUpright ? byId(name).offsetWidth : byId(name).offsetHeight);
  const resize = (/** @type {number} */ pixels) => {
    const most = (isUpright ? innerWidth : innerHeight) - 3 * SMALLEST_PANE;
    address.change({ [`${name}-size`]: String(Math.round(clamp(pixels, SMALLEST_PANE, most))) }, "resize");
  };
  const [grow, shrink] = [NUDGE_PIXELS, -NUDGE_PIXELS].map((by) => () => resize(size() + by));
  splitter.onkeydown = (event) => dispatch(event, { ArrowDown: grow, ArrowLeft: grow, ArrowUp: shrink, ArrowRight: shrink });
  splitter.onfocus = splitter.onkeyup = () => splitter.setAttribute("aria-valuenow", String(size()));
  splitter.onpointerdown = (down) => {
    const start = size();
    splitter.setPointerCapture(down.pointerId);
    splitter.onpointermove = (move) => resize(start + (isUpright ? down.x - move.x : move.y - down.y));
  };
  splitter.onlostpointercapture = () => (splitter.onpointermove = null);
}

/** Undoes one thing at a time. */
function escape() {
  const keys = [["search"], ["zoom"], ["from", "to"], ["window"], ["thread", "process"]];
  const set = keys.find((group) => group.some((key) => address.get(key))) ?? [];
  address.change(Object.fromEntries(set.map((key) => [key, ""])));
}

/** @param {Page} page */
function wireKeys({ step }) {
  const search = field("search");
  const toView = () => byId(byId("table").hidden ? "flame" : "table").focus();
  search.oninput = () => address.change({ search: search.value }, "search");
  search.onkeydown = (event) =>
    dispatch(event, { Enter: () => (step(0), toView()), ArrowDown: toView, Escape: () => (address.change({ search: "" }), toView()) });
  addEventListener("keydown", (event) => {
    if (event.target instanceof Element && event.target.matches("input:not([type=checkbox])")) return;
    dispatch(event, { n: () => step(1, "step"), p: () => step(-1, "step"), "/": () => (search.focus(), search.select()), Escape: escape });
  });
  byId("next").onclick = () => step(1);
  byId("previous").onclick = () => step(-1);
}

/** @param {Page} page */
export function start(page) {
  const splitters = /** @type {HTMLElement[]} */ ([...document.querySelectorAll(".splitter")]);
  const { dataset, style } = document.documentElement;
  document.title = `${page.title} · lineheat`;
  byId("title").textContent = byId("title").title = page.title;
  byId("theme").onclick = switchTheme;
  byId("reset").onclick = () => address.change({ zoom: "" });
  splitters.forEach(wireSplitter);
  wireKeys(page);
  address.start(() => {
    const theme = address.get("theme") || stored((storage) => storage.getItem(THEME_KEY));
    dataset.theme = theme === "light" || theme === "dark" ? theme : "";
    for (const key of splitters.map((splitter) => `${splitter.dataset.of}-size`)) {
      style.setProperty(`--${key}`, address.number(key) ? `${address.number(key)}px` : "");
    }
    if (field("search").value !== address.get("search")) field("search").value = address.get("search");
    page.draw();
    for (const splitter of splitters) splitter.hidden = byId(splitter.dataset.of ?? "").hidden;
  });
}

/**
 * Draws the switch, and returns whether it is on the user's code.
 * @param {boolean} hasOwn
 * @param {boolean} opensOnEverything
 */
export function drawScope(hasOwn, opensOnEverything) {
  const isOwn = hasOwn && (address.get("code") || (opensOnEverything ? "all" : "own")) === "own";
  byId("scope").hidden = !hasOwn;
  for (const button of byId("scope").querySelectorAll("button")) {
    button.setAttribute("aria-pressed", String((button.value === "own") === isOwn));
    // The other ranking opens on its own first line.
    button.onclick = () => address.change({ ...NO_LINE, code: button.value, toggled: "" });
  }
  return isOwn;
}

export const NO_LINE = { file: "", copy: "", line: "", was: "", cost: "", row: "" };

/**
 * Two modules can each have a file of one name, which `copy` tells apart.
 * @param {{ short: string }[]} files
 * @param {number} index
 */
export function fileEntries(files, index) {
  const copy = files.slice(0, index).filter(({ short }) => short === files[index].short).length;
  return { file: files[index].short, copy: copy ? String(copy) : "" };
}

/**
 * Its index, or -1.
 * @param {{ short: string }[]} files
 */
export function fileInAddress(files) {
  return [...files.keys()].filter((index) => files[index].short === address.get("file"))[address.number("copy") ?? 0] ?? -1;
}

/**
 * Returns the name of the chosen tab.
 * @param {string} id
 * @param {string} key in the address
 * @param {string[]} titles
 * @param {import("./address.js").Entries} dropped what means something else in another tab
 */
export function drawTabs(id, key, titles, dropped = {}) {
  const names = titles.map((title) => title.toLowerCase().replaceAll(" ", "-"));
  const chosen = Math.max(0, names.indexOf(address.get(key)));
  const tabs = titles.map((title, index) => {
    const tab = element("button", "", title);
    tab.setAttribute("role", "tab");
    tab.setAttribute("aria-selected", String(index === chosen));
    tab.onclick = () => index === chosen || address.change({ ...dropped, [key]: index ? names[index] : "" });
    return tab;
  });
  rove(byId(id), tabs, chosen);
  return names[chosen];
}

/**
 * Shows the table or the flame graph, with a note in their bar.
 * @param {boolean} isFlame
 * @param {string} note
 */
export function showView(isFlame, note) {
  [byId("table").hidden, byId("flame").hidden] = [isFlame, !isFlame];
  byId("reset").hidden = !isFlame || !address.get("zoom");
  byId("note").textContent = byId("note").title = note;
}

/** @param {{ warnings: string[], notes: string[] }} remarks */
export function drawRemarks({ warnings, notes }) {
  const items = warnings.map((text) => element("li", "", element("strong", "", "Warning: "), `${text}.`));
  byId("remarks").replaceChildren(...items, ...notes.map((text) => element("li", "quiet", sentence(text))));
  byId("remarks").hidden = !byId("remarks").firstChild;
}
