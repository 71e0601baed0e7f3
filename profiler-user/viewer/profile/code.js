// The program's frames and its call tree: their names, how they group into rows, and which frame takes each cost.
//
// The page has two scopes. In the scope of the user's code (`isOwn`), a cost is attributed to the innermost frame in
// the user's files. In the scope of all code, it stays on the innermost frame outside the kernel.

import { invert, memo } from "../parts/sums.js";
import { data, unpackIndices } from "./data.js";

/** The facts of each frame. A missing module, name or file is -1, and a missing line is 0. */
export const FRAMES = {
  module: unpackIndices(data.frames.module, 1),
  name: unpackIndices(data.frames.name, 1),
  // A source that is in several binaries is one file, as in lineheat's other outputs.
  file: unpackIndices(data.frames.file, 1).map((file) => (file < 0 ? file : data.files[file].canonical)),
  line: unpackIndices(data.frames.line),
};

function unpackNodes() {
  const frame = unpackIndices(data.nodes.frame);
  const end = unpackIndices(data.nodes.size).map((size, node) => node + size);
  const parent = new Int32Array(end.length);
  for (let node = 0; node < end.length; node++) {
    // The parent is the nearest earlier node whose subtree has not ended yet.
    let above = node - 1;
    while (above >= 0 && end[above] <= node) above = parent[above];
    parent[node] = above;
  }
  return { end, frame, parent, count: end.length };
}

/** The call tree in preorder. The nodes under a node follow it, up to its `end`. The parent of a root is -1. */
export const NODES = unpackNodes();

/** @param {number} frame */
export const hasLine = (frame) => FRAMES.file[frame] >= 0 && FRAMES.line[frame] > 0;
const COMPILER_MADE = new Set(data.compiler_made);
/** @param {number} frame */
export const isOwnFrame = (frame) => hasLine(frame) && data.files[FRAMES.file[frame]].is_own && !COMPILER_MADE.has(FRAMES.name[frame]);
/**
 * Whether a frame stands for the missing callers of a truncated stack.
 * @param {number} frame
 */
export const isStandIn = (frame) => FRAMES.module[frame] < 0;
/** @param {number} frame */
export const isKernel = (frame) => !isStandIn(frame) && data.modules[FRAMES.module[frame]].is_kernel;
/**
 * Whether a frame's cost goes to the line that entered the kernel.
 * @param {number} frame
 */
export const passesCostToCaller = (frame) => !isStandIn(frame) && data.modules[FRAMES.module[frame]].passes_cost_to_caller;
/** @param {number} frame */
export const moduleName = (frame) => data.modules[FRAMES.module[frame]]?.name ?? "";
/** @param {number} frame */
export const fullName = (frame) => data.functions[FRAMES.name[frame]] ?? `[${moduleName(frame)}]`;
/** @param {number} frame */
export const briefName = (frame) => data.brief_names[FRAMES.name[frame]] ?? fullName(frame);
/** @param {number} frame */
export const fileName = (frame) => data.files[FRAMES.file[frame]]?.short ?? moduleName(frame);
/** @param {SourceLine} line */
export const lineName = ([file, line]) => `${data.files[file].short}:${line}`;
/** @type {(frame: number) => SourceLine} */
export const sourceLineOf = (frame) => [FRAMES.file[frame], FRAMES.line[frame]];
/** @param {number} frame */
export const placeName = (frame) => (hasLine(frame) ? lineName(sourceLineOf(frame)) : fileName(frame));

/**
 * Returns 1 for each frame that passes a test, and 0 for each other frame.
 * @param {(frame: number) => unknown} passes
 */
export function frameMask(passes) {
  return Uint8Array.from(FRAMES.line, (_, frame) => (passes(frame) ? 1 : 0));
}

/**
 * Returns, for each node, the innermost node at or above it whose frame is in the mask, or -1.
 * @param {Uint8Array} mask
 */
export function innermost(mask) {
  const { frame, parent, count } = NODES;
  const found = new Int32Array(count);
  for (let node = 0; node < count; node++) {
    if (mask[frame[node]]) found[node] = node;
    else found[node] = parent[node] < 0 ? -1 : found[parent[node]];
  }
  return found;
}

/**
 * Returns, for each node, the node that its cost is attributed to in a scope.
 * @type {(isOwn: boolean) => Int32Array}
 */
export const attributedNodes = memo((isOwn) => {
  const takesCost = isOwn ? isOwnFrame : (/** @type {number} */ frame) => !passesCostToCaller(frame) && !isStandIn(frame);
  const found = innermost(frameMask(takesCost));
  // A stack with no frame of the user's is attributed as in the scope of all code.
  const fallback = isOwn ? attributedNodes(false) : undefined;
  for (let node = 0; node < found.length; node++) {
    if (found[node] < 0) found[node] = fallback ? fallback[node] : node;
  }
  return found;
});

/** Returns, for each node, the child of its attributed node that leads to it. A node that keeps its cost has -1. */
export const calleeNodes = memo((/** @type {boolean} */ isOwn) => {
  const { parent, count } = NODES;
  const attributed = attributedNodes(isOwn);
  const callees = new Int32Array(count);
  for (let node = 0; node < count; node++) {
    if (attributed[node] === node) callees[node] = -1;
    else if (attributed[node] === parent[node]) callees[node] = node;
    else callees[node] = callees[parent[node]];
  }
  return callees;
});

/** A division of all frames into groups, each of which makes one row of a table. */
export class Grouping {
  /** The group of each key. @type {Map<number, number>} */
  groups = new Map();
  /** The first frame of each group. @type {number[]} */
  first = [];

  /**
   * @param {string} name
   * @param {(frame: number) => number} keyOf gives the same number for the frames of one group
   */
  constructor(name, keyOf) {
    this.name = name;
    /** The group of each frame. */
    this.of = new Int32Array(FRAMES.line.length);
    for (let frame = 0; frame < this.of.length; frame++) {
      const key = keyOf(frame);
      let group = this.groups.get(key);
      if (group === undefined) {
        group = this.first.length;
        this.first.push(frame);
        this.groups.set(key, group);
      }
      this.of[frame] = group;
    }
    this.count = this.first.length;
    /** Gives the frames of a group. */
    this.frames = invert(this.of, this.count);
  }

  /** `memo` tells its arguments apart by their text. */
  toString() {
    return this.name;
  }
}

// Each key packs two indices into one number. An index that can be -1 is shifted by one.
/** @param {SourceLine} line */
const lineKey = ([file, line]) => line * data.files.length + file;
/** @param {number} frame */
const functionKey = (frame) => (FRAMES.name[frame] + 1) * (data.modules.length + 1) + FRAMES.module[frame] + 1;
/**
 * The key is negative, so that it cannot equal a line's.
 * @param {number} frame
 */
const functionInFileKey = (frame) => -1 - (FUNCTIONS.of[frame] * (data.files.length + 1) + FRAMES.file[frame] + 1);

export const EACH_FRAME = new Grouping("frames", (frame) => frame);
export const FUNCTIONS = new Grouping("functions", functionKey);
/** Code without a line is grouped by its function. */
export const LINES = new Grouping("lines", (frame) => (hasLine(frame) ? lineKey(sourceLineOf(frame)) : functionInFileKey(frame)));
/** Code without a file is grouped by its module. */
export const FILES = new Grouping("files", (frame) => (FRAMES.file[frame] >= 0 ? FRAMES.file[frame] : -2 - FRAMES.module[frame]));

/**
 * Returns a line's group among `LINES`, or -1 if no stack has the line.
 * @param {SourceLine} line
 */
export const groupOfLine = (line) => LINES.groups.get(lineKey(line)) ?? -1;
/**
 * Returns a node's group among `LINES`.
 * @param {number} node
 */
export const lineOfNode = (node) => LINES.of[NODES.frame[node]];

/** Returns the lines of a file's text. There are none if the page does not have the text. */
export const textOf = memo((/** @type {number} */ file) => {
  const { text } = data.files[file];
  return text === null ? [] : data.texts[text].split("\n");
});

/**
 * Returns the source text of a frame's line, without its indentation.
 * @param {number} frame
 */
export function codeAt(frame) {
  if (!hasLine(frame)) return "";
  const text = textOf(FRAMES.file[frame])[FRAMES.line[frame] - 1];
  return text?.trim() ?? "";
}
