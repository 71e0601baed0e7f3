// The timeline's pane: its axis, the range that is dragged on it, and the names that choose threads.

import { address } from "../parts/address.js";
import { byId, clamp, element, field, rove, say } from "../parts/dom.js";
import { greatest, latest, memo } from "../parts/sums.js";
import { amount } from "../parts/words.js";
import { data, unpack } from "./data.js";
import { PEAK_METRIC, drawLiveBytes } from "./heap.js";
import { STATE_COLOURS, drawnLanes, laneOrder, lanePixels } from "./lanes.js";
import { THREAD_STATES, TRACKS, byTrack, laneMetric, trackName } from "./samples.js";
import { stepsWithin, timeOfStep } from "./view.js";

const MAX_TICKS = 10;
/** A shorter drag is a click. */
const MIN_DRAG_PIXELS = 4;

/** @typedef {import("./view.js").View} View */
/** @typedef {import("./selection.js").Steps} Steps */

/** Returns the number of steps that the runs of a metric took. */
const stepCountOf = memo((/** @type {number} */ metric) => {
  const { step, steps, rows, live } = data.timeline;
  const { family, has_times, is_heap } = data.metrics[metric];
  // An older heap profile has times only in its outline.
  if (!has_times) return Math.ceil((data.heap?.live_bytes.at(-1)?.[0] ?? 0) / step);
  if (data.metrics.every((other) => other.family === family)) return steps;
  // In a merge, the runs of another kind of recording may have taken longer.
  const ownRows = rows.filter((_, other) => data.metrics[other].family === family);
  if (is_heap) ownRows.push(live);
  return greatest(ownRows.map(({ counts }) => unpack(counts).length));
});

/**
 * Returns the range that the pane shows: the enlarged window if the address has one, and else all that the page holds.
 * @param {View} view
 * @returns {Steps}
 */
function stepsOnShow({ metric, facts }) {
  const stepCount = stepCountOf(metric);
  if (!facts.has_times) return [0, stepCount];
  const enlarged = address.list("window").map(Number);
  const held = data.span.map((nanoseconds) => (nanoseconds ?? Infinity) / 1e9);
  for (const [from, to] of enlarged.length === 2 ? [enlarged, held] : [held]) {
    const [first, end] = stepsWithin(from, to);
    const last = Math.min(end, stepCount);
    if (first < last) return [first, last];
  }
  return [0, 0];
}

/** Labels the axis between two times, which are in seconds. */
const drawAxis = latest((/** @type {number} */ from, /** @type {number} */ to) => {
  const length = to - from;
  // Ticks are 1, 2, 5 or 10 times a power of ten apart.
  const power = 10 ** Math.floor(Math.log10(length / MAX_TICKS));
  const gap = power * ([1, 2, 5].find((factor) => length / (factor * power) <= MAX_TICKS) ?? 10);
  // A label near the end would stick out of the pane.
  const lastTime = to - length / 20;
  const labels = [];
  for (let tick = Math.ceil(from / gap); tick * gap < lastTime; tick++) {
    const label = element("span", "", `${Number((tick * gap).toFixed(6))} s`);
    label.style.left = `${(100 * (tick * gap - from)) / length}%`;
    labels.push(label);
  }
  byId("axis").replaceChildren(...labels);
});

/**
 * Marks the selected range on the plot, and writes its ends into the two fields.
 * @param {Steps | undefined} range
 * @param {Steps} shown
 */
function drawRange(range, shown) {
  const [first, last] = shown;
  const [left, right] = (range ?? shown).map((step) => (100 * (clamp(step, first, last) - first)) / (last - first));
  byId("range").hidden = !range;
  byId("range").style.cssText = `left:${left}%;width:${right - left}%`;
  for (const [side, id] of ["from", "to"].entries()) {
    field(id).placeholder = String(timeOfStep(shown[side]));
    field(id).value = range ? String(timeOfStep(range[side])) : "";
  }
}

/**
 * Selects a track alone. With Ctrl or Shift, the track joins the selected ones or leaves them.
 * @param {View} view
 * @param {number} track
 * @param {MouseEvent} event
 */
function chooseTrack({ selection, metric }, track, event) {
  const isOnlyChoice = selection.tracks.length === 1 && selection.tracks[0] === track;
  const keepsOthers = event.ctrlKey || event.metaKey || event.shiftKey;
  const chosen = new Set(keepsOthers || isOnlyChoice ? selection.tracks : []);
  if (chosen.has(track)) chosen.delete(track);
  else chosen.add(track);
  /** @type {import("../parts/address.js").Entries} */
  const entries = { thread: [...chosen].join(), process: "" };
  // A thread that is off the critical path still spent its time somewhere, so the ranking switches to that time.
  const selectsNothing = chosen.size > 0 && [...chosen].every((other) => !byTrack(metric)[other]);
  if (selectsNothing) entries.metric = data.metrics[laneMetric(metric)].name;
  address.change(entries);
}

/**
 * A drag on the plot selects a range. A click clears the range, or else chooses the thread of the lane.
 * @param {View} view
 * @param {Steps} shown
 * @param {number[]} tracks
 */
function wirePlot(view, [first, last], tracks) {
  const plot = byId("plot");
  const stepAt = (/** @type {number} */ x) => {
    const { left, width } = plot.getBoundingClientRect();
    return Math.round(first + clamp((x - left) / width, 0, 1) * (last - first));
  };
  const trackAt = (/** @type {number} */ y) => {
    const { top } = byId("lanes").getBoundingClientRect();
    return tracks[Math.floor((y - top) / lanePixels(laneMetric(view.metric)))];
  };
  plot.onpointerdown = (down) => {
    if (down.button || !view.facts.has_times) return;
    /** @type {Steps | undefined} */
    let range;
    plot.setPointerCapture(down.pointerId);
    plot.onpointermove = (move) => {
      if (!range && Math.abs(move.x - down.x) < MIN_DRAG_PIXELS) return;
      const start = Math.min(stepAt(Math.min(down.x, move.x)), last - 1);
      const end = Math.max(stepAt(Math.max(down.x, move.x)), start + 1);
      range = [start, end];
      drawRange(range, [first, last]);
    };
    plot.onpointerup = (up) => {
      const track = trackAt(up.y);
      if (range) address.change({ from: String(timeOfStep(range[0])), to: String(timeOfStep(range[1])) });
      else if (view.selection.steps) address.change({ from: "", to: "" });
      else if (track !== undefined) chooseTrack(view, track, up);
    };
  };
  plot.onlostpointercapture = () => {
    plot.onpointermove = null;
    plot.onpointerup = null;
  };
  for (const id of ["from", "to"]) field(id).onchange = () => address.change({ [id]: field(id).value });
}

/**
 * @param {View} view
 * @param {number[]} tracks
 */
function drawNames(view, tracks) {
  const { isChosen } = view.selection;
  const buttons = tracks.map((track, lane) => {
    const { process, pid } = TRACKS[track];
    const startsProcess = lane > 0 && TRACKS[tracks[lane - 1]].pid !== pid;
    const button = element("button", startsProcess ? "process" : "", trackName(track));
    button.title = `${trackName(track)} of ${process} ${pid}. With Shift or Ctrl, choose several`;
    button.setAttribute("aria-pressed", String(Boolean(isChosen[track])));
    button.onclick = (event) => chooseTrack(view, track, event);
    return button;
  });
  const firstChosen = tracks.findIndex((track) => isChosen[track]);
  rove(byId("names"), buttons, firstChosen);
}

/**
 * Returns the entry of the key that gives a thread state's colour its meaning.
 * @param {string} meaning
 * @param {number} state
 */
function colourKey(meaning, state) {
  const [red, green, blue, opacity] = STATE_COLOURS[state];
  const swatch = element("i");
  swatch.style.background = `rgb(${red} ${green} ${blue} / ${opacity / 255})`;
  return element("span", "", swatch, meaning);
}

/**
 * Draws the lanes, and returns the entries of their key.
 * @param {View} view
 * @param {Steps} shown
 */
function drawLanes(view, shown) {
  const { facts, selection } = view;
  const metric = laneMetric(view.metric);
  const { tracks, leftOut } = facts.has_times ? laneOrder(metric) : { tracks: [], leftOut: 0 };
  byId("tracks").style.setProperty("--lane", `${lanePixels(metric)}px`);
  drawNames(view, tracks);
  wirePlot(view, shown, tracks);
  if (!tracks.length) {
    byId("lanes").replaceChildren();
    return [];
  }
  const { drawn, canvases, hasPath } = drawnLanes(metric, ...shown);
  if (!drawn.isConnected) byId("lanes").replaceChildren(drawn);
  for (const [lane, canvas] of canvases.entries()) {
    canvas.classList.toggle("dim", selection.tracks.length > 0 && !selection.isChosen[tracks[lane]]);
  }
  const meanings = facts.is_wall_time ? THREAD_STATES : [data.metrics[metric].phrase];
  /** @type {(Node | string)[]} */
  const key = meanings.map(colourKey);
  if (hasPath) key.push(element("span", "", element("i", "critical"), "critical path"));
  if (leftOut) key.push(`${amount(leftOut)} lesser threads have no lane`);
  return key;
}

/**
 * The button enlarges the selected range to fill the pane, or else goes back to all the time.
 * @param {Steps | undefined} range
 * @param {Steps} shown
 */
function drawWindowButton(range, shown) {
  const enlarged = range && String(range) !== String(shown) ? range.map(timeOfStep).join() : "";
  if (enlarged) say("window", "Enlarge the range");
  else say("window", address.get("window") ? "Show all the time" : "");
  byId("window").onclick = () => address.change({ window: enlarged });
}

/** @param {View} view */
export function drawTimeline(view) {
  const { facts, selection } = view;
  /** @type {Steps} */
  const shown = facts.has_times || facts.is_heap ? stepsOnShow(view) : [0, 0];
  const isEmpty = shown[0] >= shown[1];
  byId("timeline").hidden = isEmpty;
  if (isEmpty) return;

  const hasChart = facts.is_heap && PEAK_METRIC >= 0;
  byId("live").hidden = !hasChart;
  byId("bands").hidden = !hasChart;
  byId("timeline").classList.toggle("fixed", !facts.has_times);
  say("timeline-title", hasChart ? "Live bytes" : "Threads");
  const key = [];
  if (hasChart) {
    const peakWords = drawLiveBytes(view, shown);
    key.push(element("span", "", facts.has_times ? element("i", "peak") : "", peakWords));
  }
  key.push(...drawLanes(view, shown));
  byId("key").replaceChildren(...key);
  drawAxis(timeOfStep(shown[0]), timeOfStep(shown[1]));
  drawRange(selection.steps, shown);
  drawWindowButton(selection.steps, shown);
}
