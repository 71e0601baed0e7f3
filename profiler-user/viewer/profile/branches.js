// The call tree by function, from the top down or inverted. A branch works out its children only when they are wanted.

import { Tally } from "../parts/sums.js";
import { FUNCTIONS, NODES, lineOfNode } from "./code.js";

/** @typedef {import("./costs.js").Costs} Costs */

/** The key of the branch that is above all others. */
const ROOT_KEY = -1;

/** One function on one path of functions. It unites the nodes of the call tree that differ only in their lines. */
export class Branch {
  /** The nodes that the branch unites. @type {number[]} */
  nodes = [];
  /** In an inverted tree, the node whose self cost came through each of `nodes`. @type {number[]} */
  origins = [];
  /** The cost that passes through the branch. */
  total = 0;
  /** @type {Branch[] | undefined} */
  cachedChildren;

  /**
   * @param {Costs} costs
   * @param {boolean} isInverted whether a branch's children are its callers
   * @param {number} key a group among `FUNCTIONS`
   */
  constructor(costs, isInverted, key = ROOT_KEY) {
    this.costs = costs;
    this.isInverted = isInverted;
    this.key = key;
    if (key === ROOT_KEY) this.total = costs.all;
  }

  /** Returns one of the frames of the branch's function. */
  frame() {
    return NODES.frame[this.nodes[0]];
  }

  /** Returns the children, costliest first. */
  children() {
    if (this.cachedChildren) return this.cachedChildren;
    /** @type {Branch[]} */
    const children = [];
    /** @type {Branch[]} */
    const childOfKey = [];
    const add = (/** @type {number} */ node, /** @type {number} */ cost) => {
      const key = FUNCTIONS.of[NODES.frame[node]];
      if (!childOfKey[key]) {
        childOfKey[key] = new Branch(this.costs, this.isInverted, key);
        children.push(childOfKey[key]);
      }
      const child = childOfKey[key];
      child.nodes.push(node);
      child.total += cost;
      return child;
    };
    if (this.isInverted) this.addCallers(add);
    else this.addCallees(add);
    this.cachedChildren = children.sort((one, other) => other.total - one.total || one.key - other.key);
    return this.cachedChildren;
  }

  /** @param {(node: number, cost: number) => Branch} add */
  addCallees(add) {
    const { end, count } = NODES;
    // The root acts as a node before the first, with the whole tree under it.
    for (const node of this.key === ROOT_KEY ? [-1] : this.nodes) {
      const last = node < 0 ? count : end[node];
      for (let child = node + 1; child < last; child = end[child]) {
        const cost = this.costs.under(child);
        if (cost) add(child, cost);
      }
    }
  }

  /** @param {(node: number, cost: number) => Branch} add */
  addCallers(add) {
    const { costs, nodes, origins } = this;
    if (this.key === ROOT_KEY) {
      for (let node = 0; node < NODES.count; node++) {
        if (costs.at(node)) add(node, costs.at(node)).origins.push(node);
      }
    }
    for (let index = 0; index < nodes.length; index++) {
      const caller = NODES.parent[nodes[index]];
      if (caller >= 0) add(caller, costs.at(origins[index])).origins.push(origins[index]);
    }
  }

  isLeaf() {
    if (this.isInverted) return this.nodes.every((node) => NODES.parent[node] < 0);
    return this.nodes.every((node) => this.costs.under(node) <= this.costs.at(node));
  }

  selfCost() {
    return this.nodes.reduce((sum, node) => sum + this.costs.at(node), 0);
  }

  /**
   * Returns the cost that passes through one of the branch's nodes.
   * @param {Costs} costs
   * @param {number} index into `nodes`
   */
  costThrough(costs, index) {
    return this.isInverted ? costs.at(this.origins[index]) : costs.under(this.nodes[index]);
  }

  /**
   * Returns the branch's total in other costs, such as those that match a search.
   * @param {Costs} costs
   */
  totalIn(costs) {
    return this.nodes.reduce((sum, _, index) => sum + this.costThrough(costs, index), 0);
  }

  /**
   * Returns the group among `LINES` that most of the branch's cost went through.
   * @param {Int32Array} [attributed] the attributed node of each node, whose line then counts in its place
   */
  hottestLine(attributed) {
    /** @type {Tally<number>} */
    const lines = new Tally();
    for (const [index, node] of this.nodes.entries()) {
      lines.add(lineOfNode(attributed ? attributed[node] : node), this.costThrough(this.costs, index));
    }
    const [[line]] = lines.ranked();
    return line;
  }
}
