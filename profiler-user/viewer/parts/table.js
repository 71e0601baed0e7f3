// A table or a tree of any length. Only the rows in sight are in the document.

import { address } from "./address.js";
import { byId, clamp, dispatch, element, refill, reveal } from "./dom.js";

const ROW_PIXELS = 22;
/** This many rows are drawn beyond each end of those in sight. */
const SPARE_ROWS = 4;
const INDENT_PIXELS = 12;
const COLLATOR = new Intl.Collator("en", { numeric: true });

/**
 * A column with a width holds figures. The other columns share the remaining width.
 * @template Row
 * @typedef {object} Column
 * @property {string} key
 * @property {string} title
 * @property {(row: Row) => string} text
 * @property {string} [hint] explains the title
 * @property {number} [width] in pixels
 * @property {string} [look] CSS classes; a narrow table drops a `spare` column, and a narrow margin drops an `aside` one
 * @property {(row: Row) => number} [value] sorts the rows in place of the text
 * @property {boolean} [rises] whether the column sorts its smallest value first, as a column of names does
 * @property {(row: Row) => number} [heat] from 0 to 1, or below 0 for a gain
 * @property {(row: Row) => string} [tip]
 */

/**
 * @template Row
 * @typedef {object} Nesting
 * @property {(row: Row) => number} depth
 * @property {(row: Row) => boolean | undefined} isOpen gives `undefined` for a row without children
 * @property {(row: Row) => void} toggle
 */

/**
 * @template Row
 * @typedef {object} Content
 * @property {string} label
 * @property {Column<Row>[]} columns
 * @property {Row[]} rows
 * @property {string} empty the message for a table without rows
 * @property {number} [chosen] the index of the highlighted row
 * @property {(row: Row, gesture?: string) => void} [choose]
 * @property {(row: Row) => string} [look]
 * @property {Nesting<Row>} [nesting] makes a tree of the first column that holds no figures
 */

/**
 * Returns the column that the address sorts by, or else the first. Figures fall and names rise, unless the address has
 * a `-` before the column's key.
 * @template Row
 * @param {Column<Row>[]} columns
 */
function sorting(columns) {
  const wanted = address.get("sort");
  const column = columns.find(({ key }) => wanted === key || wanted === `-${key}`) ?? columns[0];
  const isReversed = wanted === `-${column.key}`;
  const risesByDefault = column.rises ?? !column.value;
  return { column, isReversed, isRising: risesByDefault !== isReversed };
}

/**
 * Returns the rows in the order that the address asks for. Equal rows keep their order.
 * @template Row
 * @param {Row[]} rows
 * @param {Column<Row>[]} columns
 */
export function sorted(rows, columns) {
  const { column, isRising } = sorting(columns);
  // Each row's key is worked out once, and not in every comparison.
  /** @type {(one: number, other: number) => number} */
  let compare;
  if (column.value) {
    const values = rows.map(column.value);
    compare = (one, other) => values[one] - values[other];
  } else {
    const texts = rows.map(column.text);
    compare = (one, other) => COLLATOR.compare(texts[one], texts[other]);
  }
  const order = [...rows.keys()].sort(isRising ? compare : (one, other) => compare(other, one));
  return order.map((index) => rows[index]);
}

/**
 * Makes a cell of a table, or of the margin of a source.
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
  /** The sorting and the search that the rows were last shown with. */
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
    this.content = content;
    this.order = order;
    this.host.setAttribute("role", content.nesting ? "treegrid" : "grid");
    this.host.setAttribute("aria-label", content.label);
    this.host.setAttribute("aria-rowcount", String(content.rows.length + 1));
    this.body.style.height = content.rows.length ? `${content.rows.length * ROW_PIXELS}px` : "";
    this.drawHeadings();
    if (isReordered) {
      // After sorting or searching, the user wants to see the rows that now come first.
      this.host.scrollTop = 0;
      this.drawRows();
    } else {
      this.drawChosen();
    }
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
   * @param {number} outermost the depth that gets no indentation
   */
  row(row, index, outermost) {
    const { columns, chosen, choose, look, nesting } = this.content;
    const cells = columns.map((column) => {
      const made = cell(column, element("bdi", "", column.text(row)));
      made.setAttribute("role", "gridcell");
      made.title = column.tip?.(row) ?? (column.width ? "" : column.text(row));
      const heat = column.heat?.(row);
      if (heat) {
        made.style.setProperty("--fill", `${100 * Math.abs(heat)}%`);
        made.classList.add(heat > 0 ? "cost" : "gain");
      }
      return made;
    });
    const made = element("div", `row ${look?.(row) ?? ""}`, ...cells);
    made.id = `row-${index}`;
    made.onclick = () => choose?.(row);
    made.style.top = `${index * ROW_PIXELS}px`;
    made.setAttribute("role", "row");
    made.setAttribute("aria-rowindex", String(index + 2));
    made.setAttribute("aria-selected", String(index === chosen));
    if (nesting) {
      const isOpen = nesting.isOpen(row);
      const depth = nesting.depth(row);
      const expander = element("span", "twisty");
      expander.style.marginLeft = `${(depth - outermost) * INDENT_PIXELS}px`;
      cells[columns.findIndex((column) => !column.width)].prepend(expander);
      made.setAttribute("aria-level", String(depth + 1));
      if (isOpen !== undefined) {
        made.setAttribute("aria-expanded", String(isOpen));
        expander.onclick = (event) => {
          event.stopPropagation();
          nesting.toggle(row);
        };
      }
    }
    return made;
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const { rows, chosen = -1, choose, nesting } = this.content;
    if (event.target !== this.host || !choose || !rows.length) return;
    const goTo = (/** @type {number} */ index) => choose(rows[clamp(index, 0, rows.length - 1)], "step");
    const pageRows = Math.floor(this.host.clientHeight / ROW_PIXELS) - 2;
    /** @type {Record<string, () => void>} */
    const actions = {
      ArrowUp: () => goTo(chosen - 1),
      ArrowDown: () => goTo(chosen + 1),
      PageUp: () => goTo(chosen - pageRows),
      PageDown: () => goTo(chosen + pageRows),
      Home: () => goTo(0),
      End: () => goTo(rows.length - 1),
      Enter: () => goTo(chosen),
    };
    if (nesting && chosen >= 0) {
      const row = rows[chosen];
      const isOpen = nesting.isOpen(row);
      const toggle = () => nesting.toggle(row);
      const goToParent = () => {
        const parent = rows.findLastIndex((other, index) => index < chosen && nesting.depth(other) < nesting.depth(row));
        goTo(parent < 0 ? chosen : parent);
      };
      actions.ArrowRight = isOpen === false ? toggle : actions.ArrowDown;
      actions.ArrowLeft = isOpen ? toggle : goToParent;
      if (isOpen !== undefined) actions.Enter = toggle;
    }
    dispatch(event, actions);
  }
}
