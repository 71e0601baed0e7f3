// Values of samples, summed over the call tree.

import { memo } from "../parts/sums.js";
import { NODES, payers } from "./code.js";
import { SAMPLES } from "./samples.js";

/** @typedef {import("./code.js").Grouping} Grouping */

/** By node, with one running sum that gives any subtree's at once. */
export class Costs {
  /**
   * @param {Float64Array} values by sample
   * @param {Int32Array} [payer] by node, where the cost is not to stay there
   */
  constructor(values, payer) {
    const [before, nodes] = [new Float64Array(NODES.count + 1), SAMPLES.node];
    for (let sample = 0; sample < values.length; sample++) {
      if (values[sample] && nodes[sample] >= 0) before[1 + (payer ? payer[nodes[sample]] : nodes[sample])] += values[sample];
    }
    for (let node = 1; node < before.length; node++) before[node] += before[node - 1];
    this.before = before;
    this.all = before[NODES.count];
  }

  /** @param {number} node */
  at(node) {
    return this.before[node + 1] - this.before[node];
  }

  /** @param {number} node */
  under(node) {
    return this.before[NODES.end[node]] - this.before[node];
  }

  /** Each group's cost with all that it calls. A recursion counts once. */
  totals = memo((/** @type {Grouping} */ { of, count }) => {
    const [{ end, frame }, { before }] = [NODES, this];
    const [totals, countedUntil] = [new Float64Array(count), new Int32Array(count)];
    for (let node = 0; node < end.length; ) {
      const cost = before[end[node]] - before[node];
      const group = of[frame[node]];
      if (countedUntil[group] <= node) {
        totals[group] += cost;
        countedUntil[group] = end[node];
      }
      node = cost ? node + 1 : end[node];
    }
    return totals;
  });
}

/**
 * What each group pays itself.
 * @param {Float64Array} values by sample
 * @param {boolean} isOwn
 * @param {Grouping} grouping
 */
export function selfCosts(values, isOwn, { of, count }) {
  const [sums, frames] = [new Float64Array(count), payingFrames(isOwn)];
  for (let sample = 0; sample < values.length; sample++) if (frames[sample] >= 0) sums[of[frames[sample]]] += values[sample];
  return sums;
}

const payingFrames = memo((/** @type {boolean} */ isOwn) => {
  const payer = payers(isOwn);
  return SAMPLES.node.map((node) => (node < 0 ? -1 : NODES.frame[payer[node]]));
});
