// What changed between two profiles: the lines, their source and the calls.

import { address } from "../parts/address.js";
import { byId } from "../parts/dom.js";
import { NO_LINE, fileEntries, fileInAddress } from "../parts/frame.js";
import { linesToShow } from "../parts/listing.js";
import { greatest, memo } from "../parts/sums.js";
import { tokenize } from "../parts/syntax.js";
import { amount } from "../parts/words.js";

/** @type {Comparison} */
export const comparison = JSON.parse(byId("data").textContent ?? "");

/** A line of a file, or else an index among the functions without lines. @typedef {{ file: number, numbers: LineNumbers, cost: number }} Spot */
/** @typedef {Spot & { change: Change }} Changed */

/** @param {Change} change */
export const growth = ({ before, after }) => after - before;

const linesOfText = memo((/** @type {number | null} */ text) => comparison.texts[text ?? -1]?.split("\n") ?? []);

/**
 * A change within the noise is marked as uncertain.
 * @param {Change} change
 * @param {string} unit
 */
export function signed(change, unit) {
  const size = amount(Math.abs(growth(change)), unit, true);
  return growth(change) ? `${change.is_significant ? "" : "~ "}${growth(change) > 0 ? "+" : "−"}${size}` : "";
}

/** One way to charge the cost. */
export class Changes {
  /** @param {Scope} scope */
  constructor(scope) {
    this.scope = scope;
    /** @type {Changed[]} */
    this.rows = [
      ...scope.files.flatMap(({ changes }, file) => changes.map(([numbers, change]) => ({ file, numbers, change, cost: -1 }))),
      ...scope.unresolved.map(([, , change], cost) => ({ file: -1, numbers: /** @type {LineNumbers} */ ([0, 0]), change, cost })),
    ];
    const most = greatest(this.rows.map(({ change }) => Math.abs(growth(change))));
    /** @type {(key: "before" | "after", title: string) => import("../parts/table.js").Column<Changed>} */
    const side = (key, title) => ({
      key,
      title,
      width: 84,
      value: ({ change }) => change[key],
      text: ({ change }) => (change[key] ? amount(change[key], scope.unit, true) : ""),
    });
    /** @type {import("../parts/table.js").Column<Changed>[]} */
    this.figures = [
      {
        key: "change",
        title: "Change",
        hint: `${scope.heading}. A ~ marks a change that is within the noise`,
        width: 104,
        // What is beyond the noise comes first, unless it is a trifle.
        value: ({ change }) => Math.abs(growth(change)) + (change.is_significant && Math.abs(growth(change)) > most / 100 ? most : 0),
        text: ({ change }) => signed(change, scope.unit),
        heat: ({ change }) => (change.is_significant ? growth(change) / most : 0),
      },
      side("before", "Before"),
      side("after", "After"),
    ];
    /** @type {import("../parts/table.js").Column<Changed>[]} */
    this.columns = [
      ...this.figures,
      { key: "line", title: "Line", look: "place", text: (row) => this.name(row), tip: ({ file }) => scope.files[file]?.path ?? "" },
      { key: "source", title: "Source", look: "tree", text: (row) => this.code(row) },
    ];
  }

  /** @param {Spot} spot */
  name({ file, numbers: [before, after], cost }) {
    if (file < 0) return this.scope.unresolved[cost][0];
    return `${this.scope.files[file].short}:${after || before}${!after ? " (removed)" : !before ? " (new)" : ""}`;
  }

  /** @param {Spot} spot */
  code({ file, numbers, cost }) {
    if (file < 0) return this.scope.unresolved[cost][1];
    const [before, after] = this.scope.files[file].texts.map((text, side) => linesOfText(text)[numbers[side] - 1]);
    return (after ?? before ?? "").trim();
  }

  /** @param {Spot} spot */
  entries({ file, numbers: [before, after], cost }) {
    if (file < 0) return { ...NO_LINE, cost: String(cost) };
    return { ...NO_LINE, ...fileEntries(this.scope.files, file), ...(after ? { line: String(after) } : { was: String(before) }) };
  }

  /** @returns {Spot | undefined} */
  spotInAddress() {
    const [file, cost = -1] = [fileInAddress(this.scope.files), address.number("cost")];
    if (file >= 0) return { file, numbers: [address.number("was") ?? 0, address.number("line") ?? 0], cost: -1 };
    return cost in this.scope.unresolved ? { file, numbers: [0, 0], cost } : undefined;
  }
}

/**
 * Whether `numbers` are those of the line that `wanted` names by one side.
 * @param {LineNumbers} numbers
 * @param {LineNumbers} wanted
 */
export const isLine = (numbers, wanted) => (wanted[1] ? numbers[1] === wanted[1] : numbers[0] === wanted[0]);

/**
 * Both versions of a file as one listing, or the one that is known.
 * @param {ChangedFile} file
 * @returns {(import("../parts/listing.js").Listed & { numbers: LineNumbers })[]}
 */
export function aligned({ texts, alignment, changes }) {
  const tokens = texts.map((text) => (text === null ? [] : tokenize(comparison.texts[text])));
  /** @type {(numbers: LineNumbers) => import("../parts/syntax.js").Tokens} */
  const tokensAt = ([before, after]) => tokens[1][after - 1] ?? tokens[0][before - 1] ?? [];
  if (!alignment.length) {
    const known = new Map(changes.map(([numbers]) => [(numbers[1] || numbers[0]) - 1, numbers]));
    return linesToShow(Math.max(tokens[0].length, tokens[1].length), [...known.keys()]).map((index) => {
      const numbers = known.get(index) ?? (texts[1] === null ? [index + 1, 0] : [0, index + 1]);
      return { numbers, tokens: tokens[1][index] ?? tokens[0][index] ?? [] };
    });
  }
  const rows = alignment.flatMap(([first, length]) =>
    Array.from({ length }, (_, row) => /** @type {LineNumbers} */ (first.map((number) => number && number + row))),
  );
  const [costly, [earlier, later]] = [new Set(changes.map(([numbers]) => String(numbers))), texts.map(linesOfText)];
  const look = (/** @type {LineNumbers} */ [before, after]) =>
    !before ? "added" : !after ? "removed" : earlier[before - 1]?.trim() === later[after - 1]?.trim() ? "" : "edited";
  const indices = linesToShow(rows.length, [...rows.keys()].filter((index) => costly.has(String(rows[index]))));
  return indices.map((index) => ({ numbers: rows[index], tokens: tokensAt(rows[index]), look: look(rows[index]) }));
}
