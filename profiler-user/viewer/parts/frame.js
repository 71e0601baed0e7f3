// The controls that both kinds of page have around their panes: the scope's switch, the search box, the theme, tabs,
// splitters and keys.

import { address } from "./address.js";
import { byId, clamp, dispatch, element, field, rove, setTextAndTip } from "./dom.js";
import { sentence } from "./words.js";

const THEME_KEY = "lineheat-theme";
const MIN_PANE_PIXELS = 60;
const NUDGE_PIXELS = 24;

/**
 * @typedef {object} Page
 * @property {string} title
 * @property {() => void} draw
 * @property {(distance: number, gesture?: string) => void} step moves through the ranked lines; 0 goes to the first
 */

/** @param {(storage: Storage) => string | null | void} use */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    // A browser may deny storage to a file. The address still has the theme.
    return null;
  }
}

function switchTheme() {
  const shown = document.documentElement.dataset.theme;
  const isDark = shown ? shown === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  const theme = isDark ? "light" : "dark";
  withStorage((storage) => storage.setItem(THEME_KEY, theme));
  address.change({ theme });
}

/** @param {HTMLElement} splitter its `data-of` is the id of the pane that it resizes */
function wireSplitter(splitter) {
  const pane = splitter.dataset.of ?? "";
  const isVertical = splitter.getAttribute("aria-orientation") === "vertical";
  const size = () => (isVertical ? byId(pane).offsetWidth : byId(pane).offsetHeight);
  const resize = (/** @type {number} */ pixels) => {
    const maximum = (isVertical ? innerWidth : innerHeight) - 3 * MIN_PANE_PIXELS;
    address.change({ [`${pane}-size`]: String(Math.round(clamp(pixels, MIN_PANE_PIXELS, maximum))) }, "resize");
  };
  const grow = () => resize(size() + NUDGE_PIXELS);
  const shrink = () => resize(size() - NUDGE_PIXELS);
  const announceSize = () => splitter.setAttribute("aria-valuenow", String(size()));
  splitter.onkeydown = (event) => dispatch(event, { ArrowDown: grow, ArrowLeft: grow, ArrowUp: shrink, ArrowRight: shrink });
  splitter.onfocus = announceSize;
  splitter.onkeyup = announceSize;
  splitter.onpointerdown = (down) => {
    const startSize = size();
    splitter.setPointerCapture(down.pointerId);
    splitter.onpointermove = (move) => resize(startSize + (isVertical ? down.x - move.x : move.y - down.y));
  };
  splitter.onlostpointercapture = () => {
    splitter.onpointermove = null;
  };
}

/** Each press of Esc clears the first of these groups of keys that the address has. */
const ESCAPE_ORDER = [["search"], ["zoom"], ["from", "to"], ["window"], ["thread", "process"]];

function clearOneChoice() {
  const keys = ESCAPE_ORDER.find((group) => group.some((key) => address.get(key))) ?? [];
  address.change(Object.fromEntries(keys.map((key) => [key, ""])));
}

/** @param {Page} page */
function wireSearchBox({ step }) {
  const search = field("search");
  const focusPane = () => byId(byId("table").hidden ? "flame" : "table").focus();
  search.oninput = () => address.change({ search: search.value }, "search");
  search.onkeydown = (event) =>
    dispatch(event, {
      ArrowDown: focusPane,
      Enter() {
        step(0);
        focusPane();
      },
      Escape() {
        address.change({ search: "" });
        focusPane();
      },
    });
}

/** @param {Page} page */
function wireKeys({ step }) {
  const startSearch = () => {
    field("search").focus();
    field("search").select();
  };
  addEventListener("keydown", (event) => {
    const isTyping = event.target instanceof Element && event.target.matches("input:not([type=checkbox])");
    if (!isTyping) dispatch(event, { n: () => step(1, "step"), p: () => step(-1, "step"), "/": startSearch, Escape: clearOneChoice });
  });
  byId("next").onclick = () => step(1);
  byId("previous").onclick = () => step(-1);
}

/**
 * Gives the theme, the panes' sizes and the search box the values that the address has.
 * @param {HTMLElement[]} splitters
 */
function drawControls(splitters) {
  const { dataset, style } = document.documentElement;
  const theme = address.get("theme") || withStorage((storage) => storage.getItem(THEME_KEY));
  dataset.theme = theme === "light" || theme === "dark" ? theme : "";
  for (const splitter of splitters) {
    const key = `${splitter.dataset.of}-size`;
    const pixels = address.number(key);
    style.setProperty(`--${key}`, pixels ? `${pixels}px` : "");
  }
  // Setting the same text again would move the caret.
  if (field("search").value !== address.get("search")) field("search").value = address.get("search");
}

/**
 * Wires the controls, and draws the page now and after each change of the address.
 * @param {Page} page
 */
export function start(page) {
  const splitters = /** @type {HTMLElement[]} */ ([...document.querySelectorAll(".splitter")]);
  document.title = `${page.title} · lineheat`;
  setTextAndTip("title", page.title);
  byId("theme").onclick = switchTheme;
  byId("reset").onclick = () => address.change({ zoom: "" });
  for (const splitter of splitters) wireSplitter(splitter);
  wireSearchBox(page);
  wireKeys(page);
  address.start(() => {
    drawControls(splitters);
    page.draw();
    for (const splitter of splitters) splitter.hidden = byId(splitter.dataset.of ?? "").hidden;
  });
}

/**
 * Draws the switch between the scopes, and returns whether it is on the user's code.
 * @param {boolean} hasOwn
 * @param {boolean} opensOnEverything
 */
export function drawScope(hasOwn, opensOnEverything) {
  const scope = address.get("code") || (opensOnEverything ? "all" : "own");
  const isOwn = hasOwn && scope === "own";
  byId("scope").hidden = !hasOwn;
  for (const button of byId("scope").querySelectorAll("button")) {
    button.setAttribute("aria-pressed", String(button.value === (isOwn ? "own" : "all")));
    // The other scope's ranking opens on its own first line.
    button.onclick = () => address.change({ ...NO_LINE, code: button.value, toggled: "" });
  }
  return isOwn;
}

/** The change of the address that chooses no line. */
export const NO_LINE = { file: "", copy: "", line: "", was: "", cost: "", row: "" };

/**
 * Returns the entries of the address that name a file. `copy` tells apart the files that have one short name.
 * @param {{ short: string }[]} files
 * @param {number} index
 */
export function fileEntries(files, index) {
  const copy = files.slice(0, index).filter(({ short }) => short === files[index].short).length;
  return { file: files[index].short, copy: copy ? String(copy) : "" };
}

/**
 * Returns the index of the file that the address names, or -1.
 * @param {{ short: string }[]} files
 */
export function fileInAddress(files) {
  const copies = [...files.keys()].filter((index) => files[index].short === address.get("file"));
  return copies[address.number("copy") ?? 0] ?? -1;
}

/**
 * Draws a row of tabs, and returns the name of the chosen one, such as `flame-graph`.
 * @param {string} id
 * @param {string} key the key of the address that holds the chosen tab's name
 * @param {string[]} titles
 * @param {import("./address.js").Entries} dropped clears the entries that mean something else in another tab
 */
export function drawTabs(id, key, titles, dropped = {}) {
  const names = titles.map((title) => title.toLowerCase().replaceAll(" ", "-"));
  const chosen = Math.max(0, names.indexOf(address.get(key)));
  const tabs = titles.map((title, index) => {
    const tab = element("button", "", title);
    tab.setAttribute("role", "tab");
    tab.setAttribute("aria-selected", String(index === chosen));
    // The first tab is the default, so the address does not name it.
    if (index !== chosen) tab.onclick = () => address.change({ ...dropped, [key]: index ? names[index] : "" });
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
  byId("table").hidden = isFlame;
  byId("flame").hidden = !isFlame;
  byId("reset").hidden = !isFlame || !address.get("zoom");
  setTextAndTip("note", note);
}

/** @param {{ warnings: string[], notes: string[] }} remarks */
export function drawRemarks({ warnings, notes }) {
  const items = warnings.map((text) => element("li", "", element("strong", "", "Warning: "), `${text}.`));
  byId("remarks").replaceChildren(...items, ...notes.map((text) => element("li", "quiet", sentence(text))));
  byId("remarks").hidden = !byId("remarks").firstChild;
}
