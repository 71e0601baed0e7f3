// What a line's cost went to.

import { DenseTally, Tally, memo } from "../parts/sums.js";
import { FUNCTIONS, NODES, briefName, callees, isKernel } from "./code.js";
import { data } from "./data.js";
import { SAMPLES, paidBy } from "./samples.js";

/** A part is named from the first share of its line on, and stands for all of it from the second. */
const [WORTH_NAMING, NEARLY_ALL] = [0.25, 0.9];

const byKey = new DenseTally(Math.max(FUNCTIONS.count, data.activities.length));

/** By sample, the function that its payer called, or -1. The kernel's entry code tells nothing. */
const calledFunctions = memo((/** @type {boolean} */ isOwn) => {
  const [callee, isTelling] = [callees(isOwn), FUNCTIONS.first.map((frame) => !isKernel(frame))];
  return SAMPLES.node.map((node) => {
    const called = node < 0 || callee[node] < 0 ? -1 : FUNCTIONS.of[NODES.frame[callee[node]]];
    return called >= 0 && isTelling[called] ? called : -1;
  });
});

/**
 * A line's own cost, divided by something that each sample has or lacks.
 * @param {import("./view.js").View} view
 * @param {number} line a group among `LINES`
 * @param {Int32Array} keys by sample
 * @param {(key: number) => string} name
 */
function divide({ isOwn, values }, line, keys, name) {
  const [samples, parts] = [paidBy(isOwn)(line), /** @type {Tally<string>} */ (new Tally())];
  for (let index = 0; index < samples.length; index++) byKey.add(keys[samples[index]], values[samples[index]]);
  byKey.take().forEach((value, key) => parts.add(name(key), value));
  return parts.ranked();
}

/**
 * What the threads did on a line.
 * @param {import("./view.js").View} view
 * @param {number} line
 * @param {"doing" | "coarse"} grain
 */
export function doings(view, line, grain) {
  return divide(view, line, SAMPLES.activity, (activity) => data.activities[activity][grain]);
}

/**
 * Such as `in usleep, asleep`.
 * @param {import("./view.js").View} view
 * @param {number} line
 * @param {number} cost its own
 */
export function spent(view, line, cost) {
  const called = divide(view, line, calledFunctions(view.isOwn), (group) => `in ${briefName(FUNCTIONS.first[group])}`);
  const doing = doings(view, line, "coarse").filter(([name]) => name !== "in user code");
  const parts = [doing[0], called[0]].filter((part) => part && part[1] >= WORTH_NAMING * cost);
  return parts.map(([name, part]) => (part >= NEARLY_ALL * cost ? name : `${Math.round((100 * part) / cost)}% ${name}`)).join(", ");
}
