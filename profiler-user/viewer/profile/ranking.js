// The tables of lines, functions and files.

import { address } from "../parts/address.js";
import { sorted } from "../parts/table.js";
import { choiceOf, groupEntries } from "./choice.js";
import { FILES, FRAMES, LINES, briefName, codeAt, fileName, fullName, hasLine, isOwnFrame, isStandIn, lineName, moduleName, placeName, textOf } from "./code.js";
import { data } from "./data.js";
import { TIMINGS, figureColumns } from "./figures.js";
import { explainLine } from "./spending.js";

/** @typedef {import("./view.js").View} View */
/** @typedef {import("./code.js").Grouping} Grouping */
/** @typedef {import("./choice.js").Choice} Choice */
/** @typedef {import("./figures.js").Figure} Figure */

/**
 * Lists the lines that ran after a timed line, the commonest first.
 * @param {number} line a group among `LINES`
 */
function nextLines(line) {
  const timing = TIMINGS.get(line);
  if (!timing) return "";
  const [file] = timing.line;
  const commonestFirst = timing.next.toSorted(([, one], [, other]) => other - one);
  return commonestFirst.map(([next]) => (next[0] === file ? String(next[1]) : lineName(next))).join(", ");
}

/**
 * Returns the columns that say what a row is about.
 * @param {View} view
 * @param {Grouping} grouping
 * @returns {Figure[]}
 */
function nameColumns(view, grouping) {
  const frame = (/** @type {number} */ group) => view.hottestFrame(grouping, group);
  const path = (/** @type {number} */ group) => data.files[FRAMES.file[frame(group)]]?.path ?? moduleName(frame(group));
  /** @type {Figure} */
  const module = { key: "module", title: "Module", look: "place quiet", text: (group) => moduleName(frame(group)) };
  if (grouping === FILES) {
    const text = (/** @type {number} */ group) => (FRAMES.file[frame(group)] >= 0 ? fileName(frame(group)) : "[code without a file]");
    return [{ key: "file", title: "File", look: "name", text, tip: path }, module];
  }

  /** @type {Figure} */
  const name = { key: "function", title: "Function", look: "name", text: (group) => briefName(frame(group)), tip: (group) => fullName(frame(group)) };
  /** @type {Figure} */
  const place = { key: "line", title: "Line", look: "place", text: (group) => placeName(frame(group)), tip: path };
  if (grouping !== LINES) return [name, { ...place, title: "Hottest line" }, module];

  /** @type {Figure} */
  const code = { key: "source", title: "Source", look: "text", text: (group) => codeAt(frame(group)) };
  const { is_flow, is_wall_time, is_heap, has_callers } = view.facts;
  if (is_flow) return [place, code, { key: "next", title: "Next lines", text: nextLines }];
  // A heap's callee is always the allocator, which says nothing.
  const hasCallees = view.isOwn && has_callers && !is_heap;
  if (!is_wall_time && !hasCallees) return [place, name, code];
  /** @type {Figure} */
  const explanation = { key: "spent", title: "Spent", look: "text prose", text: (group) => explainLine(view, group) };
  return [place, name, { ...code, look: "text spare" }, explanation];
}

/** The groups that have something to show, in the order that the address asks for. */
export class Ranking {
  /**
   * @param {View} view
   * @param {Grouping} grouping
   */
  constructor(view, grouping) {
    this.view = view;
    this.grouping = grouping;
    this.figures = figureColumns(view, grouping);
    this.columns = [...this.figures, ...nameColumns(view, grouping)];
    const inclusiveCosts = view.inclusiveCosts(grouping);
    // Rows that are equal in the sorted column stay in the order of their inclusive costs.
    const groups = this.groupsToShow().sort((one, other) => inclusiveCosts[other] - inclusiveCosts[one]);
    this.rows = sorted(groups, this.columns);
  }

  groupsToShow() {
    const { view, grouping } = this;
    const inclusiveCosts = view.inclusiveCosts(grouping);
    const found = view.search?.groups(view.values, view.isOwn, grouping);
    const selfColumns = this.figures.filter(({ key }) => key !== "total");
    return [...grouping.first.keys()].filter((group) => {
      if (isStandIn(grouping.first[group]) || (found && !found[group])) return false;
      if (selfColumns.some(({ value }) => value?.(group))) return true;
      // Among the user's lines, the runtime's callers above `main` would only be in the way.
      return inclusiveCosts[group] && (!view.isOwn || found || this.hasOwnFrame(group));
    });
  }

  /** @param {number} group */
  hasOwnFrame(group) {
    return this.grouping.frames(group).some(isOwnFrame);
  }

  /**
   * Returns the line to open on. That is the first line in scope that has its source, unless it has less than half the
   * cost of the first row.
   * @returns {Choice | undefined}
   */
  opening() {
    const { view, rows } = this;
    if (!rows.length) return undefined;
    const selfCosts = view.selfCosts(LINES);
    const isSuitable = (/** @type {number} */ group) => {
      const frame = LINES.first[group];
      const isInScope = view.isOwn ? isOwnFrame(frame) : hasLine(frame);
      return selfCosts[group] >= selfCosts[rows[0]] / 2 && isInScope && textOf(FRAMES.file[frame]).length > 0;
    };
    return choiceOf(rows.find(isSuitable) ?? rows[0]);
  }

  /**
   * @param {Choice | undefined} choice
   * @returns {import("../parts/table.js").Content<number>}
   */
  content(choice) {
    const { view, grouping, columns, rows } = this;
    const groupOfChoice = choice && choice.group >= 0 ? grouping.of[view.hottestFrame(LINES, choice.group)] : -1;
    // One line can be in several functions, so the address also remembers which of them was clicked.
    const chosenGroup = grouping === LINES ? groupOfChoice : (address.number("row") ?? groupOfChoice);
    return {
      label: grouping.name,
      columns,
      rows,
      empty: view.emptyMessage(),
      chosen: rows.indexOf(chosenGroup),
      look: (group) => (view.isOwn && !this.hasOwnFrame(group) ? "quiet" : ""),
      choose(group, gesture) {
        const line = groupEntries(LINES.of[view.hottestFrame(grouping, group)]);
        address.change({ ...line, row: grouping === LINES ? "" : String(group) }, gesture);
      },
    };
  }
}
