// Beside the source: where the chosen line's cost came from and went to, and its instructions.

import { address } from "../parts/address.js";
import { byId, element, refill } from "../parts/dom.js";
import { drawTabs } from "../parts/frame.js";
import { DenseTally, Tally, greatest, latest, memo } from "../parts/sums.js";
import { amount, percent } from "../parts/words.js";
import { lineEntries, linkTo } from "./choice.js";
import { FRAMES, FUNCTIONS, LINES, NODES, briefName, codeAt, fullName, hasLine, isKernel, isOwnFrame, isStandIn, lineName, lineOfNode, payers, placeName } from "./code.js";
import { data, metricNamed, unpackIndices } from "./data.js";
import { DURATIONS, TIMINGS, duration } from "./figures.js";
import { SAMPLES, paidBy, payingLines } from "./samples.js";
import { doings } from "./spending.js";

const MOST_ENTRIES = 50;

/** @typedef {import("./view.js").View} View */
/** A figure, and what it is of. @typedef {[figure: string, subject: Node | string]} Fact */

/**
 * @param {string} title
 * @param {Fact[]} facts
 * @param {number} count of them before any was left out
 */
function section(title, facts, count = facts.length) {
  if (!facts.length) return [];
  const rows = facts.map(([figure, subject]) => element("li", "", element("span", "figure", figure), subject));
  if (count > facts.length) rows.push(element("li", "quiet", `and ${amount(count - facts.length)} more`));
  return [element("h3", "", title), Object.assign(element("ul", "", ...rows), { ariaLabel: title })];
}

/**
 * A function with its place, unless its name already says that.
 * @param {number} frame
 */
function named(frame) {
  return [`${briefName(frame)} `, element("span", "quiet", briefName(frame).includes(placeName(frame)) ? "" : placeName(frame))];
}

/**
 * @param {View} view
 * @param {string} title
 * @param {Tally<number>} lines
 * @param {(value: number) => string} figure
 */
function lineSection(view, title, lines, figure) {
  const facts = lines.ranked().slice(0, MOST_ENTRIES).map(([line, value]) => {
    const frame = LINES.first[line];
    const name = briefName(view.hottestFrame(LINES, line));
    const label = hasLine(frame) ? [`${placeName(frame)} `, element("span", "quiet", name)] : named(frame);
    const link = Object.assign(linkTo(view, line, ...label), { title: codeAt(frame) });
    return /** @type {Fact} */ ([figure(value), isStandIn(frame) ? name : link]);
  });
  return section(title, facts, lines.size);
}

/** The nodes of a line that are under no other of them, and their children. */
const nodesAround = latest((/** @type {number} */ line) => {
  const [{ end, frame, count }, { of }] = [NODES, LINES];
  const [outermost, children] = [/** @type {number[]} */ ([]), /** @type {number[]} */ ([])];
  for (let node = 0; node < count; node++) {
    if (of[frame[node]] !== line) continue;
    outermost.push(node);
    for (let child = node + 1; child < end[node]; child = end[child]) children.push(child);
    node = end[node] - 1;
  }
  return { outermost, children };
});

const byFrame = new DenseTally(FRAMES.line.length);

/**
 * @param {number[]} nodes
 * @param {import("./costs.js").Costs} costs
 * @param {(node: number) => number} key a frame or a group
 */
function tallyNodes(nodes, costs, key) {
  for (let index = 0; index < nodes.length; index++) byFrame.add(key(nodes[index]), costs.under(nodes[index]));
  return byFrame.take();
}

/**
 * @param {View} view
 * @param {number} line
 */
function callSections(view, line) {
  // A library's line has what is left to it after the user's lines have paid.
  const isLeft = view.isOwn && !isOwnFrame(LINES.first[line]);
  const [costs, payer] = [isLeft ? view.charges() : view.selection.costs(view.metric), payers(view.isOwn)];
  const [{ outermost, children }, functions] = [nodesAround(line), /** @type {Tally<number>} */ (new Tally())];
  const callers = tallyNodes(outermost, costs, (node) => (NODES.parent[node] < 0 ? -1 : lineOfNode(payer[NODES.parent[node]])));
  const called = tallyNodes(children, costs, (node) => NODES.frame[node]);
  /** @type {Map<number, number>} */
  const hottest = new Map();
  for (const [frame, value] of called.ranked().reverse()) {
    functions.add(FUNCTIONS.of[frame], value);
    hottest.set(FUNCTIONS.of[frame], frame);
  }
  const calls = functions.ranked().slice(0, MOST_ENTRIES).map(([group, value]) => {
    const frame = hottest.get(group) ?? 0;
    const subject = isKernel(frame) ? element("span", "", ...named(frame)) : linkTo(view, LINES.of[frame], ...named(frame));
    return /** @type {Fact} */ ([view.share(value), Object.assign(subject, { title: fullName(frame) })]);
  });
  const [from, to] = view.facts.has_callers ? ["Called from", "Calls"] : ["Inlined into", "Inlined here"];
  return [...section(to, calls, functions.size), ...lineSection(view, from, callers, (value) => view.share(value))];
}

/**
 * @param {View} view
 * @param {number} line
 */
function spentSection(view, line) {
  const all = doings(view, line, "doing");
  const telling = all.filter(([, value]) => value >= view.selves(LINES)[line] / 100);
  return section("Spent", telling.map(([doing, value]) => [view.share(value), doing]), all.length);
}

const wokenSamples = memo(() => [...SAMPLES.node.keys()].filter((sample) => (data.activities[SAMPLES.activity[sample]]?.waker ?? -1) >= 0));

/**
 * The critical path leaves a wait for its waker, so these go by the time that was blocked.
 * @param {View} view
 * @param {number} line
 */
function wakeSections(view, line) {
  const metric = metricNamed("blocked_ns");
  if (metric < 0 || !view.facts.is_wall_time) return [];
  const [values, payer, paying] = [view.selection.values(metric), payers(view.isOwn), payingLines(view.isOwn)];
  const [wakers, woken] = [0, 1].map(() => /** @type {Tally<number>} */ (new Tally()));
  for (const sample of wokenSamples()) {
    const waker = lineOfNode(payer[data.activities[SAMPLES.activity[sample]].waker ?? 0]);
    if (paying[sample] === line) wakers.add(waker, values[sample]);
    if (waker === line && paying[sample] >= 0) woken.add(paying[sample], values[sample]);
  }
  const time = (/** @type {number} */ value) => view.amount(value, metric);
  return [...lineSection(view, "Its waits were ended by", wakers, time), ...lineSection(view, "It ended the waits of", woken, time)];
}

/** @param {Timing | undefined} timing */
function timingSections(timing) {
  if (!timing) return [];
  /** @type {Fact[]} */
  const times = DURATIONS.map(([key, , words]) => [duration(timing, key), words]);
  if (timing.untimed) times.push([amount(timing.untimed), "runs were counted, but not timed"]);
  const all = timing.next.reduce((sum, [, count]) => sum + count, 0);
  const next = timing.next.toSorted((one, other) => other[1] - one[1]).map(([line, count]) => {
    const link = address.link(lineEntries(line), `${lineName(line)} `, element("span", "quiet", `${amount(count)} ×`));
    return /** @type {Fact} */ ([percent(count, all), link]);
  });
  const pieces = timing.is_in_pieces ? [element("p", "empty", "A run of this line has several pieces. ≥ marks what is of the longest alone.")] : [];
  return [...section("One run", times.filter(([time]) => time)), ...section("Next line", next), ...pieces];
}

const instructionsOf = memo((/** @type {boolean} */ isOwn) => unpackIndices(data.samples.instructions[Number(isOwn)], 1));

/**
 * @param {View} view
 * @param {number} line
 * @param {number} index in the page's assembly
 */
function instructionList(view, line, index) {
  const [[, , instructions], at] = [data.assembly[index], instructionsOf(view.isOwn)];
  const first = data.assembly.slice(0, index).reduce((count, [, , earlier]) => count + earlier.length, 0);
  const costs = instructions.map(() => 0);
  for (const sample of paidBy(view.isOwn)(line)) if (at[sample] >= 0) costs[at[sample] - first] += view.values[sample];
  const most = greatest(costs);
  const rows = instructions.map((text, index) => {
    const figure = element("span", costs[index] ? "figure cost" : "figure", costs[index] ? view.share(costs[index]) : "");
    figure.style.setProperty("--strength", `${6 + (49 * costs[index]) / most}%`);
    return element("li", "", figure, element("code", "", text));
  });
  return [Object.assign(element("ul", "instructions", ...rows), { ariaLabel: "Instructions" })];
}

/**
 * @param {View} view
 * @param {import("./choice.js").Choice | undefined} choice
 */
export function drawDetail(view, choice) {
  const line = choice?.group ?? -1;
  const hasInstructions = line >= 0 && hasLine(LINES.first[line]) && !view.facts.is_flow;
  const listed = hasInstructions ? data.assembly.findIndex(([file, number]) => String([file, number]) === String(choice?.line)) : -1;
  byId("detail").hidden = false;
  const tab = drawTabs("detail-tabs", "detail", listed < 0 ? ["This line"] : ["This line", "Instructions"]);
  if (tab === "instructions") return refill(byId("facts"), instructionList(view, line, listed));
  const sections = line < 0 ? [] : view.facts.is_flow ? timingSections(TIMINGS.get(line)) : [...spentSection(view, line), ...wakeSections(view, line), ...callSections(view, line)];
  const hasCost = line >= 0 && view.selves(LINES)[line];
  const lack = hasCost ? "No caller of this line is known." : `“${view.facts.heading}” has nothing on this line.`;
  refill(byId("facts"), sections.length ? sections : [element("p", "empty", lack)]);
}
