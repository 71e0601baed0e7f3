// Values of samples, summed over the call tree.

import { memo, sortByKey } from "../parts/sums.js";
import { NODES, payers } from "./code.js";
import { SAMPLES, scratch } from "./samples.js";

/** @typedef {import("./code.js").Grouping} Grouping */

/** The samples in the order of the nodes that pay for them, or without a scope, of those where they arose. */
const inOrder = memo((/** @type {boolean | undefined} */ isOwn) => {
  const payer = isOwn === undefined ? undefined : payers(isOwn);
  return sortByKey(payer ? SAMPLES.node.map((node) => (node < 0 ? -1 : payer[node])) : SAMPLES.node, NODES.count);
});

/** For each node that is under no other of its group: the group, and where the samples of its subtree start and end. */
const spansOf = memo((/** @type {boolean | undefined} */ isOwn, /** @type {Grouping} */ { of, count }) => {
  const [{ end, frame }, { starts }] = [NODES, inOrder(isOwn)];
  const [spans, lastSpan] = [new Int32Array(3 * NODES.count), new Int32Array(count).fill(-1)];
  let length = 0;
  for (let node = 0; node < end.length; node++) {
    const group = of[frame[node]];
    const until = lastSpan[group] < 0 ? -1 : spans[lastSpan[group] + 2];
    if (starts[end[node]] <= Math.max(until, starts[node])) continue;
    // One that starts where the group's last one ends only makes that longer.
    if (starts[node] > until) {
      lastSpan[group] = length;
      spans[length] = group;
      spans[length + 1] = starts[node];
      length += 3;
    }
    spans[lastSpan[group] + 2] = starts[end[node]];
  }
  return spans.subarray(0, length);
});

/** A subtree's samples lie together, so one running sum gives the cost of any. */
export class Costs {
  /**
   * @param {string} use it ends the life of the last one for this use and scope
   * @param {Float64Array} values by sample
   * @param {boolean} [isOwn] the scope whose payers take the cost, if it is not to stay where it arose
   */
  constructor(use, values, isOwn) {
    const { starts, indices } = inOrder(isOwn);
    this.isOwn = isOwn;
    this.starts = starts;
    this.before = runningSum(scratch(`${use} ${isOwn}`), values, indices);
    this.all = this.before[indices.length];
  }

  /** @param {number} node */
  at(node) {
    return this.before[this.starts[node + 1]] - this.before[this.starts[node]];
  }

  /** @param {number} node */
  under(node) {
    return this.before[this.starts[NODES.end[node]]] - this.before[this.starts[node]];
  }

  /** Each group's cost with all that it calls. A recursion counts once. */
  totals = memo((/** @type {Grouping} */ grouping) => sumSpans(this.before, spansOf(this.isOwn, grouping), grouping.count));
}

/**
 * @param {Float64Array} before which starts with 0
 * @param {Float64Array} values
 * @param {Int32Array} indices
 */
function runningSum(before, values, indices) {
  for (let index = 0; index < indices.length; index++) before[index + 1] = before[index] + values[indices[index]];
  return before;
}

/**
 * @param {Float64Array} before
 * @param {Int32Array} spans
 * @param {number} count of groups
 */
function sumSpans(before, spans, count) {
  const totals = new Float64Array(count);
  for (let span = 0; span < spans.length; span += 3) totals[spans[span]] += before[spans[span + 2]] - before[spans[span + 1]];
  return totals;
}

/**
 * What each group pays itself.
 * @param {Float64Array} values by sample
 * @param {boolean} isOwn
 * @param {Grouping} grouping
 */
export function selfCosts(values, isOwn, { of, count }) {
  const [sums, frames] = [new Float64Array(count), payingFrames(isOwn)];
  for (let sample = 0; sample < values.length; sample++) if (values[sample] && frames[sample] >= 0) sums[of[frames[sample]]] += values[sample];
  return sums;
}

const payingFrames = memo((/** @type {boolean} */ isOwn) => {
  const payer = payers(isOwn);
  return SAMPLES.node.map((node) => (node < 0 ? -1 : NODES.frame[payer[node]]));
});
