// The chosen line's file, with the figures of its lines.

import { address } from "../parts/address.js";
import { Listing, linesToShow } from "../parts/listing.js";
import { invert, latest } from "../parts/sums.js";
import { tokenize } from "../parts/syntax.js";
import { sentence } from "../parts/words.js";
import { lineEntries } from "./choice.js";
import { FRAMES, LINES, briefName, fullName, groupOfLine, hasLine, isKernel, moduleName } from "./code.js";
import { data } from "./data.js";

const listing = new Listing();
const linesOfFile = invert(Int32Array.from(LINES.first, (frame) => (hasLine(frame) ? FRAMES.file[frame] : -1)), data.files.length);

/** Returns where each line is in the listing, by its number. */
const list = latest((/** @type {number} */ file) => {
  if (file < 0) return new Map();
  const { short, path, text, fault } = data.files[file];
  const tokens = text === null ? [] : tokenize(data.texts[text]);
  const indices = linesToShow(tokens.length, Array.from(linesOfFile(file), (line) => FRAMES.line[LINES.first[line]] - 1));
  const listed = indices.map((index) => ({
    numbers: [index + 1],
    // Without its text, a line at least has its function.
    tokens: tokens[index] ?? [[`in ${briefName(LINES.first[groupOfLine([file, index + 1])])}`, "comment"]],
  }));
  const choose = (/** @type {number} */ at, gesture = "") => address.change(lineEntries([file, indices[at] + 1]), gesture);
  listing.fill({ short, path, fault: fault ? sentence(fault) : "" }, listed, choose);
  return new Map(indices.map((index, at) => [index + 1, at]));
});

/** @param {number} frame which has no line */
function whyNoLine(frame) {
  const advice = data.modules[FRAMES.module[frame]]?.advice;
  if (isKernel(frame)) return "The kernel's functions have no lines. Their cost is on the line that entered the kernel.";
  if (!moduleName(frame)) return "This stands for callers that are not known.";
  if (FRAMES.file[frame] >= 0) return "The compiler gave these instructions no line, as it does where several lines share them.";
  return advice ? sentence(advice) : `${moduleName(frame)} gives no line for this code.`;
}

/**
 * @param {import("./ranking.js").Ranking} lines
 * @param {import("./choice.js").Choice | undefined} choice
 */
export function drawSource({ view, figures, columns }, choice) {
  const [file, number] = choice?.line ?? [-1, 0];
  const places = list(file);
  if (!choice) return listing.showNone("", view.lack());
  if (!choice.line) return listing.showNone(fullName(LINES.first[choice.group]), whyNoLine(LINES.first[choice.group]));
  const costly = [...linesOfFile(file)].filter((line) => figures.some(({ value }) => value?.(line)));
  const next = columns.filter(({ key }) => key === "next").map((column) => ({ ...column, width: 84, look: "aside" }));
  listing.mark([...figures, ...next], new Map(costly.map((line) => [places.get(FRAMES.line[LINES.first[line]]), line])));
  listing.choose(places.get(number) ?? -1);
}
