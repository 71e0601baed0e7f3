// A table or a tree of any length. Only the rows in sight are in the document.

import { address } from "./address.js";
import { byId, clamp, dispatch, element, refill, reveal } from "./dom.js";

const ROW_PIXELS = 22;
const SPARE_ROWS = 4;
const INDENT_PIXELS = 12;
const COLLATOR = new Intl.Collator("en", { numeric: true });

/**
 * A column with a width holds figures. The others share what is left.
 * @template Row
 * @typedef {object} Column
 * @property {string} key
 * @property {string} title
 * @property {(row: Row) => string} text
 * @property {string} [hint] what the title means
 * @property {number} [width] in pixels
 * @property {string} [look] classes: a narrow table drops what is `spare`, and a narrow margin what is `aside`
 * @property {(row: Row) => number} [value] to sort by, in place of the text
 * @property {boolean} [rises] whether its values start with the least, as names do
 * @property {(row: Row) => number} [heat] from 0 to 1, or below 0 for a gain
 * @property {(row: Row) => string} [tip]
 */

/**
 * @template Row
 * @typedef {object} Nesting
 * @property {(row: Row) => number} depth
 * @property {(row: Row) => boolean | undefined} isOpen `undefined` if it has nothing to open
 * @property {(row: Row) => void} toggle
 */

/**
 * @template Row
 * @typedef {object} Content
 * @property {string} label
 * @property {Column<Row>[]} columns
 * @property {Row[]} rows
 * @property {string} empty what stands there without rows
 * @property {number} [chosen] an index
 * @property {(row: Row, gesture?: string) => void} [choose]
 * @property {(row: Row) => string} [look]
 * @property {Nesting<Row>} [nesting] of the first column that holds no figures
 */

/**
 * The column that the address sorts by, or else the first. Figures fall and names rise, unless a `-` comes first.
 * @template Row
 * @param {Column<Row>[]} columns
 */
function sorting(columns) {
  const wanted = address.get("sort");
  const column = columns.find(({ key }) => wanted === key || wanted === `-${key}`) ?? columns[0];
  const isReversed = wanted === `-${column.key}`;
  return { column, isReversed, isRising: (column.rises ?? !column.value) !== isReversed };
}

/**
 * Equal rows keep their order.
 * @template Row
 * @param {Row[]} rows
 * @param {Column<Row>[]} columns
 */
export function sorted(rows, columns) {
  const { column, isRising } = sorting(columns);
  const [values, texts] = column.value ? [rows.map(column.value), []] : [[], rows.map(column.text)];
  /** @type {(one: number, other: number) => number} */
  const compare = column.value ? (one, other) => values[one] - values[other] : (one, other) => COLLATOR.compare(texts[one], texts[other]);
  return [...rows.keys()].sort(isRising ? compare : (one, other) => compare(other, one)).map((index) => rows[index]);
}

/**
 * A cell of a table, or of the margin of a source.
 * @template Row
 * @param {Column<Row>} column
 * @param {Node | string} content
 */
export function cell(column, content) {
  const made = element("span", `${column.width ? "figure" : "words"} ${column.look ?? ""}`, content);
  made.dataset.column = column.key;
  if (column.width) made.style.width = `${column.width}px`;
  return made;
}

export class Table {
  host = byId("table");
  headings = element("div", "row headings");
  body = element("div", "rows");
  /** @type {Content<any>} */
  content = { label: "", columns: [], rows: [], empty: "" };
  order = "";

  constructor() {
    this.host.append(this.headings, this.body);
    this.headings.setAttribute("role", "row");
    this.host.onscroll = () => this.drawRows();
    this.host.onkeydown = (event) => this.onKey(event);
    new ResizeObserver(() => this.drawChosen()).observe(this.host);
  }

  /**
   * @template Row
   * @param {Content<Row>} content
   */
  show(content) {
    const order = `${address.get("sort")} ${address.get("search")}`;
    const isReordered = content.label === this.content.label && order !== this.order;
    [this.content, this.order] = [content, order];
    this.host.setAttribute("role", content.nesting ? "treegrid" : "grid");
    this.host.setAttribute("aria-label", content.label);
    this.host.setAttribute("aria-rowcount", String(content.rows.length + 1));
    this.body.style.height = content.rows.length ? `${content.rows.length * ROW_PIXELS}px` : "";
    this.drawHeadings();
    // Who sorts or searches wants to see what now comes first.
    if (isReordered) this.host.scrollTop = 0;
    if (isReordered) this.drawRows();
    else this.drawChosen();
  }

  drawChosen() {
    const { chosen = -1 } = this.content;
    if (chosen >= 0) reveal(this.host, chosen * ROW_PIXELS, ROW_PIXELS);
    this.drawRows();
  }

  drawHeadings() {
    const { columns } = this.content;
    const { column: current, isReversed, isRising } = sorting(columns);
    const headings = columns.map((column) => {
      const button = Object.assign(element("button", "", column.title), { title: column.hint ?? "" });
      button.onclick = () => address.change({ sort: column === current && !isReversed ? `-${column.key}` : column.key });
      const heading = cell(column, button);
      heading.setAttribute("role", "columnheader");
      if (column === current) heading.setAttribute("aria-sort", isRising ? "ascending" : "descending");
      return heading;
    });
    refill(this.headings, headings);
  }

  drawRows() {
    const { rows, empty, chosen = -1 } = this.content;
    const first = Math.max(0, Math.floor(this.host.scrollTop / ROW_PIXELS) - SPARE_ROWS);
    const inSight = rows.slice(first, first + Math.ceil(this.host.clientHeight / ROW_PIXELS) + 2 * SPARE_ROWS);
    // Deep in a tree, the levels that all rows in sight share would leave no room for names.
    const outermost = Math.min(...inSight.map((row) => this.content.nesting?.depth(row) ?? 0));
    const made = inSight.map((row, index) => this.row(row, first + index, outermost));
    this.body.replaceChildren(...(rows.length ? made : [element("p", "empty", empty)]));
    this.host.setAttribute("aria-activedescendant", `row-${chosen}`);
  }

  /**
   * @param {unknown} row
   * @param {number} index
   * @param {number} outermost the depth that is not indented
   */
  row(row, index, outermost) {
    const { columns, chosen, choose, look, nesting } = this.content;
    const cells = columns.map((column) => {
      const made = cell(column, element("bdi", "", column.text(row)));
      made.setAttribute("role", "gridcell");
      made.title = column.tip?.(row) ?? (column.width ? "" : column.text(row));
      const heat = column.heat?.(row);
      if (heat) made.style.setProperty("--fill", `${100 * Math.abs(heat)}%`);
      if (heat) made.classList.add(heat > 0 ? "cost" : "gain");
      return made;
    });
    const made = element("div", `row ${look?.(row) ?? ""}`, ...cells);
    Object.assign(made, { id: `row-${index}`, onclick: () => choose?.(row) }).style.top = `${index * ROW_PIXELS}px`;
    made.setAttribute("role", "row");
    made.setAttribute("aria-rowindex", String(index + 2));
    made.setAttribute("aria-selected", String(index === chosen));
    if (nesting) {
      const [isOpen, depth] = [nesting.isOpen(row), nesting.depth(row)];
      const twisty = element("span", "twisty");
      twisty.style.marginLeft = `${(depth - outermost) * INDENT_PIXELS}px`;
      cells[columns.findIndex((column) => !column.width)].prepend(twisty);
      made.setAttribute("aria-level", String(depth + 1));
      if (isOpen === undefined) return made;
      made.setAttribute("aria-expanded", String(isOpen));
      twisty.onclick = (event) => (event.stopPropagation(), nesting.toggle(row));
    }
    return made;
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const { rows, chosen = -1, choose, nesting } = this.content;
    if (event.target !== this.host || !choose || !rows.length) return;
    const go = (/** @type {number} */ index) => () => choose(rows[clamp(index, 0, rows.length - 1)], "step");
    const page = Math.floor(this.host.clientHeight / ROW_PIXELS) - 2;
    const moves = { ArrowUp: go(chosen - 1), ArrowDown: go(chosen + 1), PageUp: go(chosen - page), PageDown: go(chosen + page) };
    const keys = { ...moves, Home: go(0), End: go(rows.length), Enter: go(chosen) };
    if (!nesting || chosen < 0) return dispatch(event, keys);
    const [row, toggle] = [rows[chosen], () => nesting.toggle(rows[chosen])];
    const parent = rows.findLastIndex((other, index) => index < chosen && nesting.depth(other) < nesting.depth(row));
    const isOpen = nesting.isOpen(row);
    const [ArrowRight, ArrowLeft] = [isOpen === false ? toggle : go(chosen + 1), isOpen ? toggle : go(parent < 0 ? chosen : parent)];
    dispatch(event, { ...keys, ArrowRight, ArrowLeft, Enter: isOpen === undefined ? go(chosen) : toggle });
  }
}
