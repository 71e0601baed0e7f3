// Flame graphs and trees of calls.

import { address } from "../parts/address.js";
import { latest } from "../parts/sums.js";
import { sorted } from "../parts/table.js";
import { Branch } from "./branches.js";
import { groupEntries } from "./choice.js";
import { FUNCTIONS, LINES, NODES, briefName, fullName, hasLine, isKernel, isOwnFrame, moduleName, payers, placeName } from "./code.js";
import { SAMPLES, paidBy } from "./samples.js";

/** From these shares on, a branch starts open: from the top down, and on the way to what was searched for. */
const [OPEN_SHARE, OPEN_FOUND_SHARE] = [0.25, 0.02];

/** @typedef {import("./view.js").View} View */
/** @typedef {import("./choice.js").Choice} Choice */
/** @typedef {{ branch: Branch, id: string, depth: number, isOpen?: boolean }} Twig */

const rootOf = latest((/** @type {import("./costs.js").Costs} */ costs, /** @type {boolean} */ isInverted) => new Branch(costs, isInverted));

/**
 * @param {View} view
 * @param {Branch} branch
 */
const isMatch = ({ search }, branch) => Boolean(search && branch.nodes.some((node) => search.frames[NODES.frame[node]]));

/**
 * @param {View} view
 * @param {Choice | undefined} choice
 */
const chosenFunction = (view, choice) => (choice && choice.group >= 0 ? FUNCTIONS.of[view.hottestFrame(LINES, choice.group)] : NaN);

/**
 * The nodes above and at the place where a line pays the most.
 * @param {View} view
 * @param {Choice | undefined} choice
 */
function heaviestStack({ isOwn, values }, choice) {
  const [samples, stack] = [paidBy(isOwn)(choice?.group ?? -1), new Set()];
  if (!samples.length) return stack;
  const heaviest = samples.reduce((best, sample) => (values[sample] > values[best] ? sample : best));
  for (let node = payers(isOwn)[SAMPLES.node[heaviest]]; node >= 0; node = NODES.parent[node]) stack.add(node);
  return stack;
}

/**
 * From the top down it shows where cost arose, so the library code under the user's is there too.
 * @param {View} view
 * @param {Choice | undefined} choice
 * @param {boolean} isInverted
 * @returns {import("../parts/flame.js").Graph<Branch>}
 */
export function flameGraph(view, choice, isInverted) {
  const [root, payer] = [rootOf(isInverted ? view.charges() : view.selection.costs(view.metric), isInverted), payers(view.isOwn)];
  const [found, chosen] = [view.search?.costs(view.values, isInverted ? view.isOwn : undefined), chosenFunction(view, choice)];
  const name = (/** @type {Branch} */ branch) => (branch === root ? "all" : briefName(branch.frame()));
  return {
    label: isInverted ? "Inverted flame graph" : "Flame graph",
    root,
    children: (branch) => branch.children(),
    key: (branch) => branch.key,
    width: (branch) => branch.total,
    name,
    hint(branch) {
      const where = branch === root ? "all that is on a line" : `${fullName(branch.frame())} · ${moduleName(branch.frame())}`;
      return `${view.share(branch.total)} · ${view.amount(branch.total)} · ${where}`;
    },
    place: (branch) => groupEntries(branch.line(isInverted ? undefined : payer)),
    found: (branch) => (!found ? 0 : (branch === root ? found.all : branch.part(found)) / branch.total),
    look(branch) {
      if (branch === root) return "bare";
      const frame = branch.frame();
      // The shades only tell neighbours apart.
      const shade = (view.isOwn ? isOwnFrame(frame) : hasLine(frame)) ? `warm-${branch.key % 3}` : isKernel(frame) ? "kernel" : "bare";
      return `${isMatch(view, branch) ? "match" : shade}${branch.key === chosen ? " chosen" : ""}`;
    },
  };
}

/**
 * A short name for a path, as the address may have to hold many.
 * @param {string} parent
 * @param {number} key
 */
const twigId = (parent, key) => (Math.imul((parseInt(parent, 36) || 0) ^ (key + 1), 0x9e3779b1) >>> 1).toString(36);

/**
 * @param {View} view
 * @param {boolean} isInverted
 * @returns {import("../parts/table.js").Column<Twig>[]}
 */
function treeColumns(view, isInverted) {
  const total = (/** @type {Twig} */ { branch }) => branch.total;
  const self = (/** @type {Twig} */ { branch }) => branch.self();
  const hint = isInverted ? "What the outermost function pays when it is called this way" : "With all that it calls";
  return [
    { key: "share", title: "Share", hint, width: 64, value: total, text: (twig) => view.share(total(twig)), heat: (twig) => total(twig) / view.whole },
    { key: "amount", title: view.facts.heading, width: 104, value: total, text: (twig) => view.amount(total(twig), view.metric, true) },
    ...(isInverted ? [] : [{ key: "self", title: "Itself", width: 64, value: self, text: (/** @type {Twig} */ twig) => (self(twig) ? view.share(self(twig)) : "") }]),
    { key: "function", title: "Function", look: "tree", text: ({ branch }) => briefName(branch.frame()), tip: ({ branch }) => fullName(branch.frame()) },
    { key: "line", title: "Hottest line", look: "place", text: ({ branch }) => placeName(LINES.first[branch.line()]) },
  ];
}

/**
 * @param {View} view
 * @param {Choice | undefined} choice
 * @param {boolean} isInverted
 * @returns {import("../parts/table.js").Content<Twig>}
 */
export function callTree(view, choice, isInverted) {
  const [columns, toggled] = [treeColumns(view, isInverted), new Set(address.list("toggled"))];
  const found = view.search?.costs(view.values, view.isOwn);
  /** @type {Twig[]} */
  const rows = [];
  /** @type {(parent: Twig, isPastMatch: boolean) => void} */
  const grow = ({ branch, id, depth }, isPastMatch) => {
    const children = branch.children().filter((child) => !found || child.part(found));
    /** @type {Twig[]} */
    const twigs = children.map((child) => ({ branch: child, id: twigId(id, child.key), depth: depth + 1 }));
    for (const twig of sorted(twigs, columns)) {
      const hasMatch = isPastMatch || (Boolean(found) && isMatch(view, twig.branch));
      const startsOpen = found ? !hasMatch && twig.branch.part(found) >= OPEN_FOUND_SHARE * found.all : !isInverted && twig.branch.total >= OPEN_SHARE * view.whole;
      twig.isOpen = twig.branch.isLeaf() ? undefined : startsOpen !== toggled.has(twig.id);
      rows.push(twig);
      if (twig.isOpen) grow(twig, hasMatch);
    }
  };
  grow({ branch: rootOf(view.charges(), isInverted), id: "", depth: -1 }, false);
  const [stack, ofChoice] = [isInverted ? new Set() : heaviestStack(view, choice), chosenFunction(view, choice)];
  const candidates = [
    rows.findIndex(({ id }) => id === address.get("row")),
    stack.size ? rows.findLastIndex(({ branch }) => branch.nodes.some((node) => stack.has(node))) : -1,
    rows.findIndex(({ branch }) => branch.key === ofChoice),
  ];
  return {
    label: isInverted ? "Bottom up" : "Top down",
    columns,
    rows,
    empty: view.lack(),
    chosen: candidates.find((index) => index >= 0),
    choose: ({ branch, id }, gesture) => address.change({ ...groupEntries(branch.line()), row: id }, gesture),
    look: ({ branch }) => (found && isMatch(view, branch) ? "match" : view.isOwn && !isOwnFrame(branch.frame()) ? "quiet" : ""),
    nesting: {
      depth: ({ depth }) => depth,
      isOpen: ({ isOpen }) => isOpen,
      toggle: ({ branch, id }) => address.change({ ...groupEntries(branch.line()), row: id, toggled: address.toggled("toggled", id) }),
    },
  };
}
