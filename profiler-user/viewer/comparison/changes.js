// The changes between two profiles, as rows of a table and as a source listing.

import { address } from "../parts/address.js";
import { byId } from "../parts/dom.js";
import { NO_LINE, fileEntries, fileInAddress } from "../parts/frame.js";
import { linesToShow } from "../parts/listing.js";
import { greatest, memo } from "../parts/sums.js";
import { tokenize } from "../parts/syntax.js";
import { amount } from "../parts/words.js";

/** @type {Comparison} */
export const comparison = JSON.parse(byId("data").textContent ?? "");

/**
 * A source line, or a function that has no lines. Of `file` and `unresolved`, the one that does not apply is -1.
 * @typedef {object} ChangeSite
 * @property {number} file An index into the scope's files.
 * @property {LineNumbers} numbers
 * @property {number} unresolved An index into the scope's functions without lines.
 */
/** @typedef {ChangeSite & { change: Change }} ChangeRow */
/** @typedef {import("../parts/table.js").Column<ChangeRow>} ChangeColumn */
/** @typedef {import("../parts/listing.js").Listed & { numbers: LineNumbers }} ComparedLine */

/** @param {Change} change */
export const growth = ({ before, after }) => after - before;

/** Returns the lines of one of the page's texts, or none for a text that is missing. */
const linesOfText = memo((/** @type {number | null} */ text) => (text === null ? [] : comparison.texts[text].split("\n")));

/**
 * Formats a difference with its sign, and with a ~ if it is within the noise. The text is empty if nothing changed.
 * @param {Change} change
 * @param {string} unit
 */
export function signed(change, unit) {
  const difference = growth(change);
  if (difference === 0) return "";
  const noiseMark = change.is_significant ? "" : "~ ";
  const sign = difference > 0 ? "+" : "−";
  return noiseMark + sign + amount(Math.abs(difference), unit, true);
}

/**
 * @param {Scope} scope
 * @returns {ChangeRow[]}
 */
function changeRows(scope) {
  /** @type {ChangeRow[]} */
  const rows = [];
  for (const [file, { changes }] of scope.files.entries()) {
    for (const [numbers, change] of changes) rows.push({ file, numbers, unresolved: -1, change });
  }
  for (const [unresolved, [, , change]] of scope.unresolved.entries()) {
    rows.push({ file: -1, numbers: [0, 0], unresolved, change });
  }
  return rows;
}

/**
 * @param {Scope} scope
 * @param {number} largest The size of the scope's largest change.
 * @returns {ChangeColumn}
 */
function differenceColumn(scope, largest) {
  return {
    key: "change",
    title: "Change",
    hint: `${scope.heading}. A ~ marks a change that is within the noise`,
    width: 104,
    value({ change }) {
      // A significant change sorts above all others, unless it is under 1% of the largest.
      const size = Math.abs(growth(change));
      return change.is_significant && size > largest / 100 ? size + largest : size;
    },
    text: ({ change }) => signed(change, scope.unit),
    heat: ({ change }) => (change.is_significant ? growth(change) / largest : 0),
  };
}

/**
 * @param {Scope} scope
 * @param {"before" | "after"} side
 * @param {string} title
 * @returns {ChangeColumn}
 */
function sideColumn(scope, side, title) {
  return {
    key: side,
    title,
    width: 84,
    value: ({ change }) => change[side],
    text: ({ change }) => (change[side] ? amount(change[side], scope.unit, true) : ""),
  };
}

/** The table of changes of one scope, which is either all code or the user's own. */
export class Changes {
  /** @param {Scope} scope */
  constructor(scope) {
    this.scope = scope;
    this.rows = changeRows(scope);
    const largest = greatest(this.rows.map(({ change }) => Math.abs(growth(change))));
    /** The columns of numbers, which the listing shows in its margin too. */
    this.figures = [differenceColumn(scope, largest), sideColumn(scope, "before", "Before"), sideColumn(scope, "after", "After")];
    /** @type {ChangeColumn[]} */
    this.columns = [
      ...this.figures,
      { key: "line", title: "Line", look: "place", text: (row) => this.name(row), tip: ({ file }) => scope.files[file]?.path ?? "" },
      { key: "source", title: "Source", look: "tree", text: (row) => this.code(row) },
    ];
  }

  /**
   * Returns `FILE:LINE`, or the module of a function that has no lines.
   * @param {ChangeSite} site
   */
  name({ file, numbers: [before, after], unresolved }) {
    if (file < 0) {
      const [module] = this.scope.unresolved[unresolved];
      return module;
    }
    const fileName = this.scope.files[file].short;
    if (!after) return `${fileName}:${before} (removed)`;
    if (!before) return `${fileName}:${after} (new)`;
    return `${fileName}:${after}`;
  }

  /**
   * Returns the text of a line, or the name of a function that has no lines.
   * @param {ChangeSite} site
   */
  code({ file, numbers, unresolved }) {
    if (file < 0) {
      const [, name] = this.scope.unresolved[unresolved];
      return name;
    }
    const [before, after] = this.scope.files[file].texts.map((text, side) => linesOfText(text)[numbers[side] - 1]);
    return (after ?? before ?? "").trim();
  }

  /**
   * Returns the entries of the page's address that select `site`.
   * @param {ChangeSite} site
   */
  addressEntries({ file, numbers: [before, after], unresolved }) {
    if (file < 0) return { ...NO_LINE, cost: String(unresolved) };
    const line = after ? { line: String(after) } : { was: String(before) };
    return { ...NO_LINE, ...fileEntries(this.scope.files, file), ...line };
  }

  /**
   * Returns the site that the page's address selects, if it selects one.
   * @returns {ChangeSite | undefined}
   */
  siteInAddress() {
    const file = fileInAddress(this.scope.files);
    if (file >= 0) return { file, numbers: [address.number("was") ?? 0, address.number("line") ?? 0], unresolved: -1 };
    const unresolved = address.number("cost") ?? -1;
    return unresolved in this.scope.unresolved ? { file, numbers: [0, 0], unresolved } : undefined;
  }
}

/**
 * Whether `numbers` are those of the line `wanted`. An address names a line by its later number alone, if it has one.
 * @param {LineNumbers} numbers
 * @param {LineNumbers} wanted
 */
export const isSameLine = ([before, after], [wantedBefore, wantedAfter]) => (wantedAfter ? after === wantedAfter : before === wantedBefore);

/**
 * Returns both versions of a file as one listing, or else the one version whose text is known.
 * @param {ChangedFile} file
 * @returns {ComparedLine[]}
 */
export function comparedLines(file) {
  return file.alignment.length ? linesOfBothVersions(file) : linesOfOneVersion(file);
}

/** @param {number | null} text */
function tokenizeVersion(text) {
  return text === null ? [] : tokenize(comparison.texts[text]);
}

/**
 * @param {ChangedFile} file
 * @returns {ComparedLine[]}
 */
function linesOfOneVersion({ texts, changes }) {
  const [earlierTokens, laterTokens] = texts.map(tokenizeVersion);
  const hasLaterText = texts[1] !== null;
  /** @type {Map<number, LineNumbers>} */
  const linesWithCost = new Map();
  for (const [numbers] of changes) {
    const [before, after] = numbers;
    linesWithCost.set((after || before) - 1, numbers);
  }
  const lineCount = Math.max(earlierTokens.length, laterTokens.length);
  return linesToShow(lineCount, [...linesWithCost.keys()]).map((index) => ({
    numbers: linesWithCost.get(index) ?? (hasLaterText ? [0, index + 1] : [index + 1, 0]),
    tokens: laterTokens[index] ?? earlierTokens[index] ?? [],
  }));
}

/**
 * Expands the ranges of a file's alignment into the numbers of each row.
 * @param {ChangedFile["alignment"]} alignment
 */
function expandAlignment(alignment) {
  /** @type {LineNumbers[]} */
  const rows = [];
  for (const [[before, after], length] of alignment) {
    for (let offset = 0; offset < length; offset++) {
      rows.push([before ? before + offset : 0, after ? after + offset : 0]);
    }
  }
  return rows;
}

/**
 * @param {ChangedFile} file
 * @returns {ComparedLine[]}
 */
function linesOfBothVersions({ texts, alignment, changes }) {
  const [earlierTokens, laterTokens] = texts.map(tokenizeVersion);
  const [earlierLines, laterLines] = texts.map(linesOfText);
  const classOfEdit = (/** @type {LineNumbers} */ [before, after]) => {
    if (!before) return "added";
    if (!after) return "removed";
    return earlierLines[before - 1]?.trim() === laterLines[after - 1]?.trim() ? "" : "edited";
  };
  const rows = expandAlignment(alignment);
  const linesWithCost = new Set(changes.map(([numbers]) => String(numbers)));
  const rowsWithCost = [...rows.keys()].filter((index) => linesWithCost.has(String(rows[index])));
  return linesToShow(rows.length, rowsWithCost).map((index) => {
    const numbers = rows[index];
    const [before, after] = numbers;
    return { numbers, tokens: laterTokens[after - 1] ?? earlierTokens[before - 1] ?? [], look: classOfEdit(numbers) };
  });
}
