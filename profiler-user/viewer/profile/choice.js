// The chosen line: how the address names it, and the links that choose one.

import { address } from "../parts/address.js";
import { NO_LINE, fileEntries, fileInAddress } from "../parts/frame.js";
import { LINES, groupOfLine, hasLine, isOwnFrame, sourceLineOf } from "./code.js";
import { data } from "./data.js";

/**
 * `group` is among `LINES`, and is -1 for a line that no stack has. `line` is missing for code that has no line.
 * @typedef {{ line?: SourceLine, group: number }} Choice
 */

/**
 * @param {number} group among `LINES`
 * @returns {Choice}
 */
export function choiceOf(group) {
  const frame = LINES.first[group];
  return { group, line: hasLine(frame) ? sourceLineOf(frame) : undefined };
}

/** @returns {Choice | undefined} */
export function choiceInAddress() {
  const file = fileInAddress(data.files);
  const number = address.number("line");
  if (file >= 0 && number) {
    /** @type {SourceLine} */
    const line = [data.files[file].canonical, number];
    return { line, group: groupOfLine(line) };
  }
  const group = address.number("cost") ?? -1;
  return group in LINES.first ? choiceOf(group) : undefined;
}

/**
 * Returns the entries of the address that choose a line.
 * @param {SourceLine} line
 */
export function lineEntries([file, number]) {
  return { ...NO_LINE, ...fileEntries(data.files, file), line: String(number) };
}

/**
 * Returns the entries of the address that choose a group among `LINES`.
 * @param {number} group
 */
export function groupEntries(group) {
  const { line } = choiceOf(group);
  return line ? lineEntries(line) : { ...NO_LINE, cost: String(group) };
}

/**
 * A library's line may have no cost in the scope of the user's code, so a link to it also switches to all code.
 * @param {import("./view.js").View} view
 * @param {number} group among `LINES`
 * @param {(Node | string)[]} children
 */
export function linkTo(view, group, ...children) {
  const isHidden = view.isOwn && !isOwnFrame(LINES.first[group]) && !view.inclusiveCosts(LINES)[group];
  const entries = isHidden ? { ...groupEntries(group), code: "all" } : groupEntries(group);
  return address.link(entries, ...children);
}
