// A source with figures in its margin. Its text is drawn once, and stays while the figures change.

import { byId, clamp, dispatch, element, say } from "./dom.js";
import { cell } from "./table.js";

const LINE_PIXELS = 19;
/** The browser lays out only the chunks in sight. */
const CHUNK_LINES = 100;
/** A longer file is shown only around its lines with cost. */
const LONGEST_WHOLE_FILE = 20000;
const CONTEXT_LINES = 30;

/** @typedef {{ numbers: number[], tokens: import("./syntax.js").Tokens, look?: string }} Listed */
/** @typedef {{ short: string, path: string, fault: string }} Heading */

/**
 * The indices to show of a file, which may also lie past its end.
 * @param {number} length
 * @param {number[]} costly
 */
export function linesToShow(length, costly) {
  const indices = new Set(costly);
  const spans = length > LONGEST_WHOLE_FILE ? costly.map((index) => [index - CONTEXT_LINES, index + CONTEXT_LINES]) : [[0, length]];
  for (const [first, last] of spans) {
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
  chosen = -1;
  /** @type {(index: number, gesture?: string) => void} */
  onChoice = () => {};

  constructor() {
    this.scroller.onkeydown = (event) => {
      const go = (/** @type {number} */ by) => () => this.onChoice(clamp(this.chosen + by, 0, this.lines.length - 1), "step");
      if (this.lines.length) dispatch(event, { ArrowUp: go(-1), ArrowDown: go(1) });
    };
    new ResizeObserver(() => this.scrollToChosen(false)).observe(this.scroller);
  }

  /**
   * @param {Heading} heading
   * @param {Listed[]} listed
   * @param {(index: number, gesture?: string) => void} onChoice
   */
  fill({ short, path, fault }, listed, onChoice) {
    Object.assign(this, { onChoice, chosen: -1, marked: [] });
    byId("file").textContent = short;
    byId("path").textContent = byId("path").title = path;
    say("fault", fault);
    this.lines = listed.map(({ numbers, tokens, look = "" }, index) => {
      const code = element("code");
      for (const [text, kind] of tokens) code.append(kind ? element("span", kind, text) : text);
      const labels = numbers.map((number) => element("span", "number", number ? String(number) : ""));
      const line = element("div", `line ${look}`, element("span", "margin"), ...labels, code);
      line.onclick = () => getSelection()?.isCollapsed && onChoice(index);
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
   * @param {string} short
   * @param {string} explanation
   */
  showNone(short, explanation) {
    this.fill({ short, path: "", fault: "" }, [], () => {});
    this.host.append(element("p", "empty", explanation));
  }

  /**
   * The first heat also goes into the strip beside the source.
   * @template Row
   * @param {import("./table.js").Column<Row>[]} columns
   * @param {Map<number, Row>} rows by the index of their line
   */
  mark(columns, rows) {
    const width = (/** @type {typeof columns} */ some) => `${some.reduce((sum, { width = 0 }) => sum + width, 0)}px`;
    this.host.style.setProperty("--margin", width(columns));
    this.host.style.setProperty("--narrow-margin", width(columns.filter(({ look }) => !look?.includes("aside"))));
    this.legend.replaceChildren(...columns.map((column) => Object.assign(cell(column, column.title), { title: column.hint ?? "" })));
    for (const margin of this.marked.splice(0)) margin.replaceChildren();
    const [marks, heat] = [document.createDocumentFragment(), columns.find((column) => column.heat)?.heat];
    for (const [index, row] of rows) {
      const margin = this.lines[index].children[0];
      margin.append(...columns.map((column) => this.heated(cell(column, column.text(row)), column.heat?.(row))));
      this.marked.push(margin);
      if (!heat?.(row)) continue;
      const mark = marks.appendChild(this.heated(element("i"), heat(row)));
      Object.assign(mark, { onclick: () => this.onChoice(index) }).style.top = `${(99 * index) / this.lines.length}%`;
    }
    byId("map").replaceChildren(marks);
  }

  /**
   * @param {HTMLElement} made
   * @param {number} heat
   */
  heated(made, heat = 0) {
    if (!heat) return made;
    made.classList.add(heat > 0 ? "cost" : "gain");
    // The root keeps lesser lines visible.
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

  /** @param {boolean} evenInSight */
  scrollToChosen(evenInSight) {
    const { scrollTop, clientHeight } = this.scroller;
    const top = this.chosen * LINE_PIXELS;
    const isInSight = top >= scrollTop && top <= scrollTop + clientHeight - 2 * LINE_PIXELS;
    if (this.chosen >= 0 && (evenInSight || !isInSight)) this.scroller.scrollTop = top - clientHeight / 2.5;
  }
}
