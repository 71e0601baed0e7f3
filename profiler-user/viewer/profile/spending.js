// How a line's self cost divides among its callees and among thread states.
//
// The words for the states, and the rule for which parts are named, come from lineheat with the data. So a line has the
// same reason here as in `report` and on `record`'s screen.

import { DenseTally, Tally, memo } from "../parts/sums.js";
import { FUNCTIONS, LINES, NODES, briefName, calleeNodes, passesCostToCaller } from "./code.js";
import { data } from "./data.js";
import { SAMPLES, samplesOfLine } from "./samples.js";

/** @typedef {import("./view.js").View} View */
/** The words for a part of a line's cost, and its amount. @typedef {[words: string, amount: number]} Part */

const partsByKey = new DenseTally(Math.max(FUNCTIONS.count, data.states.length));

/** Returns, for each sample, the function that its attributed line called, or -1. The kernel's entry code says nothing. */
const calledFunctions = memo((/** @type {boolean} */ isOwn) => {
  const callees = calleeNodes(isOwn);
  const isInKernel = FUNCTIONS.first.map(passesCostToCaller);
  return SAMPLES.node.map((node) => {
    if (node < 0 || callees[node] < 0) return -1;
    const called = FUNCTIONS.of[NODES.frame[callees[node]]];
    return isInKernel[called] ? -1 : called;
  });
});

/**
 * Divides a line's self cost by a key that each sample has, largest part first. Keys with the same words add up.
 * @param {View} view
 * @param {number} line a group among `LINES`
 * @param {Int32Array} keys the key of each sample, which is negative for a sample that has none
 * @param {(key: number) => string} wordsOf gives the empty text for a key that is to be left out
 * @returns {Part[]}
 */
function divide({ isOwn, values }, line, keys, wordsOf) {
  const samples = samplesOfLine(line, isOwn);
  for (let index = 0; index < samples.length; index++) partsByKey.add(keys[samples[index]], values[samples[index]]);
  /** @type {Tally<string>} */
  const parts = new Tally();
  for (const [key, value] of partsByKey.take()) {
    const words = wordsOf(key);
    if (words) parts.add(words, value);
  }
  return parts.ranked();
}

/**
 * Divides a line's self cost among all the states that its threads were in.
 * @param {View} view
 * @param {number} line a group among `LINES`
 */
export function statesOfLine(view, line) {
  return divide(view, line, SAMPLES.state, (state) => data.states[state].words);
}

/**
 * Lists the parts that are worth naming, such as `70% asleep, 25% blocked in read`.
 * @param {Part[]} parts
 * @param {number} selfCost
 */
function nameMainParts(parts, selfCost) {
  const { min_share, whole_share, max_parts } = data.vocabulary;
  const phrases = [];
  for (const [words, value] of parts.slice(0, max_parts)) {
    const share = (100 * value) / selfCost;
    if (share > whole_share) phrases.push(words);
    else if (share >= min_share) phrases.push(`${Math.round(share)}% ${words}`);
  }
  return phrases.join(", ");
}

/**
 * Returns a line's main callees and then its main thread states, such as `in usleep; asleep`.
 * @param {View} view
 * @param {number} line a group among `LINES`
 */
export function explainLine(view, line) {
  const selfCost = view.selfCosts(LINES)[line];
  // A function and its PLT stub add up.
  const calleeWords = (/** @type {number} */ group) => `in ${briefName(FUNCTIONS.first[group]).replace(/@plt$/, "")}`;
  const stateWords = (/** @type {number} */ state) => (data.states[state].is_notable ? data.states[state].words : "");
  const callees = nameMainParts(divide(view, line, calledFunctions(view.isOwn), calleeWords), selfCost);
  const states = nameMainParts(divide(view, line, SAMPLES.state, stateWords), selfCost);
  return [callees, states].filter(Boolean).join("; ");
}
