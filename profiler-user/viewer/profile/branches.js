// The call tree by function, from either end. A branch works out its children only when they are wanted.

import { Tally } from "../parts/sums.js";
import { FUNCTIONS, NODES, lineOfNode } from "./code.js";

/** @typedef {import("./costs.js").Costs} Costs */

export class Branch {
  /** Those of the call tree that it unites. @type {number[]} */
  nodes = [];
  /** In an inverted tree, where the cost of each of them arose. @type {number[]} */
  origins = [];
  total = 0;
  /** @type {Branch[] | undefined} */
  known;

  /**
   * @param {Costs} costs
   * @param {boolean} isInverted
   * @param {number} key a group among `FUNCTIONS`, or -1 for the root
   */
  constructor(costs, isInverted, key = -1) {
    this.costs = costs;
    this.isInverted = isInverted;
    this.key = key;
    if (key < 0) this.total = costs.all;
  }

  /** One of its function's. */
  frame() {
    return NODES.frame[this.nodes[0]];
  }

  /** The widest first. */
  children() {
    if (this.known) return this.known;
    const [{ costs, nodes, origins }, { end, frame, parent, count }] = [this, NODES];
    /** @type {Branch[]} */
    const byKey = [];
    const known = (this.known = /** @type {Branch[]} */ ([]));
    const add = (/** @type {number} */ node, /** @type {number} */ cost) => {
      const key = FUNCTIONS.of[frame[node]];
      const child = (byKey[key] ??= known[known.push(new Branch(costs, this.isInverted, key)) - 1]);
      child.nodes.push(node);
      child.total += cost;
      return child;
    };
    if (!this.isInverted) {
      for (const node of this.key < 0 ? [-1] : nodes) {
        for (let child = node + 1; child < (end[node] ?? count); child = end[child]) if (costs.under(child)) add(child, costs.under(child));
      }
    } else if (this.key < 0) {
      for (let node = 0; node < count; node++) if (costs.at(node)) add(node, costs.at(node)).origins.push(node);
    } else {
      for (let index = 0; index < nodes.length; index++) {
        if (parent[nodes[index]] >= 0) add(parent[nodes[index]], costs.at(origins[index])).origins.push(origins[index]);
      }
    }
    return known.sort((one, other) => other.total - one.total || one.key - other.key);
  }

  isLeaf() {
    return !this.nodes.some((node) => (this.isInverted ? NODES.parent[node] >= 0 : this.costs.under(node) > this.costs.at(node)));
  }

  /** What arose in its function itself. */
  self() {
    return this.nodes.reduce((self, node) => self + this.costs.at(node), 0);
  }

  /**
   * Its total by other costs, such as those that match a search.
   * @param {Costs} costs
   */
  part(costs) {
    return this.nodes.reduce((part, node, index) => part + (this.isInverted ? costs.at(this.origins[index]) : costs.under(node)), 0);
  }

  /**
   * The group among `LINES` that most of it went through.
   * @param {Int32Array} [payer] by node, to count the line that pays in its place
   */
  line(payer) {
    const lines = /** @type {Tally<number>} */ (new Tally());
    this.nodes.forEach((node, index) => {
      lines.add(lineOfNode(payer?.[node] ?? node), this.isInverted ? this.costs.at(this.origins[index]) : this.costs.under(node));
    });
    return lines.ranked()[0][0];
  }
}
