// The sortable table of lines, functions or files.

import { amount, byId, element, percent } from "./dom.js";

const ROWS_AT_ONCE = 300;

/** @typedef {import("./model.js").Kind} TableKind */
/** @typedef {{ title: string, value: (group: number) => number | string, cell: (group: number) => HTMLElement }} Column */

export class Ranking {
  /**
   * @param {import("./model.js").Model} model
   * @param {(line: number) => void} choose
   */
  constructor(model, choose) {
    this.model = model;
    this.choose = choose;
    /** @type {TableKind} */
    this.kind = "lines";
    this.sort = { column: 0, isDescending: true };
    this.query = "";
    this.limit = ROWS_AT_ONCE;
    this.chosenLine = -1;
    this.table = /** @type {HTMLTableElement} */ (byId("ranking"));
  }

  /** @returns {Column[]} */
  columns() {
    const { model } = this;
    const { costs, first } = model[this.kind];
    const largest = costs.own.reduce((a, b) => Math.max(a, b), 0);
    /** @type {(title: string, values: Float64Array, format: (value: number) => string) => Column} */
    const number = (title, values, format) => ({
      title,
      value: (group) => values[group],
      cell: (group) => element("td", title === "Self" ? "number meter" : "number quiet", values[group] ? format(values[group]) : ""),
    });
    const hint = (/** @type {number} */ frame) => `${model.functionName(frame)}\n${model.file(frame)?.path ?? model.moduleName(frame)}`;
    /** @type {(title: string, textOf: (frame: number) => string, look?: string) => Column} */
    const text = (title, textOf, look = "") => ({
      title,
      value: (group) => textOf(first[group]),
      cell: (group) => Object.assign(element("td", `name ${look}`, element("bdi", "", textOf(first[group]))), { title: hint(first[group]) }),
    });
    const share = (/** @type {number} */ value) => percent(value, model.whole);
    const own = number("Self", costs.own, share);
    const meter = (/** @type {number} */ group) => {
      const cell = own.cell(group);
      cell.style.setProperty("--fill", `${(100 * costs.own[group]) / (largest || 1)}%`);
      return cell;
    };
    const module = text("Binary", (frame) => model.moduleName(frame), "quiet");
    const names = {
      lines: [text("Line", (frame) => model.place(frame)), text("Function", (frame) => model.briefName(frame), "quiet")],
      functions: [text("Function", (frame) => model.briefName(frame)), module],
      files: [text("File", (frame) => model.file(frame)?.short ?? "(no debuginfo)"), module],
    };
    const value = number("Value", costs.own, (value) => amount(value, model.metric.unit, true));
    return [{ ...own, cell: meter }, value, number("Total", costs.total, share), ...names[this.kind]];
  }

  draw() {
    const { model, sort } = this;
    const { costs, first } = model[this.kind];
    const columns = this.columns();
    const groups = [...first.keys()].filter((group) => costs.total[group] > 0 && (!this.query || model.matches(first[group], this.query)));
    const keys = first.map((_, group) => columns[sort.column].value(group));
    const collator = new Intl.Collator("en", { numeric: true });
    const compare = (/** @type {number | string} */ a, /** @type {number | string} */ b) =>
      typeof a === "number" ? a - Number(b) : collator.compare(a, String(b));
    groups.sort((a, b) => compare(keys[a], keys[b]) * (sort.isDescending ? -1 : 1) || costs.total[b] - costs.total[a]);

    const rows = groups.slice(0, this.limit).map((group) => {
      const row = element("tr", "", ...columns.map((column) => column.cell(group)));
      row.dataset.group = String(group);
      row.onclick = () => this.choose(this.kind === "lines" ? group : model.hottestLine(this.kind, group));
      return row;
    });
    if (groups.length > this.limit || groups.length === 0) {
      const words = groups.length ? `Show more of ${amount(groups.length, "")}` : "Nothing here";
      const more = element("tr", "", Object.assign(element("td", "quiet", words), { colSpan: columns.length }));
      more.onclick = () => this.update({ limit: this.limit * 4 });
      rows.push(more);
    }
    this.table.tBodies[0].replaceChildren(...rows);
    this.drawHeadings(columns);
    this.mark(this.chosenLine);
  }

  /** @param {Column[]} columns */
  drawHeadings(columns) {
    const headings = columns.map(({ title }, column) => {
      const [isNumber, isSorted] = [column < 3, column === this.sort.column];
      const heading = element("th", isNumber ? "number" : "", title);
      if (isSorted) heading.ariaSort = this.sort.isDescending ? "descending" : "ascending";
      heading.onclick = () => this.update({ sort: { column, isDescending: isSorted ? !this.sort.isDescending : isNumber } });
      return heading;
    });
    this.table.tHead?.replaceChildren(element("tr", "", ...headings));
    const tabs = /** @type {TableKind[]} */ (["lines", "functions", "files"]).map((kind) => {
      const tab = element("button", "", kind[0].toUpperCase() + kind.slice(1));
      return Object.assign(tab, { role: "tab", ariaSelected: String(kind === this.kind), onclick: () => this.update({ kind }) });
    });
    byId("tabs").replaceChildren(...tabs);
  }

  /** @param {Partial<Pick<Ranking, "kind" | "sort" | "query" | "limit">>} change */
  update(change) {
    Object.assign(this, { limit: ROWS_AT_ONCE }, change);
    this.draw();
  }

  /** @param {number} line */
  mark(line) {
    this.chosenLine = line;
    const group = String(this.model[this.kind].of[this.model.lines.first[line]]);
    for (const row of this.table.tBodies[0].rows) row.classList.toggle("chosen", row.dataset.group === group);
  }
}
