// The part of the profile that a range of time and a choice of threads leave. It counts as `report` does.

import { Tally, memo, sum } from "../parts/sums.js";
import { Costs, selfCosts } from "./costs.js";
import { data } from "./data.js";
import { REASONS, SAMPLES, liveRows, rowsOf, scratch, timedValues, valuesOf, valuesWithin } from "./samples.js";

/** The first step, and the one after the last. @typedef {[number, number]} Steps */
/** @typedef {import("./code.js").Grouping} Grouping */

/** By run, the step in which its heap was largest. */
const peakSteps = memo((/** @type {number} */ metric) => {
  const [{ starts, samples }, steps] = [rowsOf(metric), /** @type {Map<number, number>} */ (new Map())];
  for (let step = 0; step < data.timeline.steps; step++) {
    for (let row = starts[step]; row < starts[step + 1]; row++) steps.set(SAMPLES.run[samples[row]], step);
  }
  return steps;
});

/**
 * Adds a run's live bytes at that border between steps where their sum is highest. Returns the step before it.
 * @param {Float64Array} values
 * @param {number} run
 * @param {Steps} steps
 */
function addLiveAtHighest(values, run, [first, last]) {
  const { starts, samples, amounts } = liveRows();
  let [level, highest, end] = [0, 0, 0];
  for (let step = 0; step < last; step++) {
    for (let row = starts[step]; row < starts[step + 1]; row++) if (SAMPLES.run[samples[row]] === run) level += amounts[row];
    if (step < first || level > highest) [highest, end] = [level, step + 1];
  }
  for (let row = 0; row < starts[end]; row++) if (SAMPLES.run[samples[row]] === run) values[samples[row]] += amounts[row];
  return Math.max(end - 1, first);
}

/**
 * Does now what the first range would have to wait for.
 * @param {number} metric
 */
export function prepareRanges(metric) {
  timedValues(metric);
  scratch(`values ${metric}`);
}

/** A new one takes over the memory of the last, which must not be used again. */
export class Selection {
  /**
   * @param {Steps | undefined} steps
   * @param {number[]} tracks all, if there are none
   */
  constructor(steps, tracks) {
    this.steps = steps;
    this.tracks = tracks;
    this.isPartial = Boolean(steps || tracks.length);
    this.isChosen = new Uint8Array(data.threads.length);
    for (const track of tracks) this.isChosen[track] = 1;
  }

  /**
   * Whether the metric knows what the selection goes by.
   * @param {number} metric
   */
  suits(metric) {
    const { has_times, has_threads } = data.metrics[metric];
    return (has_times || !this.steps) && (has_threads || !this.tracks.length);
  }

  /** @param {number} metric */
  inTime(metric) {
    const values = scratch(`values ${metric}`).subarray(1);
    if (!this.steps) values.set(valuesOf(metric));
    return this.steps ? valuesWithin(values, metric, ...this.steps) : values;
  }

  /** @param {Float64Array} values which are changed */
  ofTracks(values) {
    const [{ isChosen }, { track }] = [this, SAMPLES];
    for (let sample = 0; this.tracks.length && sample < values.length; sample++) {
      if (track[sample] < 0 || !isChosen[track[sample]]) values[sample] = 0;
    }
    return values;
  }

  /** A peak is that of one run, at one step. */
  peak = memo((/** @type {number} */ metric) => {
    const [values, steps, byRun] = [this.inTime(metric), new Map(peakSteps(metric)), /** @type {Tally<number>} */ (new Tally())];
    for (const [run, step] of steps) {
      if (this.steps && (step < this.steps[0] || step >= this.steps[1])) steps.set(run, addLiveAtHighest(values, run, this.steps));
    }
    this.ofTracks(values).forEach((value, sample) => byRun.add(SAMPLES.run[sample], Math.max(value, 0)));
    const [run] = byRun.ranked().sort((one, other) => other[1] - one[1] || one[0] - other[0])[0] ?? [-1];
    return { run, step: steps.get(run), values: values.map((value, sample) => (SAMPLES.run[sample] === run ? Math.max(value, 0) : 0)) };
  });

  /** By sample. */
  values = memo((/** @type {number} */ metric) => {
    if (data.metrics[metric].is_peak) return this.peak(metric).values;
    return this.isPartial ? this.ofTracks(this.inTime(metric)) : valuesOf(metric);
  });

  /** What is on no line, for each of the reasons. */
  unplaced = memo((/** @type {number} */ metric) => {
    const [values, sums] = [this.values(metric), REASONS.map(() => 0)];
    for (let sample = 0; SAMPLES.node[sample] < 0; sample++) sums[SAMPLES.node[sample] + REASONS.length] += values[sample];
    return sums;
  });

  /** What shares are of. Wall time is all of the time, so what has no stack counts too. */
  whole = memo((/** @type {number} */ metric) => sum(this.values(metric)) - (data.metrics[metric].is_wall_time ? 0 : sum(this.unplaced(metric))));

  /** Where they arose. */
  costs = memo((/** @type {number} */ metric) => new Costs(`costs ${metric}`, this.values(metric)));

  /** Where they are paid. */
  charges = memo((/** @type {number} */ metric, /** @type {boolean} */ isOwn) => new Costs(`costs ${metric}`, this.values(metric), isOwn));

  selves = memo((/** @type {number} */ metric, /** @type {boolean} */ isOwn, /** @type {Grouping} */ grouping) =>
    selfCosts(this.values(metric), isOwn, grouping),
  );
}
