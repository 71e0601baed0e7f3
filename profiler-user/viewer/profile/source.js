// The chosen line's file, with the figures of its lines.

import { address } from "../parts/address.js";
import { Listing, linesToShow } from "../parts/listing.js";
import { invert, latest } from "../parts/sums.js";
import { tokenize } from "../parts/syntax.js";
import { sentence } from "../parts/words.js";
import { lineEntries } from "./choice.js";
import { FRAMES, LINES, briefName, fullName, groupOfLine, hasLine, isKernel, isStandIn, moduleName, passesCostToCaller } from "./code.js";
import { data } from "./data.js";

const NEXT_LINES_PIXELS = 84;

const listing = new Listing();
const fileOfLine = Int32Array.from(LINES.first, (frame) => (hasLine(frame) ? FRAMES.file[frame] : -1));
/** Gives a file's groups among `LINES`. */
const linesOfFile = invert(fileOfLine, data.files.length);
const numberOfLine = (/** @type {number} */ line) => FRAMES.line[LINES.first[line]];

/** Fills the listing with a file, unless it has that file already. Returns each line's position there, by its number. */
const listFile = latest((/** @type {number} */ file) => {
  if (file < 0) return new Map();
  const { short, path, text, fault } = data.files[file];
  const tokens = text === null ? [] : tokenize(data.texts[text]);
  const indicesWithCost = Array.from(linesOfFile(file), (line) => numberOfLine(line) - 1);
  const numbers = linesToShow(tokens.length, indicesWithCost).map((index) => index + 1);
  const listed = numbers.map((number) => ({
    numbers: [number],
    // A line without text at least shows its function.
    tokens: tokens[number - 1] ?? [[`in ${briefName(LINES.first[groupOfLine([file, number])])}`, "comment"]],
  }));
  const choose = (/** @type {number} */ position, gesture = "") => address.change(lineEntries([file, numbers[position]]), gesture);
  listing.fill({ short, path, fault: fault ? sentence(fault) : "" }, listed, choose);
  return new Map(numbers.map((number, position) => [number, position]));
});

/** @param {number} frame a frame that has no line */
function whyNoLine(frame) {
  if (isStandIn(frame)) return "This stands for callers that are not known.";
  if (passesCostToCaller(frame)) return "The kernel's functions have no lines. Their cost is on the line that entered the kernel.";
  if (isKernel(frame)) return "The kernel's functions have no lines.";
  if (FRAMES.file[frame] >= 0) return "The compiler gave these instructions no line, as it does where several lines share them.";
  const { advice } = data.modules[FRAMES.module[frame]];
  return advice ? sentence(advice) : `${moduleName(frame)} gives no line for this code.`;
}

/**
 * @param {import("./ranking.js").Ranking} lines
 * @param {import("./choice.js").Choice | undefined} choice
 */
export function drawSource({ view, figures, columns }, choice) {
  const [file, number] = choice?.line ?? [-1, 0];
  // This is called even without a file, so that the last file is listed anew when it is chosen again.
  const positions = listFile(file);
  if (!choice) {
    listing.showNone("", view.emptyMessage());
    return;
  }
  if (!choice.line) {
    const frame = LINES.first[choice.group];
    listing.showNone(fullName(frame), whyNoLine(frame));
    return;
  }
  const linesWithCost = [...linesOfFile(file)].filter((line) => figures.some(({ value }) => value?.(line)));
  const lineAtPosition = new Map(linesWithCost.map((line) => [positions.get(numberOfLine(line)), line]));
  const margin = [...figures];
  const nextLinesColumn = columns.find(({ key }) => key === "next");
  if (nextLinesColumn) margin.push({ ...nextLinesColumn, width: NEXT_LINES_PIXELS, look: "aside" });
  listing.mark(margin, lineAtPosition);
  listing.choose(positions.get(number) ?? -1);
}
