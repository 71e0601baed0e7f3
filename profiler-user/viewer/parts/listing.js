// A source with figures in its margin. Its text is drawn once, and stays while the figures change.

import { byId, clamp, dispatch, element, say, setTextAndTip } from "./dom.js";
import { cell } from "./table.js";

const LINE_PIXELS = 19;
/** The lines are grouped in chunks of this many, and the browser lays out only the chunks in sight. */
const CHUNK_LINES = 100;
/** A longer file is shown only around its lines with cost. */
const MAX_LINES_OF_WHOLE_FILE = 20000;
const CONTEXT_LINES = 30;

/** One line of a listing. A comparison gives it two numbers. @typedef {{ numbers: number[], tokens: import("./syntax.js").Tokens, look?: string }} Listed */
/** @typedef {{ short: string, path: string, fault: string }} Heading */

/**
 * Returns the indices of the lines to show, in order. A stale file can have costly lines past its end.
 * @param {number} length the number of lines of the file
 * @param {number[]} costly the indices of the lines that have costs
 */
export function linesToShow(length, costly) {
  const indices = new Set(costly);
  const isShownWhole = length <= MAX_LINES_OF_WHOLE_FILE;
  const ranges = isShownWhole ? [[0, length]] : costly.map((index) => [index - CONTEXT_LINES, index + CONTEXT_LINES]);
  for (const [first, last] of ranges) {
    for (let index = Math.max(first, 0); index <= Math.min(last, length - 1); index++) indices.add(index);
  }
  return [...indices].sort((one, other) => one - other);
}

export class Listing {
  host = byId("source");
  scroller = /** @type {HTMLElement} */ (this.host.parentElement);
  legend = element("span", "margin");
  /** @type {HTMLElement[]} */
  lines = [];
  /** The margins that hold figures. @type {Element[]} */
  marked = [];
  /** The index of the chosen line, or -1. */
  chosen = -1;
  /** @type {(index: number, gesture?: string) => void} */
  onChoice = () => {};

  constructor() {
    this.scroller.onkeydown = (event) => {
      const move = (/** @type {number} */ distance) => this.onChoice(clamp(this.chosen + distance, 0, this.lines.length - 1), "step");
      if (this.lines.length) dispatch(event, { ArrowUp: () => move(-1), ArrowDown: () => move(1) });
    };
    new ResizeObserver(() => this.scrollToChosen(false)).observe(this.scroller);
  }

  /**
   * Shows a file, with empty margins.
   * @param {Heading} heading
   * @param {Listed[]} listed
   * @param {(index: number, gesture?: string) => void} onChoice
   */
  fill({ short, path, fault }, listed, onChoice) {
    this.onChoice = onChoice;
    this.chosen = -1;
    this.marked = [];
    byId("file").textContent = short;
    setTextAndTip("path", path);
    say("fault", fault);
    this.lines = listed.map(({ numbers, tokens, look = "" }, index) => {
      const code = element("code");
      for (const [text, kind] of tokens) code.append(kind ? element("span", kind, text) : text);
      const labels = numbers.map((number) => element("span", "number", number ? String(number) : ""));
      const line = element("div", `line ${look}`, element("span", "margin"), ...labels, code);
      line.onclick = () => {
        // A click that ends a selection of text chooses no line.
        if (getSelection()?.isCollapsed) onChoice(index);
      };
      return line;
    });
    const chunks = listed.length ? [element("div", "line legend", this.legend)] : [];
    for (let first = 0; first < listed.length; first += CHUNK_LINES) {
      const chunk = element("div", "chunk", ...this.lines.slice(first, first + CHUNK_LINES));
      chunk.style.containIntrinsicSize = `auto 100px auto ${chunk.childElementCount * LINE_PIXELS}px`;
      chunks.push(chunk);
    }
    this.host.replaceChildren(...chunks);
    byId("map").replaceChildren();
  }

  /**
   * Shows an explanation in place of a file.
   * @param {string} short
   * @param {string} explanation
   */
  showNone(short, explanation) {
    this.fill({ short, path: "", fault: "" }, [], () => {});
    this.host.append(element("p", "empty", explanation));
  }

  /**
   * Fills the margins with figures. The first column that has heat also marks the map, which is the strip beside the source.
   * @template Row
   * @param {import("./table.js").Column<Row>[]} columns
   * @param {Map<number, Row>} rows the row of each line that has figures, by the index of the line
   */
  mark(columns, rows) {
    const width = (/** @type {typeof columns} */ some) => `${some.reduce((sum, { width = 0 }) => sum + width, 0)}px`;
    this.host.style.setProperty("--margin", width(columns));
    this.host.style.setProperty("--narrow-margin", width(columns.filter(({ look }) => !look?.includes("aside"))));
    this.legend.replaceChildren(...columns.map((column) => Object.assign(cell(column, column.title), { title: column.hint ?? "" })));
    for (const margin of this.marked) margin.replaceChildren();
    this.marked = [];
    const marks = document.createDocumentFragment();
    const heatOf = columns.find((column) => column.heat)?.heat;
    for (const [index, row] of rows) {
      const margin = this.lines[index].children[0];
      margin.append(...columns.map((column) => this.heated(cell(column, column.text(row)), column.heat?.(row))));
      this.marked.push(margin);
      const heat = heatOf?.(row);
      if (!heat) continue;
      const mark = this.heated(element("i"), heat);
      mark.onclick = () => this.onChoice(index);
      mark.style.top = `${(99 * index) / this.lines.length}%`;
      marks.append(mark);
    }
    byId("map").replaceChildren(marks);
  }

  /**
   * Colours an element by its heat, and returns it.
   * @param {HTMLElement} made
   * @param {number} heat
   */
  heated(made, heat = 0) {
    if (!heat) return made;
    made.classList.add(heat > 0 ? "cost" : "gain");
    // The square root keeps lesser lines visible.
    made.style.setProperty("--strength", `${6 + 49 * Math.sqrt(Math.min(1, Math.abs(heat)))}%`);
    return made;
  }

  /** @param {number} index */
  choose(index) {
    if (index === this.chosen) return;
    const isFirst = this.chosen < 0;
    this.lines[this.chosen]?.classList.remove("chosen");
    this.lines[index]?.classList.add("chosen");
    this.chosen = index;
    this.scrollToChosen(isFirst);
  }

  /** @param {boolean} evenInSight whether to scroll although the line is in sight */
  scrollToChosen(evenInSight) {
    const { scrollTop, clientHeight } = this.scroller;
    const top = this.chosen * LINE_PIXELS;
    const isInSight = top >= scrollTop && top <= scrollTop + clientHeight - 2 * LINE_PIXELS;
    if (this.chosen >= 0 && (evenInSight || !isInSight)) this.scroller.scrollTop = top - clientHeight / 2.5;
  }
}
