// A heap's live bytes over time, and the sizes of its blocks.

import { byId, element, refill, shape } from "../parts/dom.js";
import { greatest, latest, sum } from "../parts/sums.js";
import { sorted } from "../parts/table.js";
import { amount, percent } from "../parts/words.js";
import { linkTo } from "./choice.js";
import { LINES, briefName, hasLine, placeName } from "./code.js";
import { data } from "./data.js";
import { binsOf } from "./lanes.js";
import { SAMPLES, liveRows, payingLines, valuesOf } from "./samples.js";

const BANDS = 5;
/** Or -1. */
export const PEAK_METRIC = data.metrics.findIndex(({ is_peak }) => is_peak);

/** @typedef {import("./view.js").View} View */
/** @typedef {import("./selection.js").Steps} Steps */

/** For the largest lines and then for all the rest, the live bytes where each bin is highest. */
const liveLevels = latest((/** @type {number} */ run, /** @type {string} */ tracks, /** @type {boolean} */ isOwn, /** @type {number} */ first, /** @type {number} */ last) => {
  const [{ starts, samples, amounts }, chosen] = [liveRows(), new Set(tracks ? tracks.split(",").map(Number) : [])];
  const counts = (/** @type {number} */ sample) => SAMPLES.run[sample] === run && (!chosen.size || chosen.has(SAMPLES.track[sample]));
  // One more group takes what is on no line.
  const lineOf = payingLines(isOwn).map((line, sample) => (!counts(sample) ? -1 : line < 0 ? LINES.count : line));
  const [live, highest] = [0, 1].map(() => new Float64Array(LINES.count + 1));
  for (let step = 0; step < last; step++) {
    for (let row = starts[step]; row < starts[step + 1]; row++) if (lineOf[samples[row]] >= 0) live[lineOf[samples[row]]] += amounts[row];
    if (step === first) highest.set(live);
    for (let row = starts[step]; step > first && row < starts[step + 1]; row++) {
      const line = lineOf[samples[row]];
      if (line >= 0) highest[line] = Math.max(highest[line], live[line]);
    }
  }
  const lines = [...LINES.first.keys()].filter((line) => highest[line] > 0).sort((one, other) => highest[other] - highest[one]).slice(0, BANDS);
  const bandOf = lineOf.map((line) => (line < 0 ? -1 : lines.includes(line) ? lines.indexOf(line) : lines.length));
  const [{ bins, stepsInBin }, levels] = [binsOf([first, last]), new Float64Array(lines.length + 1)];
  const byBin = Array.from({ length: bins }, () => new Float64Array(levels.length));
  for (let step = 0; step < last; step++) {
    for (let row = starts[step]; row < starts[step + 1]; row++) if (bandOf[samples[row]] >= 0) levels[bandOf[samples[row]]] += amounts[row];
    const bin = byBin[Math.floor((step - first) / stepsInBin)];
    if (bin && sum(levels) > sum(bin)) bin.set(levels);
  }
  return { lines, byBin, stepsInBin };
});

/**
 * The chart's units are steps and bytes.
 * @param {ReturnType<typeof liveLevels>} levels
 * @param {number} first step
 */
function bandShapes({ lines, byBin, stepsInBin }, first) {
  const tops = byBin.map(() => 0);
  const edge = () => tops.flatMap((bytes, bin) => [bin, bin + 1].map((at) => `${first + at * stepsInBin} ${-bytes}`));
  return [...lines, -1].map((line, band) => {
    const below = edge().reverse();
    byBin.forEach((levels, bin) => (tops[bin] += Math.max(0, levels[band])));
    const hint = shape("title", {}, `${line < 0 ? "Other lines" : bandName(line)}: up to ${amount(greatest(byBin.map((levels) => levels[band])), "bytes")}`);
    return shape("path", { class: `band band-${line < 0 ? "rest" : band}`, d: `M${[...edge(), ...below].join("L")}Z` }, hint);
  });
}

/** @param {number} line */
const bandName = (line) => (hasLine(LINES.first[line]) ? placeName : briefName)(LINES.first[line]);

const isOneHeap = () => {
  const values = valuesOf(PEAK_METRIC);
  return new Set(SAMPLES.run.filter((_, sample) => values[sample])).size <= 1;
};

/**
 * Returns what the chart is of.
 * @param {View} view
 * @param {Steps} steps on show
 */
export function drawLiveBytes(view, [first, last]) {
  const [metric, { selection }] = [PEAK_METRIC, view];
  const [peak, bytes] = [selection.peak(metric), sum(selection.values(metric))];
  const levels = liveLevels(peak.run, selection.tracks.join(), view.isOwn, first, view.facts.has_times ? last : first);
  // The recorded outline has the heights within a step too, but only for all threads of one run.
  const hasOutline = data.heap && !data.heap.lacks[0] && !selection.tracks.length && isOneHeap();
  const outline = (hasOutline ? (data.heap?.live_bytes ?? []) : []).map(([time, live]) => [time / data.timeline.step, live]);
  const inSight = outline.filter(([step]) => step >= first && step <= last).map(([, live]) => live);
  const top = 1.08 * Math.max(1, bytes, greatest(inSight), greatest(levels.byBin.map(sum)));
  const shapes = view.facts.has_times ? bandShapes(levels, first) : [];
  if (outline.length) shapes.push(shape("path", { class: "outline", d: `M0 0${outline.map(([step, live]) => `L${step} ${-live}`).join("")}` }));
  if (peak.step !== undefined) shapes.push(shape("path", { class: "peak", d: `M${peak.step + 0.5} ${-bytes}h0` }));
  // SVG has too little precision for bytes, so they are scaled.
  const scaled = shape("g", { transform: `scale(${100 / (last - first)} ${100 / top}) translate(${-first} ${top})` }, ...shapes);
  const chart = shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": "Live bytes" }, scaled);
  const lack = element("p", "empty", "This profile has live bytes only for all threads together.");
  byId("live").replaceChildren(shapes.length ? chart : lack);
  const links = levels.lines.map((line, band) => Object.assign(linkTo(view, line, element("bdi", "", bandName(line))), { className: `band-${band}` }));
  refill(byId("bands"), links.reverse());
  return `${view.amount(bytes, metric)} live at the peak`;
}

/**
 * @param {View} view
 * @returns {import("../parts/table.js").Content<number>}
 */
export function sizeTable(view) {
  const { sizes = [], lacks } = data.heap ?? {};
  const [all, most] = [sum(sizes), greatest(sizes)];
  const size = (/** @type {number} */ power) => amount(2 ** power, "bytes").replace(/\.0+/, "");
  const range = (/** @type {number} */ power) => (power ? `over ${size(power - 1)}, up to ${size(power)}` : "up to 1 B");
  const count = (/** @type {number} */ power) => sizes[power];
  /** @type {import("../parts/table.js").Column<number>[]} */
  const columns = [
    { key: "size", title: "Size", width: 250, rises: true, value: (power) => power, text: range },
    { key: "blocks", title: "Allocations", width: 120, value: count, text: (power) => `${view.facts.is_estimate && sizes[power] ? "~" : ""}${amount(sizes[power])}` },
    { key: "share", title: "Share", value: count, text: (power) => percent(sizes[power], all), heat: (power) => sizes[power] / most },
  ];
  const isPartial = view.selection.isPartial || lacks?.includes(true);
  const rows = isPartial ? [] : [...sizes.keys()].slice(sizes.findIndex(Boolean), sizes.findLastIndex(Boolean) + 1);
  const empty = isPartial ? "Sizes are counted only for the whole run, with all its threads." : "Nothing was allocated.";
  return { label: "Sizes", columns, rows: sorted(rows, columns), empty };
}
