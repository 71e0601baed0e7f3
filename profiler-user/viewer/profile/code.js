// The program's frames and its call tree: what they are called, which belong together, and which pay.

import { invert, memo } from "../parts/sums.js";
import { data, unpackIndices } from "./data.js";

/** Each is -1 where there is none, but a line is 0. */
export const FRAMES = {
  module: unpackIndices(data.frames.module, 1),
  name: unpackIndices(data.frames.name, 1),
  file: unpackIndices(data.frames.file, 1),
  line: unpackIndices(data.frames.line),
};

/** In preorder: what is under a node follows it, up to its `end`. */
export const NODES = (() => {
  const [end, frame] = [unpackIndices(data.nodes.size), unpackIndices(data.nodes.frame)];
  const parent = new Int32Array(end.length);
  for (let node = 0; node < end.length; node++) {
    let above = node - 1;
    while (above >= 0 && end[above] <= node) above = parent[above];
    parent[node] = above;
    end[node] += node;
  }
  return { end, frame, parent, count: end.length };
})();

/** @param {number} frame */
export const hasLine = (frame) => FRAMES.file[frame] >= 0 && FRAMES.line[frame] > 0;
/** @param {number} frame */
export const isOwnFrame = (frame) => hasLine(frame) && data.files[FRAMES.file[frame]].is_own;
/** @param {number} frame */
export const isStandIn = (frame) => FRAMES.module[frame] < 0;
/** @param {number} frame */
export const isKernel = (frame) => !isStandIn(frame) && data.modules[FRAMES.module[frame]].is_kernel;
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
/** @param {number} frame */
export const placeName = (frame) => (hasLine(frame) ? lineName([FRAMES.file[frame], FRAMES.line[frame]]) : fileName(frame));

/**
 * For each node, the innermost one at or above it whose frame passes, or -1.
 * @param {(frame: number) => boolean | number} passes
 */
export function innermost(passes) {
  const { frame, parent, count } = NODES;
  const [passed, found] = [Uint8Array.from(FRAMES.line, (_, index) => Number(passes(index))), new Int32Array(count)];
  for (let node = 0; node < count; node++) found[node] = passed[frame[node]] ? node : parent[node] < 0 ? -1 : found[parent[node]];
  return found;
}

/**
 * For each node, the one that pays for its cost. The kernel's frames have no lines, so their caller does.
 * @type {(isOwn: boolean) => Int32Array}
 */
export const payers = memo((isOwn) => {
  const found = innermost(isOwn ? isOwnFrame : (frame) => !isKernel(frame) && !isStandIn(frame));
  const others = isOwn ? payers(false) : undefined;
  for (let node = 0; node < found.length; node++) if (found[node] < 0) found[node] = others ? others[node] : node;
  return found;
});

/** For each node, the child of its payer that leads to it, or -1. */
export const callees = memo((/** @type {boolean} */ isOwn) => {
  const [{ parent, count }, payer] = [NODES, payers(isOwn)];
  const found = new Int32Array(count);
  for (let node = 0; node < count; node++) {
    found[node] = payer[node] === node ? -1 : payer[node] === parent[node] ? node : found[parent[node]];
  }
  return found;
});

/** Frames that make one row together. */
export class Grouping {
  /** By key. @type {Map<number, number>} */
  groups = new Map();
  /** One frame of each group. @type {number[]} */
  first = [];

  /**
   * @param {string} name
   * @param {(frame: number) => number} key
   */
  constructor(name, key) {
    this.name = name;
    /** By frame. */
    this.of = FRAMES.line.map((_, frame) => {
      if (!this.groups.has(key(frame))) this.groups.set(key(frame), this.first.push(frame) - 1);
      return this.groups.get(key(frame)) ?? 0;
    });
    this.count = this.first.length;
    this.frames = invert(this.of, this.count);
  }

  toString() {
    return this.name;
  }
}

/** @param {SourceLine} line */
const lineKey = ([file, line]) => line * data.files.length + file;
/** @param {number} frame */
const functionInFileKey = (frame) => -1 - (FUNCTIONS.of[frame] * (data.files.length + 1) + FRAMES.file[frame] + 1);

export const EACH_FRAME = new Grouping("frames", (frame) => frame);
export const FUNCTIONS = new Grouping("functions", (frame) => (FRAMES.name[frame] + 1) * (data.modules.length + 1) + FRAMES.module[frame] + 1);
/** Code without lines counts by function, and code without a file by module. */
export const LINES = new Grouping("lines", (frame) => (hasLine(frame) ? lineKey([FRAMES.file[frame], FRAMES.line[frame]]) : functionInFileKey(frame)));
export const FILES = new Grouping("files", (frame) => (FRAMES.file[frame] >= 0 ? FRAMES.file[frame] : -2 - FRAMES.module[frame]));

/**
 * Its group among `LINES`, or -1 if no stack has it.
 * @param {SourceLine} line
 */
export const groupOfLine = (line) => LINES.groups.get(lineKey(line)) ?? -1;
/** @param {number} node */
export const lineOfNode = (node) => LINES.of[NODES.frame[node]];

/** The lines of a file. */
export const textOf = memo((/** @type {number} */ file) => data.texts[data.files[file].text ?? -1]?.split("\n") ?? []);
/** @param {number} frame */
export const codeAt = (frame) => (hasLine(frame) ? (textOf(FRAMES.file[frame])[FRAMES.line[frame] - 1] ?? "").trim() : "");
