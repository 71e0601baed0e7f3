// The flame graphs, and the call trees that are shown as tables.

import { address } from "../parts/address.js";
import { latest } from "../parts/sums.js";
import { sorted } from "../parts/table.js";
import { Branch } from "./branches.js";
import { groupEntries } from "./choice.js";
import { FUNCTIONS, LINES, NODES, attributedNodes, briefName, fullName, hasLine, isKernel, isOwnFrame, moduleName, placeName } from "./code.js";
import { SAMPLES, samplesOfLine } from "./samples.js";

/** From the top down, a branch with this fraction of the cost starts open. */
const OPEN_FRACTION = 0.25;
/** During a search, a branch starts open if it leads to this fraction of the matching cost. */
const OPEN_FOUND_FRACTION = 0.02;

/** @typedef {import("./view.js").View} View */
/** @typedef {import("./choice.js").Choice} Choice */
/** @typedef {import("./costs.js").Costs} Costs */
/** `isOpen` is missing for a row that has no children. @typedef {{ branch: Branch, id: string, depth: number, isOpen?: boolean }} TreeRow */

const rootOf = latest((/** @type {Costs} */ costs, /** @type {boolean} */ isInverted) => new Branch(costs, isInverted));

/**
 * @param {View} view
 * @param {Branch} branch
 */
function matchesSearch({ search }, branch) {
  return search !== undefined && branch.nodes.some((node) => search.frames[NODES.frame[node]]);
}

/**
 * Returns the chosen line's group among `FUNCTIONS`, if a line with some cost is chosen.
 * @param {View} view
 * @param {Choice | undefined} choice
 */
function chosenFunction(view, choice) {
  if (!choice || choice.group < 0) return undefined;
  return FUNCTIONS.of[view.hottestFrame(LINES, choice.group)];
}

/**
 * Returns the nodes of the chosen line's costliest stack, from the line up to the root.
 * @param {View} view
 * @param {Choice | undefined} choice
 */
function costliestStack({ isOwn, values }, choice) {
  const samples = samplesOfLine(choice?.group ?? -1, isOwn);
  const stack = new Set();
  if (!samples.length) return stack;
  const costliest = samples.reduce((best, sample) => (values[sample] > values[best] ? sample : best));
  const innermostNode = attributedNodes(isOwn)[SAMPLES.node[costliest]];
  for (let node = innermostNode; node >= 0; node = NODES.parent[node]) stack.add(node);
  return stack;
}

/**
 * Returns the class that colours a box of a flame graph.
 * @param {View} view
 * @param {Branch} branch
 */
function shadeOf(view, branch) {
  const frame = branch.frame();
  if (matchesSearch(view, branch)) return "match";
  // The three warm shades mean nothing, and only tell neighbours apart.
  if (view.isOwn ? isOwnFrame(frame) : hasLine(frame)) return `warm-${branch.key % 3}`;
  return isKernel(frame) ? "kernel" : "bare";
}

/**
 * From the top down, the graph shows each cost where it arose, so the library code under the user's is there too.
 * @param {View} view
 * @param {Choice | undefined} choice
 * @param {boolean} isInverted
 * @returns {import("../parts/flame.js").Graph<Branch>}
 */
export function flameGraph(view, choice, isInverted) {
  const root = rootOf(isInverted ? view.attributedCosts() : view.selection.costs(view.metric), isInverted);
  const found = view.search?.costs(view.values, isInverted ? view.isOwn : undefined);
  const chosen = chosenFunction(view, choice);
  return {
    label: isInverted ? "Inverted flame graph" : "Flame graph",
    root,
    children: (branch) => branch.children(),
    key: (branch) => branch.key,
    width: (branch) => branch.total,
    name: (branch) => (branch === root ? "all" : briefName(branch.frame())),
    hint(branch) {
      const where = branch === root ? "all that is on a line" : `${fullName(branch.frame())} · ${moduleName(branch.frame())}`;
      return `${view.share(branch.total)} · ${view.amount(branch.total)} · ${where}`;
    },
    place: (branch) => groupEntries(branch.hottestLine(isInverted ? undefined : attributedNodes(view.isOwn))),
    found(branch) {
      if (!found) return 0;
      return (branch === root ? found.all : branch.totalIn(found)) / branch.total;
    },
    look(branch) {
      if (branch === root) return "bare";
      return shadeOf(view, branch) + (branch.key === chosen ? " chosen" : "");
    },
  };
}

/**
 * Returns a short hash of a row's path, since the address may have to hold many of them.
 * @param {string} parentId
 * @param {number} key
 */
function treeRowId(parentId, key) {
  const parentHash = parseInt(parentId, 36) || 0;
  return (Math.imul(parentHash ^ (key + 1), 0x9e3779b1) >>> 1).toString(36);
}

/**
 * @param {View} view
 * @param {boolean} isInverted
 */
function treeColumns(view, isInverted) {
  const total = (/** @type {TreeRow} */ { branch }) => branch.total;
  const self = (/** @type {TreeRow} */ { branch }) => branch.selfCost();
  const hint = isInverted ? "The self cost of the first function on this path, when it is called this way" : "The inclusive cost";
  /** @type {import("../parts/table.js").Column<TreeRow>[]} */
  const columns = [
    { key: "share", title: "Share", hint, width: 64, value: total, text: (row) => view.share(total(row)), heat: (row) => total(row) / view.whole },
    { key: "amount", title: view.facts.heading, width: 104, value: total, text: (row) => view.amount(total(row), view.metric, true) },
  ];
  if (!isInverted) {
    columns.push({ key: "self", title: "Self", width: 64, value: self, text: (row) => (self(row) ? view.share(self(row)) : "") });
  }
  columns.push(
    { key: "function", title: "Function", look: "tree", text: ({ branch }) => briefName(branch.frame()), tip: ({ branch }) => fullName(branch.frame()) },
    { key: "line", title: "Hottest line", look: "place", text: ({ branch }) => placeName(LINES.first[branch.hottestLine()]) },
  );
  return columns;
}

/**
 * Returns the rows of a call tree that are not hidden under a closed row.
 * @param {View} view
 * @param {boolean} isInverted
 * @param {import("../parts/table.js").Column<TreeRow>[]} columns
 */
function visibleTreeRows(view, isInverted, columns) {
  const toggled = new Set(address.list("toggled"));
  const found = view.search?.costs(view.values, view.isOwn);

  /** @type {(branch: Branch, hasReachedMatch: boolean) => boolean} */
  const startsOpen = (branch, hasReachedMatch) => {
    if (found) return !hasReachedMatch && branch.totalIn(found) >= OPEN_FOUND_FRACTION * found.all;
    return !isInverted && branch.total >= OPEN_FRACTION * view.whole;
  };

  /** @type {TreeRow[]} */
  const rows = [];
  /** @type {(parent: TreeRow, isUnderMatch: boolean) => void} */
  const addChildren = (parent, isUnderMatch) => {
    const branches = parent.branch.children().filter((branch) => !found || branch.totalIn(found));
    /** @type {TreeRow[]} */
    const children = branches.map((branch) => ({ branch, id: treeRowId(parent.id, branch.key), depth: parent.depth + 1 }));
    for (const row of sorted(children, columns)) {
      const hasReachedMatch = isUnderMatch || matchesSearch(view, row.branch);
      if (!row.branch.isLeaf()) row.isOpen = startsOpen(row.branch, hasReachedMatch) !== toggled.has(row.id);
      rows.push(row);
      if (row.isOpen) addChildren(row, hasReachedMatch);
    }
  };
  addChildren({ branch: rootOf(view.attributedCosts(), isInverted), id: "", depth: -1 }, false);
  return rows;
}

/**
 * Returns the index of the row to highlight, or -1. That is the row that was clicked, or else the deepest row on the
 * chosen line's costliest stack, or else any row of the line's function.
 * @param {View} view
 * @param {Choice | undefined} choice
 * @param {TreeRow[]} rows
 * @param {boolean} isInverted
 */
function chosenTreeRow(view, choice, rows, isInverted) {
  const clicked = rows.findIndex(({ id }) => id === address.get("row"));
  if (clicked >= 0) return clicked;
  const stack = isInverted ? new Set() : costliestStack(view, choice);
  const onStack = stack.size ? rows.findLastIndex(({ branch }) => branch.nodes.some((node) => stack.has(node))) : -1;
  if (onStack >= 0) return onStack;
  const chosen = chosenFunction(view, choice);
  return rows.findIndex(({ branch }) => branch.key === chosen);
}

/**
 * @param {View} view
 * @param {Choice | undefined} choice
 * @param {boolean} isInverted
 * @returns {import("../parts/table.js").Content<TreeRow>}
 */
export function callTree(view, choice, isInverted) {
  const columns = treeColumns(view, isInverted);
  const rows = visibleTreeRows(view, isInverted, columns);
  const entriesOf = (/** @type {TreeRow} */ { branch, id }) => ({ ...groupEntries(branch.hottestLine()), row: id });
  return {
    label: isInverted ? "Bottom up" : "Top down",
    columns,
    rows,
    empty: view.emptyMessage(),
    chosen: chosenTreeRow(view, choice, rows, isInverted),
    choose: (row, gesture) => address.change(entriesOf(row), gesture),
    look({ branch }) {
      if (matchesSearch(view, branch)) return "match";
      return view.isOwn && !isOwnFrame(branch.frame()) ? "quiet" : "";
    },
    nesting: {
      depth: ({ depth }) => depth,
      isOpen: ({ isOpen }) => isOpen,
      toggle: (row) => address.change({ ...entriesOf(row), toggled: address.toggled("toggled", row.id) }),
    },
  };
}
