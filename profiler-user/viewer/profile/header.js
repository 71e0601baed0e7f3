// The page's header: the totals of the selection, and the menus for the metric, the columns and the threads.

import { address } from "../parts/address.js";
import { byId, element, field, refill, say } from "../parts/dom.js";
import { NO_LINE } from "../parts/frame.js";
import { Tally, latest, sum } from "../parts/sums.js";
import { amount, percent } from "../parts/words.js";
import { data } from "./data.js";
import { companions, possibleCompanions } from "./figures.js";
import { SAMPLES, THREAD_STATES, TRACKS, UNPLACED, byTrack, trackName } from "./samples.js";
import { timeOfStep } from "./view.js";

const MAX_MENU_ENTRIES = 500;
/** The summary names a thread state from this fraction of the time on. */
const MIN_SUMMARY_STATE_FRACTION = 0.005;
/** Less time without a stack than this fraction would be rounded to 0.0%. */
const MIN_UNPLACED_FRACTION = 0.0005;

/** @typedef {import("./view.js").View} View */

/**
 * Returns a text such as `62.0% in user code, 38.0% in the kernel`.
 * @param {View} view
 */
function divisionByThreadState(view) {
  const { values } = view;
  // The first sum takes the samples that have no state.
  const sums = new Float64Array(data.states.length + 1);
  for (let sample = 0; sample < values.length; sample++) sums[SAMPLES.state[sample] + 1] += values[sample];
  /** @type {Tally<number>} */
  const threadStates = new Tally();
  for (const [index, { thread_state }] of data.states.entries()) threadStates.add(thread_state, sums[index + 1]);
  const named = threadStates.ranked().filter(([, value]) => value >= MIN_SUMMARY_STATE_FRACTION * view.whole);
  return named.map(([state, value]) => `${view.share(value)} ${THREAD_STATES[state]}`).join(", ");
}

/**
 * Names the selected time and threads. The text is empty if everything is selected.
 * @param {import("./selection.js").Selection} selection
 */
function describeSelection({ steps, tracks }) {
  const parts = [];
  if (steps) parts.push(`From ${timeOfStep(steps[0])} s to ${timeOfStep(steps[1])} s`);
  if (tracks.length === 1) parts.push(trackName(tracks[0]));
  if (tracks.length > 1) parts.push(`${amount(tracks.length)} threads`);
  return parts.join(", ");
}

/**
 * Names the cost that has no stack. Wall time has it as a part of the whole, and other metrics have it besides.
 * @param {View} view
 */
function describeUnplaced(view) {
  const { is_wall_time } = view.facts;
  const parts = [];
  for (const [index, value] of view.selection.unplaced(view.metric).entries()) {
    if (!value || (is_wall_time && value < MIN_UNPLACED_FRACTION * view.whole)) continue;
    parts.push(`${is_wall_time ? view.share(value) : view.amount(value)} ${UNPLACED[index]}`);
  }
  if (!parts.length) return "";
  return ` · ${is_wall_time ? "On no line" : "Besides, on no line"}: ${parts.join(", ")}`;
}

/** @param {View} view */
function drawSummary(view) {
  const { selection, facts } = view;
  const totalOf = (/** @type {number} */ metric) => [element("strong", "", view.amount(selection.whole(metric), metric)), ` ${data.metrics[metric].phrase}`];
  const parts = [];
  const selected = describeSelection(selection);
  if (selected) parts.push(element("mark", "", selected), " ");
  parts.push(...totalOf(view.metric));
  if (facts.is_wall_time) {
    const division = divisionByThreadState(view);
    if (division) parts.push(`: ${division}`);
  } else {
    for (const metric of companions(view)) {
      if (data.metrics[metric].family === facts.family) parts.push(" · ", ...totalOf(metric));
    }
  }
  parts.push(element("span", "quiet", describeUnplaced(view)));
  byId("summary").replaceChildren(...parts);
  say("took", facts.took ?? "");
}

/**
 * Returns a group of a menu, or nothing if it would offer no choice.
 * @param {string} label
 * @param {HTMLOptionElement[]} options
 */
function optionGroup(label, options) {
  return options.length > 1 ? [Object.assign(element("optgroup", "", ...options), { label })] : [];
}

/** Returns the menu's groups for the processes and the threads that have a metric, each with the costliest first. */
const threadOptions = latest((/** @type {number} */ metric) => {
  const totals = byTrack(metric);
  const whole = sum(totals);
  const tracks = [...TRACKS.keys()].filter((track) => totals[track]).sort((one, other) => totals[other] - totals[one]);
  /** @type {Tally<number>} */
  const processes = new Tally();
  const processNames = new Map();
  for (const track of tracks) {
    processes.add(TRACKS[track].pid, totals[track]);
    processNames.set(TRACKS[track].pid, TRACKS[track].process);
  }
  const processOptions = processes
    .ranked()
    .slice(0, MAX_MENU_ENTRIES)
    .map(([pid, value]) => new Option(`${processNames.get(pid)} ${pid} (${percent(value, whole)})`, `process=${pid}`));
  const trackOptions = tracks
    .slice(0, MAX_MENU_ENTRIES)
    .map((track) => new Option(`${trackName(track)} (${percent(totals[track], whole)})`, `thread=${track}`));
  return [...optionGroup("Processes", processOptions), ...optionGroup("Threads", trackOptions)];
});

/**
 * The value of each option is its entry of the address, such as `thread=3`.
 * @param {View} view
 */
function drawThreadMenu({ metric, selection: { tracks } }) {
  const menu = field("thread");
  const groups = threadOptions(metric);
  menu.replaceChildren(new Option("All threads", ""), ...groups);
  menu.value = "";
  if (tracks.length) {
    menu.value = address.get("process") ? `process=${address.get("process")}` : `thread=${tracks}`;
    // The value stays empty if no option has it, as when several threads were chosen in the timeline.
    if (!menu.value) {
      const label = tracks.length > 1 ? `${tracks.length} threads` : trackName(tracks[0]);
      menu.append(new Option(label, `thread=${tracks}`, false, true));
    }
  }
  menu.hidden = !groups.length && !tracks.length;
  menu.onchange = () => address.change({ thread: "", process: "", ...Object.fromEntries(new URLSearchParams(menu.value)) });
}

/** @param {View} view */
function drawMetricMenu(view) {
  const menu = field("metric");
  if (!menu.firstChild) menu.append(...data.metrics.map(({ heading, name }) => new Option(heading, name)));
  menu.value = view.facts.name;
  menu.hidden = data.metrics.length < 2;
  // The ranking by another metric opens on its own first line.
  menu.onchange = () => address.change({ ...NO_LINE, metric: menu.value, sort: "", toggled: "" });
}

/** @param {View} view */
function drawColumnMenu(view) {
  const shown = companions(view);
  const possible = possibleCompanions(view);
  const labels = possible.map((metric) => {
    const box = Object.assign(element("input"), { type: "checkbox", checked: shown.includes(metric) });
    const afterClick = possible.filter((other) => (other === metric ? !shown.includes(other) : shown.includes(other)));
    // An empty entry would bring back the default columns.
    box.onchange = () => address.change({ columns: afterClick.map((other) => data.metrics[other].name).join() || "none" });
    return element("label", "", box, data.metrics[metric].heading);
  });
  byId("columns").hidden = !possible.length;
  refill(/** @type {Element} */ (byId("columns").lastElementChild), labels);
}

/** @param {View} view */
export function drawHeader(view) {
  drawSummary(view);
  drawMetricMenu(view);
  drawColumnMenu(view);
  drawThreadMenu(view);
}
