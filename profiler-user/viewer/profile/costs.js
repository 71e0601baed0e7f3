// Self costs and inclusive costs: the values of samples, summed over the call tree.
//
// With the samples sorted by their nodes in preorder, the samples of any subtree lie side by side. So one running sum
// gives the cost of every subtree, which keeps a drag on the timeline quick.

import { memo, sortByKey } from "../parts/sums.js";
import { NODES, attributedNodes } from "./code.js";
import { SAMPLES, scratch } from "./samples.js";

/** @typedef {import("./code.js").Grouping} Grouping */

/** A span is three numbers in a row: a group, the position of its first sample, and the position after its last. */
const SPAN_LENGTH = 3;

/** Sorts the samples by the nodes that they are attributed to in a scope, or without a scope by their own nodes. */
const sortedSamples = memo((/** @type {boolean | undefined} */ isOwn) => {
  if (isOwn === undefined) return sortByKey(SAMPLES.node, NODES.count);
  const attributed = attributedNodes(isOwn);
  const nodes = SAMPLES.node.map((node) => (node < 0 ? -1 : attributed[node]));
  return sortByKey(nodes, NODES.count);
});

/** Returns the spans of sorted samples that lie under each group. No two spans of a group overlap, so recursion counts once. */
const spansOf = memo((/** @type {boolean | undefined} */ isOwn, /** @type {Grouping} */ grouping) => {
  const { end, frame } = NODES;
  const { starts } = sortedSamples(isOwn);
  const spans = new Int32Array(SPAN_LENGTH * NODES.count);
  const lastSpanOfGroup = new Int32Array(grouping.count).fill(-1);
  let length = 0;
  for (let node = 0; node < end.length; node++) {
    const group = grouping.of[frame[node]];
    const first = starts[node];
    const last = starts[end[node]];
    const coveredUntil = lastSpanOfGroup[group] < 0 ? -1 : spans[lastSpanOfGroup[group] + 2];
    if (last === first || last <= coveredUntil) continue;
    // A subtree that starts where the group's last span ends only makes that span longer.
    if (first > coveredUntil) {
      lastSpanOfGroup[group] = length;
      spans[length] = group;
      spans[length + 1] = first;
      length += SPAN_LENGTH;
    }
    spans[lastSpanOfGroup[group] + 2] = last;
  }
  return spans.subarray(0, length);
});

/** The cost of each node and of each subtree. */
export class Costs {
  /**
   * @param {string} purpose the last `Costs` with this purpose and scope gives up its memory, and must not be used again
   * @param {Float64Array} values the value of each sample
   * @param {boolean} [isOwn] the scope that attributes the costs; without one, each stays on its sample's node
   */
  constructor(purpose, values, isOwn) {
    const { starts, indices } = sortedSamples(isOwn);
    this.isOwn = isOwn;
    this.starts = starts;
    /** For each position among the sorted samples, the sum of the values before it. */
    this.before = scratch(`${purpose} ${isOwn}`);
    fillRunningSum(this.before, values, indices);
    this.all = this.before[indices.length];
  }

  /**
   * Returns a node's self cost.
   * @param {number} node
   */
  at(node) {
    return this.before[this.starts[node + 1]] - this.before[this.starts[node]];
  }

  /**
   * Returns a node's inclusive cost.
   * @param {number} node
   */
  under(node) {
    return this.before[this.starts[NODES.end[node]]] - this.before[this.starts[node]];
  }

  /** Returns each group's inclusive cost. */
  inclusive = memo((/** @type {Grouping} */ grouping) => sumSpans(this.before, spansOf(this.isOwn, grouping), grouping.count));
}

/**
 * @param {Float64Array} before its first number must be 0
 * @param {Float64Array} values
 * @param {Int32Array} order the indices of the values, in the order in which they are summed
 */
function fillRunningSum(before, values, order) {
  for (let index = 0; index < order.length; index++) before[index + 1] = before[index] + values[order[index]];
}

/**
 * @param {Float64Array} before
 * @param {Int32Array} spans
 * @param {number} groupCount
 */
function sumSpans(before, spans, groupCount) {
  const sums = new Float64Array(groupCount);
  for (let span = 0; span < spans.length; span += SPAN_LENGTH) {
    sums[spans[span]] += before[spans[span + 2]] - before[spans[span + 1]];
  }
  return sums;
}

/** Returns, for each sample, the frame that it is attributed to in a scope, or -1. */
const attributedFrames = memo((/** @type {boolean} */ isOwn) => {
  const attributed = attributedNodes(isOwn);
  return SAMPLES.node.map((node) => (node < 0 ? -1 : NODES.frame[attributed[node]]));
});

/**
 * Returns each group's self cost.
 * @param {Float64Array} values the value of each sample
 * @param {boolean} isOwn
 * @param {Grouping} grouping
 */
export function sumSelfCosts(values, isOwn, { of, count }) {
  const sums = new Float64Array(count);
  const frames = attributedFrames(isOwn);
  for (let sample = 0; sample < values.length; sample++) {
    if (values[sample] && frames[sample] >= 0) sums[of[frames[sample]]] += values[sample];
  }
  return sums;
}
