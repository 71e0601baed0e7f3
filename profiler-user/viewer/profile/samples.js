// The samples: their threads, their values, and when those were counted.

import { invert, memo } from "../parts/sums.js";
import { LINES, attributedNodes, lineOfNode } from "./code.js";
import { data, metricWithRole, unpack, unpackIndices } from "./data.js";

/** The reasons that a sample can have for having no stack. Such a sample's node is its index here, less their number. */
export const UNPLACED = data.vocabulary.unplaced;
/** The words for each `thread_state`. */
export const THREAD_STATES = data.vocabulary.thread_states;

/** A thread under all the names that it has had. @typedef {{ names: string[], process: string, pid: number, tid: number }} Track */

function joinRenamedThreads() {
  /** @type {Track[]} */
  const tracks = [];
  /** @type {Map<string, number>} */
  const trackOfIds = new Map();
  const trackOfThread = [];
  for (const { name, process, pid, tid } of data.threads) {
    const ids = `${pid} ${tid}`;
    const index = trackOfIds.get(ids) ?? tracks.length;
    trackOfIds.set(ids, index);
    tracks[index] ??= { names: [], process, pid, tid };
    tracks[index].process = process;
    if (!tracks[index].names.includes(name)) tracks[index].names.push(name);
    trackOfThread.push(index);
  }
  return { tracks, trackOfThread };
}

const JOINED_THREADS = joinRenamedThreads();
export const TRACKS = JOINED_THREADS.tracks;

/** @param {number} track */
export const trackName = (track) => `${TRACKS[track].names.join(", ")} ${TRACKS[track].tid}`;

/** The facts of each sample, in the order of their nodes. A missing node, track or state is negative. */
export const SAMPLES = {
  node: unpackIndices(data.samples.place, UNPLACED.length),
  track: unpackIndices(data.samples.thread, 1).map((thread) => JOINED_THREADS.trackOfThread[thread] ?? -1),
  run: unpackIndices(data.samples.run),
  /** An index into `data.states`. */
  state: unpackIndices(data.samples.state, 1),
};

/** Returns each sample's value in a metric, over all the time. */
export const valuesOf = memo((/** @type {number} */ metric) => unpack(data.values[metric]));

/**
 * The amounts that samples have in steps of time. The rows of step `s` are those from `starts[s]` to `starts[s + 1]`.
 * @typedef {ReturnType<typeof unpackRows>} Rows
 */

/** @param {PackedRows} packed */
function unpackRows(packed) {
  const counts = unpack(packed.counts);
  const samples = unpackIndices(packed.samples);
  const starts = new Int32Array(data.timeline.steps + 1);
  for (let step = 0; step < data.timeline.steps; step++) {
    starts[step + 1] = starts[step] + (counts[step] ?? 0);
    // Within a step, each sample is stored as its distance from the previous one.
    for (let row = starts[step] + 1; row < starts[step + 1]; row++) samples[row] += samples[row - 1];
  }
  return { starts, samples, amounts: unpack(packed.amounts) };
}

export const rowsOf = memo((/** @type {number} */ metric) => unpackRows(data.timeline.rows[metric]));

/** Returns the changes in live bytes. A rise by n is stored as 2n, and a fall as 2n + 1. */
export const liveRows = memo(() => {
  const rows = unpackRows(data.timeline.live);
  const amounts = rows.amounts.map((stored) => (stored % 2 ? (1 - stored) / 2 : stored / 2));
  return { ...rows, amounts };
});

/**
 * Adds the rows from `first` up to `end` to their samples' values, or subtracts them if `sign` is -1.
 * @param {Float64Array} values
 * @param {Rows} rows
 * @param {number} first
 * @param {number} end
 * @param {number} sign
 */
function addRows(values, { samples, amounts }, first, end, sign = 1) {
  for (let row = first; row < end; row++) values[samples[row]] += sign * amounts[row];
}

/** Returns the part of each sample's value whose time is known. */
export const timedValues = memo((/** @type {number} */ metric) => {
  const rows = rowsOf(metric);
  const values = new Float64Array(SAMPLES.node.length);
  addRows(values, rows, 0, rows.samples.length);
  return values;
});

/**
 * Overwrites `values` with each sample's value in the steps from `firstStep` up to `endStep`.
 * @param {Float64Array} values
 * @param {number} metric
 * @param {number} firstStep
 * @param {number} endStep
 */
export function fillWithValuesWithin(values, metric, firstStep, endStep) {
  const rows = rowsOf(metric);
  const first = rows.starts[firstStep];
  const end = rows.starts[endStep];
  const rowCount = rows.samples.length;
  if (end - first <= rowCount / 2) {
    values.fill(0);
    addRows(values, rows, first, end);
  } else {
    // For most of the time, it is quicker to subtract the rows outside.
    values.set(timedValues(metric));
    addRows(values, rows, 0, first, -1);
    addRows(values, rows, end, rowCount, -1);
  }
}

/** `fill(0)` faults the pages in now, so that the first drag does not. @type {(purpose: string) => ArrayBuffer} */
const buffers = memo(() => new Float64Array(SAMPLES.node.length + 1).fill(0).buffer);

/**
 * Returns room for a number for each sample, and one more. Fresh memory is slow, so each call with the same purpose
 * returns the same memory.
 * @param {string} purpose
 */
export const scratch = (purpose) => new Float64Array(buffers(purpose));

/**
 * Returns the metric that the threads' lanes show while `metric` is ranked.
 * @param {number} metric
 */
export function laneMetric(metric) {
  const { is_wall_time, is_heap } = data.metrics[metric];
  if (!is_wall_time && !is_heap) return metric;
  const overall = metricWithRole(is_wall_time ? "wall time" : "allocations");
  return overall < 0 ? metric : overall;
}

/** Returns each track's total in a metric. */
export const byTrack = memo((/** @type {number} */ metric) => {
  const sums = new Float64Array(TRACKS.length);
  if (!data.metrics[metric].has_threads) return sums;
  const values = valuesOf(metric);
  const { track } = SAMPLES;
  for (let sample = 0; sample < values.length; sample++) {
    if (track[sample] >= 0) sums[track[sample]] += values[sample];
  }
  return sums;
});

/** Returns, for each sample, the group among `LINES` that it is attributed to in a scope, or -1. */
export const attributedLines = memo((/** @type {boolean} */ isOwn) => {
  const attributed = attributedNodes(isOwn);
  return SAMPLES.node.map((node) => (node < 0 ? -1 : lineOfNode(attributed[node])));
});

const samplesByLine = memo((/** @type {boolean} */ isOwn) => invert(attributedLines(isOwn), LINES.count));

/**
 * Returns the samples that are attributed to a line in a scope.
 * @param {number} line a group among `LINES`
 * @param {boolean} isOwn
 */
export const samplesOfLine = (line, isOwn) => samplesByLine(isOwn)(line);
