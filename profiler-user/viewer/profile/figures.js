// The columns of figures, which are the same in a table and beside the source.

import { address } from "../parts/address.js";
import { greatest } from "../parts/sums.js";
import { amount } from "../parts/words.js";
import { LINES, groupOfLine } from "./code.js";
import { data } from "./data.js";

const [SHARE_PIXELS, AMOUNT_PIXELS, HEADING_LETTER_PIXELS] = [64, 78, 7];
const COMPANIONS = 3;

/** @typedef {import("./view.js").View} View */
/** A row is a group. @typedef {import("../parts/table.js").Column<number>} Figure */

/** By group among `LINES`. */
export const TIMINGS = new Map(data.timings.map((timing) => [groupOfLine(timing.line), timing]));

/** @type {[key: "average" | "median" | "p99" | "longest", title: string, words: string][]} */
export const DURATIONS = [
  ["average", "Average", "on average"],
  ["median", "Median", "is the median"],
  ["p99", "99th pct.", "is the 99th percentile"],
  ["longest", "Longest", "at the longest"],
];

/**
 * A time that the probes cannot tell from none is shown as their limit.
 * @param {number} time
 * @param {number} least
 */
function measured(time, least) {
  return time < least ? `<${amount(least, "nanoseconds")}` : amount(time, "nanoseconds");
}

/**
 * @param {Timing | undefined} timing
 * @param {typeof DURATIONS[number][0]} key
 */
export function duration(timing, key) {
  const time = timing?.[key] ?? null;
  if (!timing || time === null || !timing.average && !timing.resolution) return "";
  if (!timing.is_in_pieces || key === "average") return measured(time, timing.resolution);
  return `≥${amount(time, "nanoseconds")}`;
}

/**
 * The metrics that could stand beside the ranked one.
 * @param {View} view
 */
export function possibleCompanions(view) {
  return [...data.metrics.keys()].filter((metric) => metric !== view.metric && view.selection.suits(metric));
}

/**
 * Unless the address names them, each kind of recording gives its most telling ones in turn.
 * @param {View} view
 */
export function companions(view) {
  const [possible, named] = [possibleCompanions(view), address.list("columns")];
  if (named.length) return possible.filter((metric) => named.includes(data.metrics[metric].name));
  const precedence = (/** @type {number} */ metric) => data.metrics[metric].precedence ?? Infinity;
  const telling = possible.filter((metric) => precedence(metric) < Infinity).sort((one, other) => precedence(one) - precedence(other));
  const turn = (/** @type {number} */ metric) =>
    telling.filter((other) => data.metrics[other].family === data.metrics[metric].family).indexOf(metric);
  const isMerged = data.metrics.some(({ family }) => family !== view.facts.family);
  /** @type {number[]} */
  const shown = [];
  for (const metric of telling.toSorted((one, other) => turn(one) - turn(other))) {
    if (shown.length < COMPANIONS + Number(isMerged) && view.selection.whole(metric)) shown.push(metric);
  }
  return telling.filter((metric) => shown.includes(metric));
}

/**
 * Those that hold a line whose count is in doubt.
 * @param {import("./code.js").Grouping} grouping
 */
function doubtfulGroups(grouping) {
  return [...TIMINGS].filter(([, timing]) => timing.is_doubtful).map(([line]) => grouping.of[LINES.first[line]]);
}

/** @param {string} title */
const widthFor = (title) => Math.max(AMOUNT_PIXELS, HEADING_LETTER_PIXELS * Math.min(title.length, 18) + 12);

/**
 * @param {View} view
 * @param {import("./code.js").Grouping} grouping
 * @param {number} metric
 * @returns {Figure}
 */
function amountColumn(view, grouping, metric) {
  const [{ name, heading, phrase, unit, is_flow }, selves] = [data.metrics[metric], view.selves(grouping, metric)];
  const [most, hasBounds] = [greatest(selves), is_flow && unit === "nanoseconds" && grouping === LINES];
  const doubtful = new Set(is_flow && unit !== "nanoseconds" ? doubtfulGroups(grouping) : []);
  const spell = (/** @type {number} */ group, isBrief = false) => `${doubtful.has(group) ? "~" : ""}${view.amount(selves[group], metric, isBrief)}`;
  return {
    key: name,
    title: heading,
    hint: `${name}: ${phrase}`,
    width: widthFor(heading),
    value: (group) => selves[group],
    text(group) {
      const timing = hasBounds ? TIMINGS.get(group) : undefined;
      return timing?.bound ? measured(selves[group], timing.bound) : selves[group] ? spell(group, true) : "";
    },
    tip: (group) => `${spell(group)} ${phrase}`,
    heat: metric === view.metric ? undefined : (group) => selves[group] / most || 0,
  };
}

/** @returns {Figure[]} */
function durationColumns() {
  return DURATIONS.slice(0, -1).map(([key, title]) => ({
    key,
    title,
    hint: "Of the time that one run of the line takes",
    width: AMOUNT_PIXELS,
    look: key === "median" ? "aside" : "",
    value: (group) => TIMINGS.get(group)?.[key] ?? 0,
    text: (group) => duration(TIMINGS.get(group), key),
  }));
}

/**
 * @param {View} view
 * @param {import("./code.js").Grouping} grouping
 * @returns {Figure[]}
 */
export function figureColumns(view, grouping) {
  const [{ is_flow, has_callers }, selves] = [view.facts, view.selves(grouping)];
  /** @type {(key: string, title: string, hint: string, values: Float64Array) => Figure} */
  const shareColumn = (key, title, hint, values) => ({
    key,
    title,
    hint,
    width: key === "share" ? SHARE_PIXELS : widthFor(title),
    value: (group) => values[group],
    text: (group) => (values[group] ? view.share(values[group]) : ""),
    tip: (group) => view.amount(values[group]),
  });
  const share = shareColumn("share", "Share", view.isOwn ? "With the library code that it calls" : "Without what it calls", selves);
  const others = companions(view).map((metric, index) => ({ ...amountColumn(view, grouping, metric), look: index > 1 ? "aside spare" : "" }));
  const columns = [share, amountColumn(view, grouping, view.metric)];
  if (!is_flow) {
    const [title, hint] = has_callers ? ["With callees", "With all that it calls"] : ["With inlined", "With the code that was inlined here"];
    columns.push(shareColumn("total", title, hint, view.charges().totals(grouping)));
  }
  // The heat goes with the ranking.
  const [ranking, values] = address.get("sort").endsWith("total") && !is_flow ? [columns[2], view.charges().totals(grouping)] : [share, selves];
  const most = greatest(values);
  ranking.heat = (group) => values[group] / most || 0;
  if (others.length > 1 && ranking === share && !is_flow) columns[2].look = "aside";
  return [...columns, ...others, ...(is_flow && grouping === LINES ? durationColumns() : [])];
}
