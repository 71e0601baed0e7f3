// The samples: their threads, their values, and when those were counted.

import { invert, memo } from "../parts/sums.js";
import { LINES, lineOfNode, payers } from "./code.js";
import { data, metricNamed, unpack, unpackIndices } from "./data.js";

/** Why a sample has no node. Its node is the index here, less their number. */
export const REASONS = ["in the kernel", "at no known stack", "lost"];
/** In the order of an activity's `state`. */
export const STATES = ["in user code", "in the kernel", "blocked", "waiting for a CPU"];
export const BLOCKED = 2;

/** A thread stays one track when it changes its name. @type {{ names: string[], process: string, pid: number, tid: number }[]} */
export const TRACKS = [];
const TRACK_OF_THREAD = (() => {
  const trackOf = memo((/** @type {number} */ pid, /** @type {number} */ tid) => TRACKS.push({ names: [], process: "", pid, tid }) - 1);
  return data.threads.map(({ name, process, pid, tid }) => {
    const track = TRACKS[trackOf(pid, tid)];
    Object.assign(track, { process, names: [...new Set([...track.names, name])] });
    return trackOf(pid, tid);
  });
})();

/** @param {number} track */
export const trackName = (track) => `${TRACKS[track].names.join(", ")} ${TRACKS[track].tid}`;

/** In the order of their nodes. What a sample lacks is negative. */
export const SAMPLES = {
  node: unpackIndices(data.samples.place, REASONS.length),
  track: unpackIndices(data.samples.thread, 1).map((thread) => TRACK_OF_THREAD[thread] ?? -1),
  run: unpackIndices(data.samples.run),
  activity: unpackIndices(data.samples.activity, 1),
};

/** By sample, over all the time. */
export const valuesOf = memo((/** @type {number} */ metric) => unpack(data.values[metric]));

/** The rows of step `s` are those from `starts[s]` to `starts[s + 1]`. @typedef {ReturnType<typeof unpackRows>} Rows */

/** @param {PackedRows} packed */
function unpackRows(packed) {
  const [counts, samples] = [unpack(packed.counts), unpackIndices(packed.samples)];
  const starts = new Int32Array(data.timeline.steps + 1);
  for (let step = 0; step < data.timeline.steps; step++) {
    starts[step + 1] = starts[step] + (counts[step] ?? 0);
    for (let row = starts[step] + 1; row < starts[step + 1]; row++) samples[row] += samples[row - 1];
  }
  return { starts, samples, amounts: unpack(packed.amounts) };
}

export const rowsOf = memo((/** @type {number} */ metric) => unpackRows(data.timeline.rows[metric]));

/**
 * @param {Float64Array} values by sample
 * @param {Rows} rows
 * @param {number} first row
 * @param {number} end
 * @param {number} sign
 */
function addRows(values, { samples, amounts }, first, end, sign = 1) {
  for (let row = first; row < end; row++) values[samples[row]] += sign * amounts[row];
  return values;
}

/** By sample, all that has a time. */
export const timedValues = memo((/** @type {number} */ metric) =>
  addRows(new Float64Array(SAMPLES.node.length), rowsOf(metric), 0, rowsOf(metric).samples.length),
);

/**
 * @param {Float64Array} values by sample, which are overwritten
 * @param {number} metric
 * @param {number} firstStep
 * @param {number} endStep
 */
export function valuesWithin(values, metric, firstStep, endStep) {
  const rows = rowsOf(metric);
  const [first, end, all] = [rows.starts[firstStep], rows.starts[endStep], rows.samples.length];
  if (end - first <= all / 2) return addRows(values.fill(0), rows, first, end);
  // It is quicker to take away what lies outside.
  values.set(timedValues(metric));
  return addRows(addRows(values, rows, 0, first, -1), rows, end, all, -1);
}

/** Filling one makes the system hand over its pages. @type {(use: string) => ArrayBuffer} */
const buffers = memo(() => new Float64Array(SAMPLES.node.length + 1).fill(0).buffer);

/**
 * Room for a number for each sample, and one more. Fresh memory is slow, so it is that of the last call for this use.
 * @param {string} use
 */
export const scratch = (use) => new Float64Array(buffers(use));

/** Changes in live bytes. */
export const liveRows = memo(() => {
  const rows = unpackRows(data.timeline.live);
  return { ...rows, amounts: rows.amounts.map((spelled) => (spelled % 2 ? (1 - spelled) / 2 : spelled / 2)) };
});

/** The metric that tells what the threads did while this one was measured. */
export function laneMetric(/** @type {number} */ metric) {
  const { is_wall_time, is_heap } = data.metrics[metric];
  const whole = metricNamed(is_wall_time ? "wall_ns" : is_heap ? "allocations" : "");
  return whole < 0 ? metric : whole;
}

/** How much of a metric each track has. */
export const byTrack = memo((/** @type {number} */ metric) => {
  const [sums, values, { track }] = [new Float64Array(TRACKS.length), valuesOf(metric), SAMPLES];
  for (let sample = 0; data.metrics[metric].has_threads && sample < values.length; sample++) {
    if (track[sample] >= 0) sums[track[sample]] += values[sample];
  }
  return sums;
});

/** By sample, the group among `LINES` that pays for it, or -1. */
export const payingLines = memo((/** @type {boolean} */ isOwn) => {
  const payer = payers(isOwn);
  return SAMPLES.node.map((node) => (node < 0 ? -1 : lineOfNode(payer[node])));
});

/** Gives the samples that a line pays for. */
export const paidBy = memo((/** @type {boolean} */ isOwn) => invert(payingLines(isOwn), LINES.count));
