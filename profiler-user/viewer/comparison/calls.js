// The differential flame graph.

import { address } from "../parts/address.js";
import { invert, latest, sum } from "../parts/sums.js";
import { amount } from "../parts/words.js";
import { growth, signed } from "./changes.js";

/** The root comes after the calls. */
const treeOf = latest((/** @type {Scope} */ { calls }) => {
  const under = invert(Int32Array.from(calls, ({ caller }) => caller ?? calls.length), calls.length + 1);
  const [before, after] = /** @type {const} */ (["before", "after"]).map((side) => sum(Array.from(under(calls.length), (call) => calls[call].change[side])));
  const root = { caller: null, name: "all", brief: "all", change: { before, after, is_significant: false }, line: null };
  return { under, frames: [...calls, root] };
});

/**
 * A frame is paler if it changed by less than a third.
 * @param {import("./changes.js").Changes} changes
 * @param {(text: string) => boolean} isFound
 * @returns {import("../parts/flame.js").Graph<number>}
 */
export function differentialGraph(changes, isFound) {
  const [{ under, frames }, { unit }, widths] = [treeOf(changes.scope), changes.scope, address.get("widths")];
  const width = (/** @type {number} */ call) => {
    const { before, after } = frames[call].change;
    return widths === "before" ? before : widths === "after" ? after : before + after;
  };
  return {
    label: "Differential flame graph",
    root: frames.length - 1,
    children: (call) => [...under(call)].sort((one, other) => width(other) - width(one)),
    key: (call) => call,
    width,
    name: (call) => frames[call].brief,
    hint(call) {
      const { name, change } = frames[call];
      const doubt = change.is_significant || call === frames.length - 1 ? "" : ", within the noise";
      const difference = signed({ ...change, is_significant: !doubt }, unit) || "no change";
      return `${difference}${doubt} · ${amount(change.before, unit)} → ${amount(change.after, unit)} · ${name}`;
    },
    place(call) {
      const { line } = frames[call];
      return line ? changes.entries({ file: line[0], numbers: line[1], cost: -1 }) : {};
    },
    found: (call) => Number(isFound(frames[call].name) || isFound(frames[call].brief)),
    look(call) {
      const { change } = frames[call];
      const isSlight = Math.abs(growth(change)) < Math.max(change.before, change.after) / 3;
      return !change.is_significant ? "bare" : `${isSlight ? "slightly " : ""}${growth(change) > 0 ? "grown" : "shrunk"}`;
    },
  };
}
