// The tables of lines, functions and files.

import { address } from "../parts/address.js";
import { sorted } from "../parts/table.js";
import { choiceOf, groupEntries } from "./choice.js";
import { FILES, FRAMES, LINES, briefName, codeAt, fileName, fullName, hasLine, isOwnFrame, isStandIn, lineName, moduleName, placeName, textOf } from "./code.js";
import { data } from "./data.js";
import { TIMINGS, figureColumns } from "./figures.js";
import { spent } from "./spending.js";

/** @typedef {import("./view.js").View} View */
/** @typedef {import("./code.js").Grouping} Grouping */
/** @typedef {import("./figures.js").Figure} Figure */

/** @param {number} line */
function nextLines(line) {
  const { next = [], line: [file] = [] } = TIMINGS.get(line) ?? {};
  const names = next.toSorted((one, other) => other[1] - one[1]).map(([to]) => (to[0] === file ? String(to[1]) : lineName(to)));
  return names.join(", ");
}

/**
 * @param {View} view
 * @param {Grouping} grouping
 * @returns {Figure[]}
 */
function nameColumns(view, grouping) {
  const frame = (/** @type {number} */ group) => view.hottestFrame(grouping, group);
  const path = (/** @type {number} */ group) => data.files[FRAMES.file[frame(group)]]?.path ?? moduleName(frame(group));
  /** @type {Figure} */
  const name = { key: "function", title: "Function", look: "name", text: (group) => briefName(frame(group)), tip: (group) => fullName(frame(group)) };
  /** @type {Figure} */
  const module = { key: "module", title: "Module", look: "place quiet", text: (group) => moduleName(frame(group)) };
  if (grouping === FILES) {
    const text = (/** @type {number} */ group) => (FRAMES.file[frame(group)] >= 0 ? fileName(frame(group)) : "[code without a file]");
    return [{ key: "file", title: "File", look: "name", text, tip: path }, module];
  }
  /** @type {Figure} */
  const place = { key: "line", title: grouping === LINES ? "Line" : "Hottest line", look: "place", text: (group) => placeName(frame(group)), tip: path };
  if (grouping !== LINES) return [name, place, module];
  /** @type {Figure} */
  const code = { key: "source", title: "Source", look: "text", text: (group) => codeAt(frame(group)) };
  if (view.facts.is_flow) return [place, code, { key: "next", title: "Next lines", text: nextLines }];
  const selves = view.selves(LINES);
  const { is_wall_time, is_heap, has_callers } = view.facts;
  if (!is_wall_time && (is_heap || !has_callers || !view.isOwn)) return [place, name, code];
  return [place, name, { ...code, look: "text spare" }, { key: "spent", title: "Spent", look: "text prose", text: (group) => spent(view, group, selves[group]) }];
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
    const [selves, totals] = [view.selves(grouping), view.charges().totals(grouping)];
    const found = view.search?.groups(view.values, view.isOwn, grouping);
    const others = this.figures.filter(({ key }) => key !== "total");
    const rows = [...grouping.first.keys()].filter((group) => {
      if (isStandIn(grouping.first[group]) || (found && !found[group])) return false;
      // Among the user's lines, those of the runtime above `main` would only be in the way.
      const isCaller = totals[group] && (!view.isOwn || found || grouping.frames(group).some(isOwnFrame));
      return selves[group] || isCaller || others.some(({ value }) => value?.(group));
    });
    this.rows = sorted(rows.sort((one, other) => totals[other] - totals[one]), this.columns);
  }

  /**
   * The line to open on: the first of the user's, or of any, that has its source.
   * @returns {import("./choice.js").Choice | undefined}
   */
  opening() {
    const [{ view, rows }, { first }] = [this, LINES];
    const selves = view.selves(LINES);
    const isReadable = (/** @type {number} */ group) =>
      selves[group] >= selves[rows[0]] / 2 && hasLine(first[group]) && (!view.isOwn || isOwnFrame(first[group])) && textOf(FRAMES.file[first[group]]).length;
    return rows.length ? choiceOf(rows.find(isReadable) ?? rows[0]) : undefined;
  }

  /**
   * @param {import("./choice.js").Choice | undefined} choice
   * @returns {import("../parts/table.js").Content<number>}
   */
  content(choice) {
    const { view, grouping, columns, rows } = this;
    const ofChoice = choice && choice.group >= 0 ? grouping.of[view.hottestFrame(LINES, choice.group)] : -1;
    return {
      label: grouping.name,
      columns,
      rows,
      empty: view.lack(),
      chosen: rows.indexOf(grouping === LINES ? ofChoice : (address.number("row") ?? ofChoice)),
      look: (group) => (view.isOwn && !grouping.frames(group).some(isOwnFrame) ? "quiet" : ""),
      choose(group, gesture) {
        const line = groupEntries(LINES.of[view.hottestFrame(grouping, group)]);
        address.change({ ...line, row: grouping === LINES ? "" : String(group) }, gesture);
      },
    };
  }
}
