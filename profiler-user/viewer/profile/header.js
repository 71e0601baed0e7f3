// The summary of what is selected, and the menus that select.

import { address } from "../parts/address.js";
import { byId, element, field, refill, say } from "../parts/dom.js";
import { NO_LINE } from "../parts/frame.js";
import { Tally, latest, sum } from "../parts/sums.js";
import { amount, percent } from "../parts/words.js";
import { data } from "./data.js";
import { companions, possibleCompanions } from "./figures.js";
import { REASONS, SAMPLES, STATES, TRACKS, byTrack, trackName } from "./samples.js";
import { timeOfStep } from "./view.js";

const MOST_IN_MENU = 500;

/** @typedef {import("./view.js").View} View */

/** @param {View} view */
function splitByState(view) {
  const [byActivity, { values }] = [new Float64Array(data.activities.length + 1), view];
  for (let sample = 0; sample < values.length; sample++) byActivity[SAMPLES.activity[sample] + 1] += values[sample];
  const states = /** @type {Tally<number>} */ (new Tally());
  data.activities.forEach(({ state }, activity) => states.add(state, byActivity[activity + 1]));
  return states.ranked().filter(([, value]) => value >= view.whole / 200).map(([state, value]) => `${view.share(value)} ${STATES[state]}`);
}

/** @param {View} view */
function drawSummary(view) {
  const { selection, facts, metric } = view;
  const [tracks, unplaced] = [selection.tracks.length, selection.unplaced(metric)];
  const times = selection.steps ? `From ${timeOfStep(selection.steps[0])} s to ${timeOfStep(selection.steps[1])} s` : "";
  const where = [times, tracks > 1 ? `${amount(tracks)} threads` : tracks ? trackName(selection.tracks[0]) : ""].filter(Boolean).join(", ");
  /** @type {(metric: number) => (Node | string)[]} */
  const total = (of) => [element("strong", "", view.amount(selection.whole(of), of)), ` ${data.metrics[of].phrase}`];
  const relatives = companions(view).filter((other) => data.metrics[other].family === facts.family && data.metrics[other].phrase);
  const split = facts.is_wall_time ? splitByState(view).join(", ") : "";
  const others = facts.is_wall_time ? [split && `: ${split}`] : relatives.flatMap((other) => [" · ", ...total(other)]);
  const reasons = REASONS.flatMap((reason, index) => {
    if (facts.is_wall_time) return unplaced[index] >= view.whole / 2000 && unplaced[index] ? [`${view.share(unplaced[index])} ${reason}`] : [];
    return unplaced[index] ? [`${view.amount(unplaced[index])} ${reason}`] : [];
  });
  const rest = element("span", "quiet", reasons.length ? ` · ${facts.is_wall_time ? "On no line" : "Besides, on no line"}: ${reasons.join(", ")}` : "");
  byId("summary").replaceChildren(...(where ? [element("mark", "", where), " "] : []), ...total(metric), ...others, rest);
  say("took", facts.took ?? "");
}

/** The threads that have the metric, the costliest first. Their processes come before them. */
const threadOptions = latest((/** @type {number} */ metric) => {
  const [sums, processes] = [byTrack(metric), /** @type {Tally<number>} */ (new Tally())];
  const tracks = [...TRACKS.keys()].filter((track) => sums[track]).sort((one, other) => sums[other] - sums[one]);
  const names = new Map(tracks.map((track) => [TRACKS[track].pid, TRACKS[track].process]));
  for (const track of tracks) processes.add(TRACKS[track].pid, sums[track]);
  const all = sum(sums);
  /** @type {(label: string, options: HTMLOptionElement[]) => HTMLElement[]} */
  const group = (label, options) => (options.length > 1 ? [Object.assign(element("optgroup", "", ...options), { label })] : []);
  const ofProcesses = processes.ranked().slice(0, MOST_IN_MENU).map(([pid, value]) => new Option(`${names.get(pid)} ${pid} (${percent(value, all)})`, `process=${pid}`));
  const ofThreads = tracks.slice(0, MOST_IN_MENU).map((track) => new Option(`${trackName(track)} (${percent(sums[track], all)})`, `thread=${track}`));
  return [...group("Processes", ofProcesses), ...group("Threads", ofThreads)];
});

/** @param {View} view */
function drawThreadMenu({ metric, selection: { tracks } }) {
  const [menu, groups] = [field("thread"), threadOptions(metric)];
  menu.replaceChildren(new Option("All threads", ""), ...groups);
  menu.value = !tracks.length ? "" : address.get("process") ? `process=${address.get("process")}` : `thread=${tracks}`;
  if (tracks.length && !menu.value) menu.append(new Option(tracks.length > 1 ? `${tracks.length} threads` : trackName(tracks[0]), `thread=${tracks}`, false, true));
  menu.hidden = !groups.length && !tracks.length;
  menu.onchange = () => address.change({ thread: "", process: "", ...Object.fromEntries(new URLSearchParams(menu.value)) });
}

/** @param {View} view */
function drawMetricMenus(view) {
  const [menu, shown, possible] = [field("metric"), companions(view), possibleCompanions(view)];
  if (!menu.firstChild) menu.append(...data.metrics.map(({ heading, name }) => new Option(heading, name)));
  Object.assign(menu, { value: view.facts.name, hidden: data.metrics.length < 2 });
  // Another ranking opens on its own first line.
  menu.onchange = () => address.change({ ...NO_LINE, metric: menu.value, sort: "", toggled: "" });
  const boxes = possible.map((metric) => {
    const box = Object.assign(element("input"), { type: "checkbox", checked: shown.includes(metric) });
    const toggled = possible.filter((other) => shown.includes(other) !== (other === metric));
    box.onchange = () => address.change({ columns: toggled.map((other) => data.metrics[other].name).join() || "none" });
    return element("label", "", box, data.metrics[metric].heading);
  });
  byId("columns").hidden = !possible.length;
  refill(/** @type {Element} */ (byId("columns").lastElementChild), boxes);
}

/** @param {View} view */
export function drawHeader(view) {
  drawSummary(view);
  drawMetricMenus(view);
  drawThreadMenu(view);
}
