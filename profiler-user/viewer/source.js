// A source file with heat in its margin.

import { amount, byId, element, percent } from "./dom.js";
import { tokenize } from "./syntax.js";

const LINE_PIXELS = 19;
/** The browser lays out only the chunks in sight. */
const CHUNK_LINES = 100;
/** A longer file is shown only around its lines with cost. */
const LONGEST_WHOLE_FILE = 20000;
const CONTEXT_LINES = 30;

export class Source {
  /**
   * @param {import("./model.js").Model} model
   * @param {(file: number) => string} linkTo the address of a file, to which a line's number is appended
   */
  constructor(model, linkTo) {
    this.model = model;
    this.linkTo = linkTo;
    this.link = "";
    /** The file on show; -1 when it has to be drawn anew. */
    this.file = -1;
    /** By line number. @type {Map<number, HTMLElement>} */
    this.rows = new Map();
  }

  /**
   * @param {number} file
   * @param {number} number of the line
   */
  show(file, number) {
    const isAnother = file !== this.file;
    if (isAnother) this.draw(file);
    byId("source").querySelector(".chosen")?.classList.remove("chosen");
    const [row, scroller] = [this.rows.get(number), byId("source").parentElement];
    if (!row || !scroller) return;
    row.classList.add("chosen");
    const top = row.getBoundingClientRect().top - scroller.getBoundingClientRect().top;
    if (isAnother || top < 0 || top > scroller.clientHeight - 2 * LINE_PIXELS) scroller.scrollTop += top - scroller.clientHeight / 2.5;
  }

  /**
   * @param {string} heading
   * @param {string} explanation
   */
  showNone(heading, explanation) {
    this.file = -1;
    byId("path").textContent = heading;
    byId("file-note").textContent = "";
    byId("source").replaceChildren(element("div", "empty", explanation));
    byId("map").replaceChildren();
  }

  /** @param {number} file */
  draw(file) {
    const { model } = this;
    const { path, short, text, is_stale } = model.data.files[file];
    /** Groups of `model.lines` by line number. @type {Map<number, number>} */
    const costly = new Map();
    model.lines.first.forEach((frame, line) => {
      const number = model.data.frames.line[frame];
      if (model.data.frames.file[frame] === file && number && model.lines.costs.total[line]) costly.set(number, line);
    });
    const tokens = text === null ? [] : tokenize(text);
    const numbers = numbersToShow(tokens.length, [...costly.keys()]);
    const hottest = model.lines.costs.own.reduce((a, b) => Math.max(a, b), 0);
    [this.file, this.link] = [file, this.linkTo(file)];
    this.rows = new Map(numbers.map((number) => [number, this.row(number, tokens[number - 1] ?? [], costly.get(number), hottest)]));

    const legend = [element("span", "share", "self"), element("span", "value", "value"), element("span", "total", "total")];
    const chunks = [element("div", "line legend", ...legend)];
    const rows = [...this.rows.values()];
    for (let first = 0; first < rows.length; first += CHUNK_LINES) {
      const chunk = element("div", "chunk", ...rows.slice(first, first + CHUNK_LINES));
      chunk.style.containIntrinsicSize = `auto 100px auto ${chunk.childElementCount * LINE_PIXELS}px`;
      chunks.push(chunk);
    }
    byId("source").replaceChildren(...chunks);
    const marks = numbers.flatMap((number, index) => {
      const own = model.lines.costs.own[costly.get(number) ?? -1];
      if (!own) return [];
      const mark = Object.assign(element("a"), { href: this.link + number, title: `Line ${number}`, tabIndex: -1 });
      mark.style.cssText = `top:${(99 * index) / numbers.length}%;--strength:${20 + strength(own, hottest)}%`;
      return [mark];
    });
    byId("map").replaceChildren(...marks);
    Object.assign(byId("path"), { textContent: short, title: path });
    const caveat = text === null ? "The source was not found. " : is_stale ? "Changed since the build: lines may be off. " : "";
    byId("file-note").textContent = caveat + path;
  }

  /**
   * @param {number} number
   * @param {import("./syntax.js").Tokens} tokens
   * @param {number | undefined} line
   * @param {number} hottest the largest own cost of any line
   */
  row(number, tokens, line, hottest) {
    const { model } = this;
    const [own, total] = [model.lines.costs.own[line ?? -1], model.lines.costs.total[line ?? -1]];
    const share = element("span", "share", own ? percent(own, model.whole) : "");
    if (own) share.style.setProperty("--strength", `${strength(own, hottest)}%`);
    const code = element("code");
    for (const [text, kind] of tokens) code.append(kind ? element("span", kind, text) : text);
    if (line !== undefined && tokens.length === 0) code.append(element("span", "comment", `in ${model.functionName(model.lines.first[line])}`));
    const link = Object.assign(element("a", "number", String(number)), { href: this.link + number, tabIndex: -1 });
    const value = element("span", "value", own ? amount(own, model.metric.unit, true) : "");
    const row = element("div", "line", share, value, element("span", "total", total ? percent(total, model.whole) : ""), link, code);
    row.onclick = () => getSelection()?.isCollapsed && (location.hash = link.hash);
    return row;
  }
}

/**
 * How much of the heat colour a line gets, in percent. The root keeps lesser lines visible.
 * @param {number} own
 * @param {number} hottest
 */
function strength(own, hottest) {
  return 8 + 67 * Math.sqrt(own / hottest);
}

/**
 * @param {number} length of the file
 * @param {number[]} costly
 */
function numbersToShow(length, costly) {
  const numbers = new Set(costly);
  const spans = length > LONGEST_WHOLE_FILE ? costly.map((number) => [number - CONTEXT_LINES, number + CONTEXT_LINES]) : [[1, length]];
  for (const [first, last] of spans) {
    for (let number = Math.max(first, 1); number <= Math.min(last, length); number++) numbers.add(number);
  }
  return [...numbers].sort((a, b) => a - b);
}
