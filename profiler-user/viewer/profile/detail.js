// The pane beside the source: the chosen line's thread states, wakers, callers, callees and instructions.

import { address } from "../parts/address.js";
import { byId, element, refill } from "../parts/dom.js";
import { drawTabs } from "../parts/frame.js";
import { DenseTally, Tally, greatest, latest, memo } from "../parts/sums.js";
import { amount, percent } from "../parts/words.js";
import { lineEntries, linkTo } from "./choice.js";
import { FRAMES, FUNCTIONS, LINES, NODES, attributedNodes, briefName, codeAt, fullName, groupOfLine, hasLine, isOwnFrame, isStandIn, lineName, lineOfNode, passesCostToCaller, placeName } from "./code.js";
import { data, metricWithRole, unpackIndices } from "./data.js";
import { DURATIONS, TIMINGS, duration } from "./figures.js";
import { SAMPLES, attributedLines, samplesOfLine } from "./samples.js";
import { statesOfLine } from "./spending.js";

const MAX_FACTS = 50;
/** A thread state is listed from this fraction of its line on. */
const MIN_STATE_FRACTION = 0.01;

/** @typedef {import("./view.js").View} View */
/** One entry of a list: a figure, and the thing that it is of. @typedef {{ figure: string, subject: Node | string }} Fact */

/**
 * Returns a heading and a list, or nothing if there are no facts.
 * @param {string} title
 * @param {Fact[]} facts
 * @param {number} count the number of facts before any was left out
 */
function section(title, facts, count = facts.length) {
  if (!facts.length) return [];
  const list = element("ul", "", ...facts.map(({ figure, subject }) => element("li", "", element("span", "figure", figure), subject)));
  if (count > facts.length) list.append(element("li", "quiet", `and ${amount(count - facts.length)} more`));
  list.ariaLabel = title;
  return [element("h3", "", title), list];
}

/**
 * Returns a function's name, and then its place unless the name already has it.
 * @param {number} frame
 */
function functionLabel(frame) {
  const name = briefName(frame);
  const place = name.includes(placeName(frame)) ? "" : placeName(frame);
  return [`${name} `, element("span", "quiet", place)];
}

/**
 * Returns a section of links to lines.
 * @param {View} view
 * @param {string} title
 * @param {Tally<number>} lines groups among `LINES`, with their values
 * @param {(value: number) => string} spell
 */
function lineSection(view, title, lines, spell) {
  const facts = [];
  for (const [line, value] of lines.ranked().slice(0, MAX_FACTS)) {
    const frame = LINES.first[line];
    const name = briefName(view.hottestFrame(LINES, line));
    const label = hasLine(frame) ? [`${placeName(frame)} `, element("span", "quiet", name)] : functionLabel(frame);
    const link = linkTo(view, line, ...label);
    link.title = codeAt(frame);
    facts.push({ figure: spell(value), subject: isStandIn(frame) ? name : link });
  }
  return section(title, facts, lines.size);
}

/** Returns the nodes of a line that are not under another node of that line, and the children of those nodes. */
const nodesAround = latest((/** @type {number} */ line) => {
  const { end, count } = NODES;
  const outermost = [];
  const children = [];
  let node = 0;
  while (node < count) {
    if (lineOfNode(node) !== line) {
      node++;
      continue;
    }
    outermost.push(node);
    for (let child = node + 1; child < end[node]; child = end[child]) children.push(child);
    node = end[node];
  }
  return { outermost, children };
});

const nodeCostsByKey = new DenseTally(FRAMES.line.length);

/**
 * Sums the inclusive costs of some nodes by a key.
 * @param {number[]} nodes
 * @param {import("./costs.js").Costs} costs
 * @param {(node: number) => number} keyOf gives a frame or a group, or -1 to leave the node out
 */
function tallyNodes(nodes, costs, keyOf) {
  for (let index = 0; index < nodes.length; index++) nodeCostsByKey.add(keyOf(nodes[index]), costs.under(nodes[index]));
  return nodeCostsByKey.take();
}

/**
 * Returns a section of called functions, each with a link to its costliest line.
 * @param {View} view
 * @param {string} title
 * @param {Tally<number>} frames the called frames, with their values
 */
function calleeSection(view, title, frames) {
  /** @type {Tally<number>} */
  const functions = new Tally();
  /** @type {Map<number, number>} */
  const costliestFrame = new Map();
  for (const [frame, value] of frames.ranked()) {
    const group = FUNCTIONS.of[frame];
    functions.add(group, value);
    if (!costliestFrame.has(group)) costliestFrame.set(group, frame);
  }
  const facts = [];
  for (const [group, value] of functions.ranked().slice(0, MAX_FACTS)) {
    const frame = costliestFrame.get(group) ?? 0;
    const label = functionLabel(frame);
    const subject = passesCostToCaller(frame) ? element("span", "", ...label) : linkTo(view, LINES.of[frame], ...label);
    subject.title = fullName(frame);
    facts.push({ figure: view.share(value), subject });
  }
  return section(title, facts, functions.size);
}

/**
 * @param {View} view
 * @param {number} line
 */
function callSections(view, line) {
  // In the scope of the user's code, a library's line has only the cost that no line of the user's takes.
  const isLibraryLine = view.isOwn && !isOwnFrame(LINES.first[line]);
  const costs = isLibraryLine ? view.attributedCosts() : view.selection.costs(view.metric);
  const attributed = attributedNodes(view.isOwn);
  const { outermost, children } = nodesAround(line);
  const callers = tallyNodes(outermost, costs, (node) => (NODES.parent[node] < 0 ? -1 : lineOfNode(attributed[NODES.parent[node]])));
  const callees = tallyNodes(children, costs, (node) => NODES.frame[node]);
  const { has_callers } = view.facts;
  return [
    ...calleeSection(view, has_callers ? "Calls" : "Inlined here", callees),
    ...lineSection(view, has_callers ? "Called from" : "Inlined into", callers, (value) => view.share(value)),
  ];
}

/**
 * @param {View} view
 * @param {number} line
 */
function stateSection(view, line) {
  const states = statesOfLine(view, line);
  const minimum = MIN_STATE_FRACTION * view.selfCosts(LINES)[line];
  const facts = states.filter(([, value]) => value >= minimum).map(([words, value]) => ({ figure: view.share(value), subject: words }));
  return section("Spent", facts, states.length);
}

const wakerOf = (/** @type {number} */ sample) => data.states[SAMPLES.state[sample]]?.waker ?? -1;
const wokenSamples = memo(() => [...SAMPLES.node.keys()].filter((sample) => wakerOf(sample) >= 0));

/**
 * The critical path leaves a wait for its waker, so these sections go by the blocked time whatever the ranked metric.
 * @param {View} view
 * @param {number} line
 */
function wakeSections(view, line) {
  const metric = metricWithRole("blocked time");
  if (metric < 0 || !view.facts.is_wall_time) return [];
  const values = view.selection.values(metric);
  const attributed = attributedNodes(view.isOwn);
  const lineOfSample = attributedLines(view.isOwn);
  /** @type {Tally<number>} */
  const wakers = new Tally();
  /** @type {Tally<number>} */
  const woken = new Tally();
  for (const sample of wokenSamples()) {
    const wakingLine = lineOfNode(attributed[wakerOf(sample)]);
    const waitingLine = lineOfSample[sample];
    if (waitingLine === line) wakers.add(wakingLine, values[sample]);
    if (wakingLine === line && waitingLine >= 0) woken.add(waitingLine, values[sample]);
  }
  const time = (/** @type {number} */ value) => view.amount(value, metric);
  return [...lineSection(view, "Its waits were ended by", wakers, time), ...lineSection(view, "It ended the waits of", woken, time)];
}

/** @param {Timing | undefined} timing */
function timingSections(timing) {
  if (!timing) return [];
  const times = DURATIONS.map(({ key, words }) => ({ figure: duration(timing, key), subject: words })).filter(({ figure }) => figure);
  if (timing.untimed) times.push({ figure: amount(timing.untimed), subject: "runs were counted, but not timed" });

  const allSteps = timing.next.reduce((sum, [, count]) => sum + count, 0);
  const successors = [];
  for (const [line, count] of timing.next.toSorted(([, one], [, other]) => other - one)) {
    const link = address.link(lineEntries(line), `${lineName(line)} `, element("span", "quiet", `${amount(count)} ×`));
    successors.push({ figure: percent(count, allSteps), subject: link });
  }
  const sections = [...section("One run", times), ...section("Next line", successors)];
  if (timing.is_in_pieces) sections.push(element("p", "empty", "A run of this line has several pieces. ≥ marks what is of the longest alone."));
  return sections;
}

/** Returns the number of the instruction that each sample is attributed to in a scope, or -1. */
const instructionOfSample = memo((/** @type {boolean} */ isOwn) => unpackIndices(data.samples.instructions[Number(isOwn)], 1));

/**
 * Returns the text of each of a line's instructions, by the instruction's number. Each binary's follow the last one's.
 * @param {number} line a group among `LINES`
 */
function instructionsOfLine(line) {
  /** @type {Map<number, string>} */
  const texts = new Map();
  let firstNumber = 0;
  for (const entry of data.assembly) {
    if (groupOfLine(entry.line) === line) {
      for (const [index, text] of entry.instructions.entries()) texts.set(firstNumber + index, text);
    }
    firstNumber += entry.instructions.length;
  }
  return texts;
}

/**
 * @param {View} view
 * @param {number} line
 * @param {Map<number, string>} instructions
 */
function instructionList(view, line, instructions) {
  const numbers = instructionOfSample(view.isOwn);
  /** @type {Tally<number>} */
  const costs = new Tally();
  for (const sample of samplesOfLine(line, view.isOwn)) {
    if (numbers[sample] >= 0) costs.add(numbers[sample], view.values[sample]);
  }
  const maximum = greatest([...costs.values()]);
  const list = element("ul", "instructions");
  list.ariaLabel = "Instructions";
  for (const [number, text] of instructions) {
    const cost = costs.get(number);
    const figure = element("span", cost ? "figure cost" : "figure", cost ? view.share(cost) : "");
    if (cost) figure.style.setProperty("--strength", `${6 + (49 * cost) / maximum}%`);
    list.append(element("li", "", figure, element("code", "", text)));
  }
  return list;
}

/**
 * @param {View} view
 * @param {number} line a group among `LINES`, or -1
 */
function sectionsOf(view, line) {
  if (line < 0) return [];
  if (view.facts.is_flow) return timingSections(TIMINGS.get(line));
  return [...stateSection(view, line), ...wakeSections(view, line), ...callSections(view, line)];
}

/**
 * @param {View} view
 * @param {import("./choice.js").Choice | undefined} choice
 */
export function drawDetail(view, choice) {
  const line = choice?.group ?? -1;
  // `times` measures a line as a whole, so its instructions have no costs.
  const instructions = line < 0 || view.facts.is_flow ? new Map() : instructionsOfLine(line);
  byId("detail").hidden = false;
  const tab = drawTabs("detail-tabs", "detail", instructions.size ? ["This line", "Instructions"] : ["This line"]);
  if (tab === "instructions") {
    refill(byId("facts"), [instructionList(view, line, instructions)]);
    return;
  }
  const sections = sectionsOf(view, line);
  const hasCost = line >= 0 && view.selfCosts(LINES)[line];
  const emptyMessage = hasCost ? "No caller of this line is known." : `“${view.facts.heading}” has nothing on this line.`;
  refill(byId("facts"), sections.length ? sections : [element("p", "empty", emptyMessage)]);
}
