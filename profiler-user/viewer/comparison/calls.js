// The differential flame graph, whose frames are coloured by how their inclusive cost changed.

import { address } from "../parts/address.js";
import { invert, latest, sum } from "../parts/sums.js";
import { amount } from "../parts/words.js";
import { growth, signed } from "./changes.js";

/** Returns the frames of a scope, which are its calls followed by a root, and a function that lists a frame's children. */
const differentialTree = latest((/** @type {Scope} */ { calls }) => {
  const root = calls.length;
  const parents = Int32Array.from(calls, ({ caller }) => caller ?? root);
  const childrenOf = invert(parents, root + 1);
  const outermost = Array.from(childrenOf(root), (call) => calls[call].change);
  const change = {
    before: sum(outermost.map(({ before }) => before)),
    after: sum(outermost.map(({ after }) => after)),
    is_significant: false,
  };
  const rootFrame = { caller: null, name: "all", brief: "all", change, line: null };
  return { childrenOf, root, frames: [...calls, rootFrame] };
});

/**
 * Returns the CSS classes of a frame. A frame is paler if its cost changed by less than a third.
 * @param {Change} change
 */
function classesOfChange(change) {
  if (!change.is_significant) return "bare";
  const direction = growth(change) > 0 ? "grown" : "shrunk";
  const isSlight = Math.abs(growth(change)) < Math.max(change.before, change.after) / 3;
  return isSlight ? `slightly ${direction}` : direction;
}

/**
 * @param {import("./changes.js").Changes} changes
 * @param {(text: string) => boolean} matchesSearch
 * @returns {import("../parts/flame.js").Graph<number>}
 */
export function differentialGraph(changes, matchesSearch) {
  const { childrenOf, root, frames } = differentialTree(changes.scope);
  const unit = changes.scope.unit;
  const widthSide = address.get("widths");
  const width = (/** @type {number} */ call) => {
    const { before, after } = frames[call].change;
    if (widthSide === "before") return before;
    if (widthSide === "after") return after;
    return before + after;
  };
  return {
    label: "Differential flame graph",
    root,
    children: (call) => [...childrenOf(call)].sort((one, other) => width(other) - width(one)),
    key: (call) => call,
    width,
    name: (call) => frames[call].brief,
    hint(call) {
      const { name, change } = frames[call];
      // The root has had no significance test, so nothing is said of its noise.
      const isNoise = !change.is_significant && call !== root;
      const difference = signed({ ...change, is_significant: !isNoise }, unit) || "no change";
      const caveat = isNoise ? ", within the noise" : "";
      return `${difference}${caveat} · ${amount(change.before, unit)} → ${amount(change.after, unit)} · ${name}`;
    },
    place(call) {
      const { line } = frames[call];
      if (!line) return {};
      const [file, numbers] = line;
      return changes.addressEntries({ file, numbers, unresolved: -1 });
    },
    found: (call) => Number(matchesSearch(frames[call].name) || matchesSearch(frames[call].brief)),
    look: (call) => classesOfChange(frames[call].change),
  };
}
