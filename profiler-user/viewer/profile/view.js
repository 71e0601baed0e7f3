// The metric, the scope, the selection and the search that the address asks for. Every pane draws from one `View`, so
// the panes agree.

import { address } from "../parts/address.js";
import { clamp } from "../parts/dom.js";
import { latest } from "../parts/sums.js";
import { amount, percent } from "../parts/words.js";
import { EACH_FRAME } from "./code.js";
import { data, metricNamed } from "./data.js";
import { TRACKS, byTrack, laneMetric } from "./samples.js";
import { Search } from "./search.js";
import { Selection } from "./selection.js";

/** @typedef {import("./code.js").Grouping} Grouping */
/** @typedef {import("./selection.js").Steps} Steps */

/**
 * Returns the first step whose middle is not before a time.
 * @param {number} seconds
 */
function stepAfter(seconds) {
  const { step, steps } = data.timeline;
  const nanoseconds = Math.round(seconds * 1e9);
  return clamp(Math.ceil(nanoseconds / step - 0.5), 0, steps);
}

/**
 * Returns the steps whose middles lie between two times, which are in seconds.
 * @returns {Steps}
 */
export function stepsWithin(from = 0, to = Infinity) {
  const first = stepAfter(from);
  return [first, Math.max(first, stepAfter(to))];
}

/** Returns the start of a step, in seconds. */
export const timeOfStep = (/** @type {number} */ step) => (step * data.timeline.step) / 1e9;

/**
 * Returns the range of time that the address names, if it names one and the metric has times.
 * @param {number} metric
 */
function chosenSteps(metric) {
  const from = address.number("from");
  const to = address.number("to");
  const hasRange = from !== undefined || to !== undefined;
  return hasRange && data.metrics[metric].has_times ? stepsWithin(from, to) : undefined;
}

/**
 * Returns the tracks that the address names. Those of other runs than the metric's would select nothing, and are ignored.
 * @param {number} metric
 */
function chosenTracks(metric) {
  const threads = new Set(address.list("thread").map(Number));
  const processes = new Set(address.list("process").map(Number));
  if (!threads.size && !processes.size) return [];
  const hasCost = (/** @type {number} */ track) => byTrack(metric)[track] || byTrack(laneMetric(metric))[track];
  const isNamed = (/** @type {number} */ track) => threads.has(track) || processes.has(TRACKS[track].pid);
  return [...TRACKS.keys()].filter((track) => isNamed(track) && hasCost(track));
}

/** `latest` compares its arguments by identity, so the steps and the tracks are passed as JSON. */
const selectionOf = latest((/** @type {string} */ json) => {
  const { steps, tracks } = JSON.parse(json);
  return new Selection(steps, tracks);
});
const searchFor = latest((/** @type {string} */ query) => (query ? new Search(query) : undefined));

export class View {
  /** @param {boolean} isOwn whether the user's lines take the cost of the library code that they call */
  constructor(isOwn) {
    const named = metricNamed(address.get("metric"));
    this.isOwn = isOwn;
    /** The index of the ranked metric. */
    this.metric = named < 0 ? data.ranked : named;
    /** The facts of the ranked metric. */
    this.facts = data.metrics[this.metric];
    this.selection = selectionOf(JSON.stringify({ steps: chosenSteps(this.metric), tracks: chosenTracks(this.metric) }));
    this.search = searchFor(address.get("search").trim().toLowerCase());
    this.values = this.selection.values(this.metric);
    this.whole = this.selection.whole(this.metric);
  }

  /**
   * Returns each group's self cost.
   * @param {Grouping} grouping
   */
  selfCosts(grouping, metric = this.metric) {
    return this.selection.selfCosts(metric, this.isOwn, grouping);
  }

  /**
   * Returns each group's inclusive cost.
   * @param {Grouping} grouping
   */
  inclusiveCosts(grouping) {
    return this.attributedCosts().inclusive(grouping);
  }

  attributedCosts() {
    return this.selection.attributedCosts(this.metric, this.isOwn);
  }

  /**
   * Returns the frame that stands for a group: the one with the highest self cost, or else the highest inclusive cost.
   * @param {Grouping} grouping
   * @param {number} group
   */
  hottestFrame(grouping, group) {
    const frames = grouping.frames(group);
    if (frames.length === 1) return frames[0];
    const selfCosts = this.selfCosts(EACH_FRAME);
    const costs = frames.some((frame) => selfCosts[frame]) ? selfCosts : this.inclusiveCosts(EACH_FRAME);
    return frames.reduce((best, frame) => (costs[frame] > costs[best] ? frame : best));
  }

  /** @param {number} value */
  share(value) {
    return percent(value, this.whole);
  }

  /**
   * Spells a value of a metric. A tilde marks an estimate.
   * @param {number} value
   */
  amount(value, metric = this.metric, isCramped = false) {
    const { is_estimate, unit } = data.metrics[metric];
    const mark = is_estimate && value ? "~" : "";
    return mark + amount(value, unit, isCramped);
  }

  /** Returns the text of a pane that has no rows. */
  emptyMessage() {
    if (this.search && this.whole) return "Nothing with a cost matches. Esc clears the search.";
    const where = this.selection.isPartial ? "in this part of the run. Esc shows more" : "on any line";
    return `“${this.facts.heading}” has nothing ${where}.`;
  }
}
