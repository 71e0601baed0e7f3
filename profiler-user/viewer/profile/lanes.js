// A lane for each thread, with what it did over time, and the critical path through them.

import { element, shape } from "../parts/dom.js";
import { Tally, greatest, latest, memo } from "../parts/sums.js";
import { data, metricNamed } from "./data.js";
import { BLOCKED, SAMPLES, STATES, TRACKS, byTrack, rowsOf } from "./samples.js";

/** A lane is higher than its bar by this. */
const GAP_PIXELS = 3;
const MOST_LANES = 200;
const MOST_BINS = 1200;
/** By state, as red, green, blue and opacity. They suit both themes. */
export const STATE_COLOURS = [[240, 110, 40, 255], [160, 110, 220, 255], [135, 150, 170, 80], [30, 165, 150, 255]];
/** From the bottom of a lane. */
const STACKING = [0, 1, 3, BLOCKED];

/** @typedef {import("./selection.js").Steps} Steps */

/** Bins of unequal length would draw stripes. */
export function binsOf(/** @type {Steps} */ [first, last]) {
  const stepsInBin = Math.ceil((last - first) / MOST_BINS) || 1;
  return { stepsInBin, bins: Math.ceil((last - first) / stepsInBin) };
}

/**
 * A few lanes of states have room to be higher.
 * @param {number} metric of the lanes
 */
export const lanePixels = (metric) => (data.metrics[metric].is_wall_time && laneOrder(metric).tracks.length <= 5 ? 26 : 16);

/** @param {number} metric of the lanes */
const criticalMetric = (metric) => (data.metrics[metric].is_wall_time ? metricNamed("critical_ns") : -1);

/** The tracks that have a metric, by process. Those that ran, or held up the end, come first. */
export const laneOrder = memo((/** @type {number} */ metric) => {
  const telling = data.metrics[metric].is_wall_time ? ["critical_ns", "user_ns", "kernel_ns"].map(metricNamed) : [metric];
  const sums = telling.filter((index) => index >= 0).map(byTrack);
  const weights = TRACKS.map((_, track) => sums.reduce((weight, byTrack) => weight + byTrack[track], 0));
  const all = [...TRACKS.keys()].filter((track) => byTrack(metric)[track]).sort((one, other) => weights[other] - weights[one]);
  const [tracks, processes] = [all.slice(0, MOST_LANES), /** @type {Tally<number>} */ (new Tally())];
  for (const track of tracks) processes.add(TRACKS[track].pid, weights[track] + 1);
  const places = new Map(processes.ranked().map(([pid], place) => [pid, place]));
  const place = (/** @type {number} */ track) => places.get(TRACKS[track].pid) ?? 0;
  return { tracks: tracks.sort((one, other) => place(one) - place(other)), leftOut: all.length - tracks.length };
});

/**
 * By lane, bin and state.
 * @param {number} metric
 * @param {number[]} tracks
 * @param {Steps} steps
 */
function binned(metric, tracks, [first, last]) {
  const [{ starts, samples, amounts }, { bins, stepsInBin }] = [rowsOf(metric), binsOf([first, last])];
  const [sums, laneOf] = [new Float64Array(tracks.length * bins * STATES.length), new Int32Array(TRACKS.length).fill(-1)];
  tracks.forEach((track, lane) => (laneOf[track] = lane));
  const cells = SAMPLES.track.map((track, sample) => {
    const state = data.activities[SAMPLES.activity[sample]]?.state ?? 0;
    return track < 0 || laneOf[track] < 0 ? -1 : laneOf[track] * bins * STATES.length + state;
  });
  for (let step = first; step < last; step++) {
    const offset = Math.floor((step - first) / stepsInBin) * STATES.length;
    for (let row = starts[step]; row < starts[step + 1]; row++) if (cells[samples[row]] >= 0) sums[cells[samples[row]] + offset] += amounts[row];
  }
  return sums;
}

/**
 * @param {Float64Array} sums by bin and state
 * @param {number} full what fills a bin
 * @param {number} height
 */
function laneCanvas(sums, full, height) {
  const image = new ImageData(sums.length / STATES.length, height);
  const [pixels, colours] = [new Uint32Array(image.data.buffer), new Uint32Array(new Uint8Array(STATE_COLOURS.flat()).buffer)];
  for (let bin = 0, at = 0; bin < image.width; bin++, at += STATES.length) {
    const scale = height / Math.max(full, sums[at] + sums[at + 1] + sums[at + 2] + sums[at + 3]);
    let [level, row] = [0, 0];
    for (const state of STACKING) {
      level += sums[at + state] * scale;
      // The least that a thread did still shows.
      const top = Math.min(height, Math.max(Math.round(level), sums[at + state] ? 1 : 0));
      for (; row < top; row++) pixels[(height - 1 - row) * image.width + bin] = colours[state];
    }
  }
  const canvas = Object.assign(element("canvas"), { width: image.width, height });
  canvas.getContext("2d")?.putImageData(image, 0, 0);
  return canvas;
}

/**
 * For each run, a line through the lane that has most of the path in each bin.
 * @param {number} metric
 * @param {number[]} tracks
 * @param {Steps} steps
 */
function criticalPath(metric, tracks, [first, last]) {
  const [{ starts, samples, amounts }, { bins, stepsInBin }] = [rowsOf(metric), binsOf([first, last])];
  const [laneOf, lastBins] = [new Map(tracks.map((track, lane) => [track, lane])), new Map()];
  /** @type {Map<number, string>} */
  const paths = new Map();
  for (let bin = 0; bin < bins; bin++) {
    const [start, byRunAndTrack] = [first + bin * stepsInBin, /** @type {Tally<number>} */ (new Tally())];
    for (let row = starts[start]; row < starts[Math.min(start + stepsInBin, last)]; row++) {
      if (SAMPLES.track[samples[row]] >= 0) byRunAndTrack.add(SAMPLES.run[samples[row]] * TRACKS.length + SAMPLES.track[samples[row]], amounts[row]);
    }
    for (const [key] of byRunAndTrack.ranked()) {
      const [run, lane] = [Math.floor(key / TRACKS.length), laneOf.get(key % TRACKS.length)];
      if (lane === undefined || lastBins.get(run) === bin) continue;
      paths.set(run, `${paths.get(run) ?? ""}${lastBins.get(run) === bin - 1 ? "L" : "M"}${bin} ${lane + 0.5}h1`);
      lastBins.set(run, bin);
    }
  }
  const d = [...paths.values()].join("");
  const attributes = { viewBox: `0 0 ${bins} ${tracks.length}`, preserveAspectRatio: "none", role: "img", "aria-label": "Critical path" };
  return shape("svg", attributes, shape("path", { class: "halo", d }), shape("path", { class: "critical", d }));
}

export const drawnLanes = latest((/** @type {number} */ metric, /** @type {number} */ first, /** @type {number} */ last) => {
  const [{ tracks }, { bins, stepsInBin }] = [laneOrder(metric), binsOf([first, last])];
  const [sums, length] = [binned(metric, tracks, [first, last]), bins * STATES.length];
  const full = data.metrics[metric].is_wall_time ? stepsInBin * data.timeline.step : greatest(sums) || 1;
  const canvases = tracks.map((_, lane) => laneCanvas(sums.subarray(lane * length, (lane + 1) * length), full, lanePixels(metric) - GAP_PIXELS));
  const path = criticalMetric(metric) >= 0 && tracks.length ? [criticalPath(criticalMetric(metric), tracks, [first, last])] : [];
  const drawn = element("div", bins < MOST_BINS / 2 ? "coarse" : "", ...canvases, ...path);
  drawn.style.width = `${(100 * bins * stepsInBin) / (last - first)}%`;
  return { drawn, canvases, hasPath: path.length > 0 };
});
