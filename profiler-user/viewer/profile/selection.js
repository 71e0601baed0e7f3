// The part of the profile that is within a range of time and a choice of threads. It counts as `report` does.

import { Tally, memo, sum } from "../parts/sums.js";
import { Costs, sumSelfCosts } from "./costs.js";
import { data } from "./data.js";
import { SAMPLES, UNPLACED, fillWithValuesWithin, liveRows, rowsOf, scratch, timedValues, valuesOf } from "./samples.js";

/** The first step of a range, and the step after its last. @typedef {[number, number]} Steps */
/** @typedef {import("./code.js").Grouping} Grouping */

/** Returns, for each run, the step in which its heap was largest. */
const peakSteps = memo((/** @type {number} */ metric) => {
  const { starts, samples } = rowsOf(metric);
  /** @type {Map<number, number>} */
  const stepOfRun = new Map();
  for (let step = 0; step < data.timeline.steps; step++) {
    for (let row = starts[step]; row < starts[step + 1]; row++) stepOfRun.set(SAMPLES.run[samples[row]], step);
  }
  return stepOfRun;
});

/**
 * Adds the bytes that a run had live when its heap was largest within a range. Only the ends of steps are known, so the
 * moment is one of those. Returns the step that ends then.
 * @param {Float64Array} values
 * @param {number} run
 * @param {Steps} steps
 */
function addLiveBytesAtHighest(values, run, [first, last]) {
  const { starts, samples, amounts } = liveRows();
  let liveBytes = 0;
  let highest = 0;
  let stepsUntilHighest = 0;
  for (let step = 0; step < last; step++) {
    for (let row = starts[step]; row < starts[step + 1]; row++) {
      if (SAMPLES.run[samples[row]] === run) liveBytes += amounts[row];
    }
    if (step < first || liveBytes > highest) {
      highest = liveBytes;
      stepsUntilHighest = step + 1;
    }
  }
  for (let row = 0; row < starts[stepsUntilHighest]; row++) {
    if (SAMPLES.run[samples[row]] === run) values[samples[row]] += amounts[row];
  }
  return Math.max(stepsUntilHighest - 1, first);
}

/**
 * Returns the run with the greatest sum of values, or -1. Of equal runs, the first counts.
 * @param {Float64Array} values
 */
function highestRun(values) {
  /** @type {Tally<number>} */
  const byRun = new Tally();
  for (let sample = 0; sample < values.length; sample++) byRun.add(SAMPLES.run[sample], Math.max(values[sample], 0));
  const ranked = [...byRun].sort(([oneRun, oneSum], [otherRun, otherSum]) => otherSum - oneSum || oneRun - otherRun);
  return ranked.length ? ranked[0][0] : -1;
}

/**
 * Unpacks a metric's timeline now, so that the first drag does not have to wait for it.
 * @param {number} metric
 */
export function prepareRanges(metric) {
  timedValues(metric);
  scratch(`values ${metric}`);
}

/** A new selection takes over the memory of the last one, which must not be used again. */
export class Selection {
  /**
   * @param {Steps | undefined} steps the selected time, or `undefined` for all of it
   * @param {number[]} tracks the selected threads; if there are none, all are selected
   */
  constructor(steps, tracks) {
    this.steps = steps;
    this.tracks = tracks;
    this.isPartial = Boolean(steps || tracks.length);
    this.isChosen = new Uint8Array(data.threads.length);
    for (const track of tracks) this.isChosen[track] = 1;
  }

  /**
   * Whether a metric has the times and the threads that the selection goes by.
   * @param {number} metric
   */
  suits(metric) {
    const { has_times, has_threads } = data.metrics[metric];
    return (has_times || !this.steps) && (has_threads || !this.tracks.length);
  }

  /**
   * Returns each sample's value within the selected time. The caller may change the result.
   * @param {number} metric
   */
  valuesInTime(metric) {
    const values = scratch(`values ${metric}`).subarray(1);
    if (this.steps) fillWithValuesWithin(values, metric, ...this.steps);
    else values.set(valuesOf(metric));
    return values;
  }

  /**
   * Sets the values of the samples of other threads to 0.
   * @param {Float64Array} values
   */
  dropOtherTracks(values) {
    if (!this.tracks.length) return;
    const { isChosen } = this;
    const { track } = SAMPLES;
    for (let sample = 0; sample < values.length; sample++) {
      if (track[sample] < 0 || !isChosen[track[sample]]) values[sample] = 0;
    }
  }

  /** Returns the highest peak of any run within the selection: its run, its step, and each sample's bytes then. */
  peak = memo((/** @type {number} */ metric) => {
    const values = this.valuesInTime(metric);
    const stepOfRun = new Map(peakSteps(metric));
    for (const [run, step] of stepOfRun) {
      if (this.steps && (step < this.steps[0] || step >= this.steps[1])) {
        stepOfRun.set(run, addLiveBytesAtHighest(values, run, this.steps));
      }
    }
    this.dropOtherTracks(values);
    const run = highestRun(values);
    const valuesOfRun = values.map((value, sample) => (SAMPLES.run[sample] === run ? Math.max(value, 0) : 0));
    return { run, step: stepOfRun.get(run), values: valuesOfRun };
  });

  /** Returns each sample's selected value. */
  values = memo((/** @type {number} */ metric) => {
    if (data.metrics[metric].is_peak) return this.peak(metric).values;
    if (!this.isPartial) return valuesOf(metric);
    const values = this.valuesInTime(metric);
    this.dropOtherTracks(values);
    return values;
  });

  /** Returns the cost that has no stack, for each reason in `UNPLACED`. */
  unplaced = memo((/** @type {number} */ metric) => {
    const values = this.values(metric);
    const sums = UNPLACED.map(() => 0);
    // The samples without a stack come first.
    for (let sample = 0; SAMPLES.node[sample] < 0; sample++) sums[SAMPLES.node[sample] + UNPLACED.length] += values[sample];
    return sums;
  });

  /** Returns the amount that shares are of. Wall time must add up to the time that passed, so it counts what has no stack. */
  whole = memo((/** @type {number} */ metric) => {
    const total = sum(this.values(metric));
    return data.metrics[metric].is_wall_time ? total : total - sum(this.unplaced(metric));
  });

  /** Returns the costs on the nodes where they arose. */
  costs = memo((/** @type {number} */ metric) => new Costs(`costs ${metric}`, this.values(metric)));

  /** Returns the costs on the nodes that they are attributed to in a scope. */
  attributedCosts = memo((/** @type {number} */ metric, /** @type {boolean} */ isOwn) => new Costs(`costs ${metric}`, this.values(metric), isOwn));

  /** Returns each group's self cost in a scope. */
  selfCosts = memo((/** @type {number} */ metric, /** @type {boolean} */ isOwn, /** @type {Grouping} */ grouping) =>
    sumSelfCosts(this.values(metric), isOwn, grouping),
  );
}
