// What the address asks for, as far as the profile has it. Every pane draws from this, so they agree.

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
 * The steps whose middle lies in that time.
 * @param {number} from in seconds
 * @param {number} to
 * @returns {Steps}
 */
export function stepsWithin(from = 0, to = Infinity) {
  const { step, steps } = data.timeline;
  const [first, last] = [from, to].map((seconds) => clamp(Math.ceil(Math.round(seconds * 1e9) / step - 0.5), 0, steps));
  return [first, Math.max(first, last)];
}

/** In seconds. */
export const timeOfStep = (/** @type {number} */ step) => (step * data.timeline.step) / 1e9;

/**
 * Threads of other runs than the metric's would leave nothing, so they are no choice.
 * @param {number} metric
 */
function chosenTracks(metric) {
  const [threads, processes] = ["thread", "process"].map((key) => new Set(address.list(key).map(Number)));
  if (!threads.size && !processes.size) return [];
  const [own, ofLanes] = [byTrack(metric), byTrack(laneMetric(metric))];
  return [...TRACKS.keys()].filter((track) => (own[track] || ofLanes[track]) && (threads.has(track) || processes.has(TRACKS[track].pid)));
}

const selectionOf = latest((/** @type {string} */ key) => new Selection(.../** @type {[Steps, number[]]} */ (JSON.parse(key))));
const searchFor = latest((/** @type {string} */ query) => (query ? new Search(query) : undefined));

export class View {
  /** @param {boolean} isOwn whether the user's lines pay for the library code that they call */
  constructor(isOwn) {
    const [named, from, to] = [metricNamed(address.get("metric")), address.number("from"), address.number("to")];
    this.isOwn = isOwn;
    this.metric = named < 0 ? data.ranked : named;
    this.facts = data.metrics[this.metric];
    const steps = this.facts.has_times && (from ?? to) !== undefined ? stepsWithin(from, to) : undefined;
    this.selection = selectionOf(JSON.stringify([steps, chosenTracks(this.metric)]));
    this.search = searchFor(address.get("search").trim().toLowerCase());
    this.values = this.selection.values(this.metric);
    this.whole = this.selection.whole(this.metric);
  }

  /**
   * What each group pays itself.
   * @param {Grouping} grouping
   */
  selves(grouping, metric = this.metric) {
    return this.selection.selves(metric, this.isOwn, grouping);
  }

  charges() {
    return this.selection.charges(this.metric, this.isOwn);
  }

  /**
   * The frame that stands for a group: the one that pays the most, or else leads to the most.
   * @param {Grouping} grouping
   * @param {number} group
   */
  hottestFrame(grouping, group) {
    const [frames, selves] = [grouping.frames(group), this.selves(EACH_FRAME)];
    if (frames.length === 1) return frames[0];
    const costs = frames.some((frame) => selves[frame]) ? selves : this.charges().totals(EACH_FRAME);
    return frames.reduce((best, frame) => (costs[frame] > costs[best] ? frame : best));
  }

  /** @param {number} value */
  share(value) {
    return percent(value, this.whole);
  }

  /**
   * An estimate is marked as one.
   * @param {number} value
   */
  amount(value, metric = this.metric, isCramped = false) {
    const { is_estimate, unit } = data.metrics[metric];
    return `${is_estimate && value ? "~" : ""}${amount(value, unit, isCramped)}`;
  }

  /** What a pane says when it has no rows. */
  lack() {
    if (this.search && this.whole) return "Nothing with a cost matches. Esc clears the search.";
    const where = this.selection.isPartial ? "in this part of the run. Esc shows more" : "on any line";
    return `“${this.facts.heading}” has nothing ${where}.`;
  }
}
