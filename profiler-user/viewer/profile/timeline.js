// The timeline's pane: its axis, the range that is dragged on it, and the names that choose threads.

import { address } from "../parts/address.js";
import { byId, clamp, element, field, rove, say } from "../parts/dom.js";
import { greatest, latest, memo } from "../parts/sums.js";
import { amount } from "../parts/words.js";
import { data, unpack } from "./data.js";
import { PEAK_METRIC, drawLiveBytes } from "./heap.js";
import { STATE_COLOURS, drawnLanes, laneOrder, lanePixels } from "./lanes.js";
import { STATES, TRACKS, byTrack, laneMetric, trackName } from "./samples.js";
import { stepsWithin, timeOfStep } from "./view.js";

const MOST_TICKS = 10;
/** A shorter drag is a click. */
const DRAG_PIXELS = 4;

/** @typedef {import("./view.js").View} View */
/** @typedef {import("./selection.js").Steps} Steps */

/** How many steps the runs of a metric took. */
const lengthOf = memo((/** @type {number} */ metric) => {
  const { steps, rows, live } = data.timeline;
  const family = data.metrics.map((other) => other.family === data.metrics[metric].family);
  const own = [...rows.filter((_, other) => family[other]), ...(data.metrics[metric].is_heap ? [live] : [])];
  const counted = family.includes(false) ? greatest(own.map(({ counts }) => unpack(counts).length)) : steps;
  if (data.metrics[metric].has_times) return counted;
  return Math.ceil((data.heap?.live_bytes.at(-1)?.[0] ?? 0) / data.timeline.step);
});

/**
 * @param {View} view
 * @returns {Steps}
 */
function stepsOnShow({ metric, facts }) {
  if (!facts.has_times) return [0, lengthOf(metric)];
  const [zoomed, saved] = [address.list("window").map(Number), data.span.map((time) => (time ?? Infinity) / 1e9)];
  const spans = [zoomed, saved].map(([from, to]) => stepsWithin(from, to)).map(([first, last]) => [first, Math.min(last, lengthOf(metric))]);
  const [first, last] = spans.slice(zoomed.length === 2 ? 0 : 1).find(([first, last]) => first < last) ?? [0, 0];
  return [first, last];
}

const drawAxis = latest((/** @type {number} */ from, /** @type {number} */ to) => {
  const power = 10 ** Math.floor(Math.log10((to - from) / MOST_TICKS));
  const gap = power * ([1, 2, 5].find((factor) => (to - from) / (factor * power) <= MOST_TICKS) ?? 10);
  const ticks = [];
  for (let tick = Math.ceil(from / gap); tick * gap < to - (to - from) / 20; tick++) {
    const label = element("span", "", `${Number((tick * gap).toFixed(6))} s`);
    label.style.left = `${(100 * (tick * gap - from)) / (to - from)}%`;
    ticks.push(label);
  }
  byId("axis").replaceChildren(...ticks);
});

/**
 * @param {Steps | undefined} range
 * @param {Steps} shown
 */
function drawRange(range, [first, last]) {
  const [left, right] = (range ?? [first, last]).map((step) => (100 * (clamp(step, first, last) - first)) / (last - first));
  Object.assign(byId("range"), { hidden: !range }).style.cssText = `left:${left}%;width:${right - left}%`;
  ["from", "to"].forEach((id, side) => {
    Object.assign(field(id), { placeholder: timeOfStep([first, last][side]), value: range ? timeOfStep(range[side]) : "" });
  });
}

/**
 * With Ctrl or Shift it joins the chosen ones, or leaves them.
 * @param {View} view
 * @param {number} track
 * @param {MouseEvent} event
 */
function chooseTrack({ selection, metric }, track, event) {
  const chosen = new Set(event.ctrlKey || event.metaKey || event.shiftKey || selection.tracks.length === 1 && selection.tracks[0] === track ? selection.tracks : []);
  if (!chosen.delete(track)) chosen.add(track);
  // A thread that is off the critical path still spent its time somewhere.
  const isEmpty = chosen.size && ![...chosen].some((other) => byTrack(metric)[other]);
  address.change({ thread: [...chosen].join(), process: "", ...(isEmpty ? { metric: data.metrics[laneMetric(metric)].name } : {}) });
}

/**
 * @param {View} view
 * @param {Steps} shown
 * @param {number[]} tracks
 */
function wirePlot(view, [first, last], tracks) {
  const plot = byId("plot");
  const stepAt = (/** @type {number} */ x) => {
    const { left, width } = plot.getBoundingClientRect();
    return first + clamp((x - left) / width, 0, 1) * (last - first);
  };
  plot.onpointerdown = (down) => {
    if (down.button || !view.facts.has_times) return;
    /** @type {Steps | undefined} */
    let range;
    plot.setPointerCapture(down.pointerId);
    plot.onpointermove = (move) => {
      if (!range && Math.abs(move.x - down.x) < DRAG_PIXELS) return;
      const start = Math.min(Math.round(stepAt(Math.min(down.x, move.x))), last - 1);
      range = [start, Math.max(start + 1, Math.round(stepAt(Math.max(down.x, move.x))))];
      drawRange(range, [first, last]);
    };
    plot.onpointerup = (up) => {
      const track = tracks[Math.floor((up.y - byId("lanes").getBoundingClientRect().top) / lanePixels(laneMetric(view.metric)))];
      if (range) address.change({ from: String(timeOfStep(range[0])), to: String(timeOfStep(range[1])) });
      else if (view.selection.steps) address.change({ from: "", to: "" });
      else if (track !== undefined) chooseTrack(view, track, up);
    };
  };
  plot.onlostpointercapture = () => (plot.onpointermove = plot.onpointerup = null);
  for (const id of ["from", "to"]) field(id).onchange = () => address.change({ [id]: field(id).value });
}

/**
 * @param {View} view
 * @param {number[]} tracks
 */
function drawNames(view, tracks) {
  const { isChosen } = view.selection;
  const names = tracks.map((track, lane) => {
    const isFirst = lane > 0 && TRACKS[tracks[lane - 1]].pid !== TRACKS[track].pid;
    const name = element("button", isFirst ? "process" : "", trackName(track));
    name.title = `${trackName(track)} of ${TRACKS[track].process} ${TRACKS[track].pid}. With Shift or Ctrl, choose several`;
    name.setAttribute("aria-pressed", String(Boolean(isChosen[track])));
    name.onclick = (event) => chooseTrack(view, track, event);
    return name;
  });
  rove(byId("names"), names, tracks.findIndex((track) => isChosen[track]));
}

/**
 * @param {View} view
 * @param {Steps} shown
 * @returns {(Node | string)[]} what the colours mean
 */
function drawLanes(view, shown) {
  const metric = laneMetric(view.metric);
  const { tracks, leftOut } = view.facts.has_times ? laneOrder(metric) : { tracks: [], leftOut: 0 };
  byId("tracks").style.setProperty("--lane", `${lanePixels(metric)}px`);
  drawNames(view, tracks);
  wirePlot(view, shown, tracks);
  if (!tracks.length) return byId("lanes").replaceChildren(), [];
  const { drawn, canvases, hasPath } = drawnLanes(metric, ...shown);
  if (!drawn.isConnected) byId("lanes").replaceChildren(drawn);
  canvases.forEach((canvas, lane) => canvas.classList.toggle("dim", view.selection.tracks.length > 0 && !view.selection.isChosen[tracks[lane]]));
  const meanings = view.facts.is_wall_time ? STATES : [data.metrics[metric].phrase];
  const key = meanings.map((meaning, state) => {
    const [swatch, [red, green, blue, opacity]] = [element("i"), STATE_COLOURS[state]];
    swatch.style.background = `rgb(${red} ${green} ${blue} / ${opacity / 255})`;
    return element("span", "", swatch, meaning);
  });
  if (hasPath) key.push(element("span", "", element("i", "critical"), "critical path"));
  return leftOut ? [...key, `${amount(leftOut)} lesser threads have no lane`] : key;
}

/** @param {View} view */
export function drawTimeline(view) {
  const { facts, selection } = view;
  const shown = facts.has_times || facts.is_heap ? stepsOnShow(view) : undefined;
  byId("timeline").hidden = !shown || shown[0] >= shown[1];
  if (!shown || byId("timeline").hidden) return;
  const hasChart = facts.is_heap && PEAK_METRIC >= 0;
  byId("live").hidden = byId("bands").hidden = !hasChart;
  byId("timeline").classList.toggle("fixed", !facts.has_times);
  say("timeline-title", hasChart ? "Live bytes" : "Threads");
  const peak = hasChart ? [element("span", "", facts.has_times ? element("i", "peak") : "", drawLiveBytes(view, shown))] : [];
  byId("key").replaceChildren(...peak, ...drawLanes(view, shown));
  drawAxis(timeOfStep(shown[0]), timeOfStep(shown[1]));
  drawRange(selection.steps, shown);
  const range = selection.steps && String(selection.steps) !== String(shown) ? selection.steps.map(timeOfStep).join() : "";
  say("window", range ? "Enlarge the range" : address.get("window") ? "Show all the time" : "");
  byId("window").onclick = () => address.change({ window: range });
}
