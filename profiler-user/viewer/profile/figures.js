// The columns of figures, which are the same in a table and beside the source.

import { address } from "../parts/address.js";
import { greatest } from "../parts/sums.js";
import { amount } from "../parts/words.js";
import { LINES, groupOfLine } from "./code.js";
import { data } from "./data.js";

const SHARE_PIXELS = 64;
const AMOUNT_PIXELS = 78;
const HEADING_LETTER_PIXELS = 7;
const HEADING_PADDING_PIXELS = 12;
const MAX_HEADING_LETTERS = 18;
/** By default, this many metrics are shown beside the ranked one. A merge of different recordings gets one more. */
const MAX_COMPANIONS = 3;

/** @typedef {import("./view.js").View} View */
/** @typedef {import("./code.js").Grouping} Grouping */
/** A column whose rows are groups. @typedef {import("../parts/table.js").Column<number>} Figure */

/** The measurements of `times`, by the group of their line among `LINES`. */
export const TIMINGS = new Map(data.timings.map((timing) => [groupOfLine(timing.line), timing]));

/** @type {{ key: "average" | "median" | "p99" | "longest", title: string, words: string }[]} */
export const DURATIONS = [
  { key: "average", title: "Average", words: "on average" },
  { key: "median", title: "Median", words: "is the median" },
  { key: "p99", title: "99th pct.", words: "is the 99th percentile" },
  { key: "longest", title: "Longest", words: "at the longest" },
];

/**
 * Spells a time. One that the probes cannot tell from their own cost is shown as that limit.
 * @param {number} time
 * @param {number} resolution
 */
function measuredTime(time, resolution) {
  return time < resolution ? `<${amount(resolution, "nanoseconds")}` : amount(time, "nanoseconds");
}

/**
 * Spells one statistic of a line's runs. The text is empty if the line was not timed.
 * @param {Timing | undefined} timing
 * @param {typeof DURATIONS[number]["key"]} key
 */
export function duration(timing, key) {
  if (!timing || (!timing.average && !timing.resolution)) return "";
  const time = timing[key];
  if (time === null) return "";
  const isLowerBound = timing.is_in_pieces && key !== "average";
  return isLowerBound ? `≥${amount(time, "nanoseconds")}` : measuredTime(time, timing.resolution);
}

/**
 * Returns the metrics that could be shown beside the ranked one.
 * @param {View} view
 */
export function possibleCompanions(view) {
  return [...data.metrics.keys()].filter((metric) => metric !== view.metric && view.selection.suits(metric));
}

/**
 * Returns the metrics that are shown beside the ranked one.
 * @param {View} view
 */
export function companions(view) {
  const possible = possibleCompanions(view);
  const named = address.list("columns");
  if (named.length) return possible.filter((metric) => named.includes(data.metrics[metric].name));

  const precedence = (/** @type {number} */ metric) => data.metrics[metric].precedence ?? Infinity;
  const candidates = possible.filter((metric) => precedence(metric) < Infinity);
  candidates.sort((one, other) => precedence(one) - precedence(other));
  // Each kind of recording gets its first metric shown before any gets its second.
  const rankInFamily = (/** @type {number} */ metric) =>
    candidates.filter((other) => data.metrics[other].family === data.metrics[metric].family).indexOf(metric);
  const isMerged = data.metrics.some(({ family }) => family !== view.facts.family);
  const maxCount = isMerged ? MAX_COMPANIONS + 1 : MAX_COMPANIONS;
  /** @type {number[]} */
  const shown = [];
  for (const metric of candidates.toSorted((one, other) => rankInFamily(one) - rankInFamily(other))) {
    if (shown.length < maxCount && view.selection.whole(metric)) shown.push(metric);
  }
  return candidates.filter((metric) => shown.includes(metric));
}

/**
 * Returns the groups that hold a line whose count is in doubt.
 * @param {Grouping} grouping
 */
function doubtfulGroups(grouping) {
  const groups = new Set();
  for (const [line, timing] of TIMINGS) {
    if (timing.is_doubtful) groups.add(grouping.of[LINES.first[line]]);
  }
  return groups;
}

/** @param {string} title */
function widthFor(title) {
  const letters = Math.min(title.length, MAX_HEADING_LETTERS);
  return Math.max(AMOUNT_PIXELS, HEADING_LETTER_PIXELS * letters + HEADING_PADDING_PIXELS);
}

/**
 * Returns the column of the self costs in one metric.
 * @param {View} view
 * @param {Grouping} grouping
 * @param {number} metric
 * @returns {Figure}
 */
function amountColumn(view, grouping, metric) {
  const { name, role, heading, phrase } = data.metrics[metric];
  const selfCosts = view.selfCosts(grouping, metric);
  const maximum = greatest(selfCosts);
  const hasResolution = role === "line time" && grouping === LINES;
  const doubtful = role === "line count" ? doubtfulGroups(grouping) : new Set();
  const spell = (/** @type {number} */ group, isCramped = false) => (doubtful.has(group) ? "~" : "") + view.amount(selfCosts[group], metric, isCramped);
  return {
    key: name,
    title: heading,
    hint: `${name}: ${phrase}`,
    width: widthFor(heading),
    value: (group) => selfCosts[group],
    text(group) {
      const bound = hasResolution && TIMINGS.get(group)?.bound;
      if (bound) return measuredTime(selfCosts[group], bound);
      return selfCosts[group] ? spell(group, true) : "";
    },
    tip: (group) => `${spell(group)} ${phrase}`,
    // The ranked metric has its heat in the column of shares.
    heat: metric === view.metric ? undefined : (group) => selfCosts[group] / maximum || 0,
  };
}

/**
 * Returns a column that shows costs as shares.
 * @param {View} view
 * @param {Float64Array} costs the cost of each group
 * @param {{ key: string, title: string, hint: string, width: number, hasHeat: boolean }} facts
 * @returns {Figure}
 */
function shareColumn(view, costs, { hasHeat, ...facts }) {
  const maximum = hasHeat ? greatest(costs) : 0;
  return {
    ...facts,
    value: (group) => costs[group],
    text: (group) => (costs[group] ? view.share(costs[group]) : ""),
    tip: (group) => view.amount(costs[group]),
    heat: hasHeat ? (group) => costs[group] / maximum || 0 : undefined,
  };
}

/**
 * Returns the columns of a timed line's statistics. The longest run is shown only beside the source.
 * @returns {Figure[]}
 */
function durationColumns() {
  return DURATIONS.filter(({ key }) => key !== "longest").map(({ key, title }) => ({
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
 * @param {Grouping} grouping
 * @returns {Figure[]}
 */
export function figureColumns(view, grouping) {
  const { is_flow, has_callers } = view.facts;
  const otherMetrics = companions(view);
  // The heat is in the column of shares that ranks the rows.
  const isByInclusive = !is_flow && address.get("sort").endsWith("total");
  const selfHint = view.isOwn ? "The self cost, with the library code that it calls" : "The self cost, without what it calls";
  const columns = [
    shareColumn(view, view.selfCosts(grouping), { key: "share", title: "Share", hint: selfHint, width: SHARE_PIXELS, hasHeat: !isByInclusive }),
    amountColumn(view, grouping, view.metric),
  ];
  if (!is_flow) {
    const title = has_callers ? "Inclusive" : "With inlined";
    const hint = has_callers ? "The self cost, and the cost of all that it calls" : "With the code that was inlined here";
    const inclusive = shareColumn(view, view.inclusiveCosts(grouping), { key: "total", title, hint, width: widthFor(title), hasHeat: isByInclusive });
    if (otherMetrics.length > 1 && !isByInclusive) inclusive.look = "aside";
    columns.push(inclusive);
  }
  for (const [index, metric] of otherMetrics.entries()) {
    columns.push({ ...amountColumn(view, grouping, metric), look: index > 1 ? "aside spare" : "" });
  }
  if (is_flow && grouping === LINES) columns.push(...durationColumns());
  return columns;
}
