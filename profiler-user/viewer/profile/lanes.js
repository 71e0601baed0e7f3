// A lane for each thread that shows its states over time, and the critical path through the lanes.
//
// A lane is drawn in bins. A bin is one column of pixels, and sums some whole steps of the timeline.

import { element, shape } from "../parts/dom.js";
import { Tally, greatest, latest, memo } from "../parts/sums.js";
import { data, metricWithRole } from "./data.js";
import { SAMPLES, THREAD_STATES, TRACKS, byTrack, rowsOf } from "./samples.js";

const LANE_PIXELS = 16;
/** Lanes of thread states are higher if there are at most `MAX_HIGH_LANES`. */
const HIGH_LANE_PIXELS = 26;
const MAX_HIGH_LANES = 5;
/** The space between the bars of two lanes. */
const GAP_PIXELS = 3;
const MAX_LANES = 200;
const MAX_BINS = 1200;
/** The red, green, blue and opacity of each thread state. The colours suit both themes. */
export const STATE_COLOURS = [
  [240, 110, 40, 255],
  [160, 110, 220, 255],
  [135, 150, 170, 80],
  [30, 165, 150, 255],
];
/** The thread states from the bottom of a lane up: user code, the kernel, the run queue, and blocked. */
const STACKING_ORDER = [0, 1, 3, 2];

/** @typedef {import("./selection.js").Steps} Steps */

/**
 * Divides a range into bins of equally many steps, since bins of unequal length would draw stripes.
 * @param {Steps} steps
 */
export function binsOf([first, last]) {
  const stepsInBin = Math.ceil((last - first) / MAX_BINS) || 1;
  return { stepsInBin, bins: Math.ceil((last - first) / stepsInBin) };
}

/** @param {number} metric the metric of the lanes */
export function lanePixels(metric) {
  const isHigh = data.metrics[metric].is_wall_time && laneOrder(metric).tracks.length <= MAX_HIGH_LANES;
  return isHigh ? HIGH_LANE_PIXELS : LANE_PIXELS;
}

/**
 * Returns how much each track deserves a lane. With wall time, the threads that ran or delayed the end deserve it most.
 * @param {number} metric
 */
function trackWeights(metric) {
  const wallTimeMetrics = [metricWithRole("critical path"), metricWithRole("user time"), metricWithRole("kernel time")];
  const metrics = data.metrics[metric].is_wall_time ? wallTimeMetrics.filter((index) => index >= 0) : [metric];
  const totals = metrics.map((index) => byTrack(index));
  return TRACKS.map((_, track) => totals.reduce((weight, ofMetric) => weight + ofMetric[track], 0));
}

/** Returns the tracks that get lanes, with those of one process together, and the number of tracks that get none. */
export const laneOrder = memo((/** @type {number} */ metric) => {
  const weights = trackWeights(metric);
  const totals = byTrack(metric);
  const all = [...TRACKS.keys()].filter((track) => totals[track]).sort((one, other) => weights[other] - weights[one]);
  const tracks = all.slice(0, MAX_LANES);
  /** @type {Tally<number>} */
  const processes = new Tally();
  // A tally ignores a weight of 0, and every process needs a rank.
  for (const track of tracks) processes.add(TRACKS[track].pid, weights[track] + 1);
  const rankOfProcess = new Map(processes.ranked().map(([pid], rank) => [pid, rank]));
  const rank = (/** @type {number} */ track) => rankOfProcess.get(TRACKS[track].pid) ?? 0;
  tracks.sort((one, other) => rank(one) - rank(other));
  return { tracks, leftOut: all.length - tracks.length };
});

/**
 * Returns the sums of a metric in one array, by lane, then by bin, and then by thread state.
 * @param {number} metric
 * @param {number[]} tracks
 * @param {Steps} steps
 */
function sumIntoBins(metric, tracks, [first, last]) {
  const { starts, samples, amounts } = rowsOf(metric);
  const { bins, stepsInBin } = binsOf([first, last]);
  const laneLength = bins * THREAD_STATES.length;
  const laneOfTrack = new Int32Array(TRACKS.length).fill(-1);
  for (const [lane, track] of tracks.entries()) laneOfTrack[track] = lane;
  const indexInFirstBin = SAMPLES.track.map((track, sample) => {
    if (track < 0 || laneOfTrack[track] < 0) return -1;
    return laneOfTrack[track] * laneLength + (data.states[SAMPLES.state[sample]]?.thread_state ?? 0);
  });
  const sums = new Float64Array(tracks.length * laneLength);
  for (let step = first; step < last; step++) {
    const binOffset = Math.floor((step - first) / stepsInBin) * THREAD_STATES.length;
    for (let row = starts[step]; row < starts[step + 1]; row++) {
      const index = indexInFirstBin[samples[row]];
      if (index >= 0) sums[index + binOffset] += amounts[row];
    }
  }
  return sums;
}

/**
 * @param {Float64Array} sums one lane's sums, by bin and then by thread state
 * @param {number} fullBin the sum that fills a bin to the top
 * @param {number} height
 */
function laneCanvas(sums, fullBin, height) {
  const image = new ImageData(sums.length / THREAD_STATES.length, height);
  // Seen as 32-bit numbers, a pixel is written in one step.
  const pixels = new Uint32Array(image.data.buffer);
  const colours = new Uint32Array(new Uint8Array(STATE_COLOURS.flat()).buffer);
  for (let bin = 0; bin < image.width; bin++) {
    const at = bin * THREAD_STATES.length;
    const scale = height / Math.max(fullBin, sums[at] + sums[at + 1] + sums[at + 2] + sums[at + 3]);
    let level = 0;
    let row = 0;
    for (const state of STACKING_ORDER) {
      level += sums[at + state] * scale;
      // A bin that has anything gets at least one pixel.
      const top = Math.min(height, Math.max(Math.round(level), sums[at + state] ? 1 : 0));
      for (; row < top; row++) pixels[(height - 1 - row) * image.width + bin] = colours[state];
    }
  }
  const canvas = Object.assign(element("canvas"), { width: image.width, height });
  canvas.getContext("2d")?.putImageData(image, 0, 0);
  return canvas;
}

/**
 * Returns, for each run, the lane that has most of a metric in some steps.
 * @param {number} metric
 * @param {Map<number, number>} laneOfTrack
 * @param {Steps} steps
 */
function busiestLanes(metric, laneOfTrack, [first, last]) {
  const { starts, samples, amounts } = rowsOf(metric);
  /** The key packs a run and a track into one number. @type {Tally<number>} */
  const byRunAndTrack = new Tally();
  for (let row = starts[first]; row < starts[last]; row++) {
    const sample = samples[row];
    if (SAMPLES.track[sample] >= 0) byRunAndTrack.add(SAMPLES.run[sample] * TRACKS.length + SAMPLES.track[sample], amounts[row]);
  }
  /** @type {Map<number, number>} */
  const laneOfRun = new Map();
  for (const [key] of byRunAndTrack.ranked()) {
    const run = Math.floor(key / TRACKS.length);
    const lane = laneOfTrack.get(key % TRACKS.length);
    if (lane !== undefined && !laneOfRun.has(run)) laneOfRun.set(run, lane);
  }
  return laneOfRun;
}

/**
 * Draws a line for each run, which passes through the lane that has most of the critical path in each bin.
 * @param {number} metric
 * @param {number[]} tracks
 * @param {Steps} steps
 */
function criticalPathShape(metric, tracks, [first, last]) {
  const { bins, stepsInBin } = binsOf([first, last]);
  const laneOfTrack = new Map(tracks.map((track, lane) => [track, lane]));
  /** @type {Map<number, { commands: string, lastBin: number }>} */
  const pathOfRun = new Map();
  for (let bin = 0; bin < bins; bin++) {
    const start = first + bin * stepsInBin;
    for (const [run, lane] of busiestLanes(metric, laneOfTrack, [start, Math.min(start + stepsInBin, last)])) {
      const path = pathOfRun.get(run);
      const command = path?.lastBin === bin - 1 ? "L" : "M";
      pathOfRun.set(run, { commands: `${path?.commands ?? ""}${command}${bin} ${lane + 0.5}h1`, lastBin: bin });
    }
  }
  const d = [...pathOfRun.values()].map(({ commands }) => commands).join("");
  const attributes = { viewBox: `0 0 ${bins} ${tracks.length}`, preserveAspectRatio: "none", role: "img", "aria-label": "Critical path" };
  return shape("svg", attributes, shape("path", { class: "halo", d }), shape("path", { class: "critical", d }));
}

/** Draws all the lanes of a metric for the steps from `first` up to `last`. */
export const drawnLanes = latest((/** @type {number} */ metric, /** @type {number} */ first, /** @type {number} */ last) => {
  const { is_wall_time } = data.metrics[metric];
  const { tracks } = laneOrder(metric);
  const { bins, stepsInBin } = binsOf([first, last]);
  const sums = sumIntoBins(metric, tracks, [first, last]);
  const laneLength = bins * THREAD_STATES.length;
  const fullBin = is_wall_time ? stepsInBin * data.timeline.step : greatest(sums) || 1;
  const height = lanePixels(metric) - GAP_PIXELS;
  const canvases = tracks.map((_, lane) => laneCanvas(sums.subarray(lane * laneLength, (lane + 1) * laneLength), fullBin, height));
  const drawn = element("div", bins < MAX_BINS / 2 ? "coarse" : "", ...canvases);
  // The last bin can reach past the range.
  drawn.style.width = `${(100 * bins * stepsInBin) / (last - first)}%`;
  const criticalPath = metricWithRole("critical path");
  const hasPath = is_wall_time && criticalPath >= 0 && tracks.length > 0;
  if (hasPath) drawn.append(criticalPathShape(criticalPath, tracks, [first, last]));
  return { drawn, canvases, hasPath };
});
