// The chart of a heap's live bytes over time, and the table of the sizes of its blocks.
//
// The chart is a stack of bands: one for each of the largest lines, and one on top for all the rest.

import { byId, element, refill, shape } from "../parts/dom.js";
import { greatest, latest, sum } from "../parts/sums.js";
import { sorted } from "../parts/table.js";
import { amount, percent } from "../parts/words.js";
import { linkTo } from "./choice.js";
import { LINES, briefName, hasLine, placeName } from "./code.js";
import { data } from "./data.js";
import { binsOf } from "./lanes.js";
import { SAMPLES, attributedLines, liveRows, valuesOf } from "./samples.js";

const MAX_BANDS = 5;
/** The chart is this much higher than its highest point. */
const HEADROOM = 1.08;
/** The index of the metric of the bytes at the peak, or -1. */
export const PEAK_METRIC = data.metrics.findIndex(({ is_peak }) => is_peak);

/** @typedef {import("./view.js").View} View */
/** @typedef {import("./selection.js").Steps} Steps */

/**
 * Adds one step's changes in live bytes to the sums of their samples' keys. A negative key does not count.
 * @param {Float64Array} sums
 * @param {Int32Array} keyOfSample
 * @param {number} step
 */
function addLiveChanges(sums, keyOfSample, step) {
  const { starts, samples, amounts } = liveRows();
  for (let row = starts[step]; row < starts[step + 1]; row++) {
    const key = keyOfSample[samples[row]];
    if (key >= 0) sums[key] += amounts[row];
  }
}

/**
 * Returns the lines that have the most live bytes at some moment of a range, largest first.
 * @param {Int32Array} lineOfSample
 * @param {Steps} steps
 */
function largestLines(lineOfSample, [first, last]) {
  const { starts, samples } = liveRows();
  const live = new Float64Array(LINES.count + 1);
  const highest = new Float64Array(LINES.count + 1);
  for (let step = 0; step < last; step++) {
    addLiveChanges(live, lineOfSample, step);
    if (step === first) highest.set(live);
    if (step <= first) continue;
    // Only the lines that changed in this step can have a new maximum.
    for (let row = starts[step]; row < starts[step + 1]; row++) {
      const line = lineOfSample[samples[row]];
      if (line >= 0) highest[line] = Math.max(highest[line], live[line]);
    }
  }
  const lines = [...LINES.first.keys()].filter((line) => highest[line] > 0);
  return lines.sort((one, other) => highest[other] - highest[one]).slice(0, MAX_BANDS);
}

/** Returns the lines that get bands, and for each bin the bytes of each band at the moment when their sum is highest. */
const bandsOf = latest(
  (/** @type {number} */ run, /** @type {string} */ trackList, /** @type {boolean} */ isOwn, /** @type {number} */ first, /** @type {number} */ last) => {
    const tracks = new Set(trackList ? trackList.split(",").map(Number) : []);
    const lineOfSample = attributedLines(isOwn).map((line, sample) => {
      const isSelected = SAMPLES.run[sample] === run && (!tracks.size || tracks.has(SAMPLES.track[sample]));
      if (!isSelected) return -1;
      // One more group takes the bytes that are on no line.
      return line < 0 ? LINES.count : line;
    });
    const lines = largestLines(lineOfSample, [first, last]);
    const bandOfSample = lineOfSample.map((line) => {
      if (line < 0) return -1;
      return lines.includes(line) ? lines.indexOf(line) : lines.length;
    });

    const { bins, stepsInBin } = binsOf([first, last]);
    const live = new Float64Array(lines.length + 1);
    const byBin = Array.from({ length: bins }, () => new Float64Array(live.length));
    for (let step = 0; step < last; step++) {
      addLiveChanges(live, bandOfSample, step);
      const bin = byBin[Math.floor((step - first) / stepsInBin)];
      if (bin && sum(live) > sum(bin)) bin.set(live);
    }
    return { lines, byBin, stepsInBin };
  },
);

/** @param {number} line a group among `LINES` */
function bandName(line) {
  const frame = LINES.first[line];
  return hasLine(frame) ? placeName(frame) : briefName(frame);
}

/**
 * Returns a shape for each band. Its coordinates are steps and negated bytes, since SVG's y grows downward.
 * @param {ReturnType<typeof bandsOf>} bands
 * @param {number} firstStep
 */
function bandShapes({ lines, byBin, stepsInBin }, firstStep) {
  const tops = byBin.map(() => 0);
  const topEdge = () => tops.flatMap((bytes, bin) => [bin, bin + 1].map((side) => `${firstStep + side * stepsInBin} ${-bytes}`));
  const shapes = [];
  for (let band = 0; band <= lines.length; band++) {
    const isRest = band === lines.length;
    const lowerEdge = topEdge().reverse();
    const heights = byBin.map((bytes) => Math.max(0, bytes[band]));
    for (const [bin, height] of heights.entries()) tops[bin] += height;
    const hint = shape("title", {}, `${isRest ? "Other lines" : bandName(lines[band])}: up to ${amount(greatest(heights), "bytes")}`);
    const d = `M${[...topEdge(), ...lowerEdge].join("L")}Z`;
    shapes.push(shape("path", { class: `band band-${isRest ? "rest" : band}`, d }, hint));
  }
  return shapes;
}

/**
 * Returns the recorded outline as pairs of a step and the live bytes. The outline also has the heights within a step,
 * but it is of all the threads of one run. So there is none for any other selection.
 * @param {View} view
 */
function recordedOutline({ selection }) {
  if (!data.heap || data.heap.has_some_threads || selection.tracks.length) return [];
  const peakBytes = valuesOf(PEAK_METRIC);
  const runsWithHeaps = new Set(SAMPLES.run.filter((_, sample) => peakBytes[sample]));
  if (runsWithHeaps.size > 1) return [];
  return data.heap.live_bytes.map(([time, bytes]) => [time / data.timeline.step, bytes]);
}

/**
 * Draws the chart, and returns the words for its key.
 * @param {View} view
 * @param {Steps} steps the range on show
 */
export function drawLiveBytes(view, [first, last]) {
  const { selection, facts } = view;
  const peak = selection.peak(PEAK_METRIC);
  const peakBytes = sum(peak.values);
  const bands = bandsOf(peak.run, selection.tracks.join(), view.isOwn, first, facts.has_times ? last : first);
  const outline = recordedOutline(view);

  const shapes = facts.has_times ? bandShapes(bands, first) : [];
  if (outline.length) {
    const d = `M0 0${outline.map(([step, bytes]) => `L${step} ${-bytes}`).join("")}`;
    shapes.push(shape("path", { class: "outline", d }));
  }
  if (peak.step !== undefined) shapes.push(shape("path", { class: "peak", d: `M${peak.step + 0.5} ${-peakBytes}h0` }));

  const outlineInRange = outline.filter(([step]) => step >= first && step <= last).map(([, bytes]) => bytes);
  const top = HEADROOM * Math.max(1, peakBytes, greatest(outlineInRange), greatest(bands.byBin.map(sum)));
  // A view box has too little precision for bytes, so the shapes are scaled into one of 100 by 100.
  const scaled = shape("g", { transform: `scale(${100 / (last - first)} ${100 / top}) translate(${-first} ${top})` }, ...shapes);
  const chart = shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": "Live bytes" }, scaled);
  byId("live").replaceChildren(shapes.length ? chart : element("p", "empty", "This profile has live bytes only for all threads together."));

  const links = bands.lines.map((line, band) => {
    const link = linkTo(view, line, element("bdi", "", bandName(line)));
    link.className = `band-${band}`;
    return link;
  });
  // The first band is at the bottom of the chart.
  refill(byId("bands"), links.reverse());
  return `${view.amount(peakBytes, PEAK_METRIC)} live at the peak`;
}

/**
 * Names the sizes that one bucket of the histogram counts.
 * @param {number} power
 */
function sizeRange(power) {
  const size = (/** @type {number} */ exponent) => amount(2 ** exponent, "bytes").replace(/\.0+/, "");
  return power ? `over ${size(power - 1)}, up to ${size(power)}` : "up to 1 B";
}

/**
 * Returns the histogram of block sizes as a table, whose rows are powers of two.
 * @param {View} view
 * @returns {import("../parts/table.js").Content<number>}
 */
export function sizeTable(view) {
  const sizes = data.heap?.sizes ?? [];
  const total = sum(sizes);
  const maximum = greatest(sizes);
  const count = (/** @type {number} */ power) => sizes[power];
  const countText = (/** @type {number} */ power) => (view.facts.is_estimate && sizes[power] ? "~" : "") + amount(sizes[power]);
  /** @type {import("../parts/table.js").Column<number>[]} */
  const columns = [
    { key: "size", title: "Size", width: 250, rises: true, value: (power) => power, text: sizeRange },
    { key: "blocks", title: "Allocations", width: 120, value: count, text: countText },
    { key: "share", title: "Share", value: count, text: (power) => percent(sizes[power], total), heat: (power) => sizes[power] / maximum },
  ];
  if (view.selection.isPartial || data.heap?.has_some_threads || data.heap?.has_part_of_time) {
    return { label: "Sizes", columns, rows: [], empty: "Sizes are counted only for the whole run, with all its threads." };
  }
  const powers = [...sizes.keys()].slice(sizes.findIndex(Boolean), sizes.findLastIndex(Boolean) + 1);
  return { label: "Sizes", columns, rows: sorted(powers, columns), empty: "Nothing was allocated." };
}
