// The chosen line: how the address names it, and the links that lead to one.

import { address } from "../parts/address.js";
import { NO_LINE, fileEntries, fileInAddress } from "../parts/frame.js";
import { FRAMES, LINES, groupOfLine, hasLine, isOwnFrame } from "./code.js";
import { data } from "./data.js";

/** Code without lines has only a group among `LINES`, and a line on no stack has none. @typedef {{ line?: SourceLine, group: number }} Choice */

/**
 * @param {number} group among `LINES`
 * @returns {Choice}
 */
export function choiceOf(group) {
  const frame = LINES.first[group];
  return { group, line: hasLine(frame) ? [FRAMES.file[frame], FRAMES.line[frame]] : undefined };
}

/** @returns {Choice | undefined} */
export function choiceInAddress() {
  const [file, number, group = -1] = [fileInAddress(data.files), address.number("line"), address.number("cost")];
  if (file >= 0 && number) return { line: [file, number], group: groupOfLine([file, number]) };
  return group in LINES.first ? choiceOf(group) : undefined;
}

/** @param {SourceLine} line */
export function lineEntries([file, number]) {
  return { ...NO_LINE, ...fileEntries(data.files, file), line: String(number) };
}

/** @param {number} group among `LINES` */
export function groupEntries(group) {
  const { line } = choiceOf(group);
  return line ? lineEntries(line) : { ...NO_LINE, cost: String(group) };
}

/**
 * A library's line has its cost only with everything shown, so a link to one may also switch to that.
 * @param {import("./view.js").View} view
 * @param {number} group among `LINES`
 * @param {(Node | string)[]} children
 */
export function linkTo(view, group, ...children) {
  const isHidden = view.isOwn && !isOwnFrame(LINES.first[group]) && !view.charges().totals(LINES)[group];
  return address.link({ ...groupEntries(group), ...(isHidden ? { code: "all" } : {}) }, ...children);
}
