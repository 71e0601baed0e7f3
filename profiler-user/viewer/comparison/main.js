// The entry point of the page that compares two profiles. It draws the page from the state in its address.

import { address } from "../parts/address.js";
import { byId, clamp, element, field, say } from "../parts/dom.js";
import { Flame } from "../parts/flame.js";
import { drawRemarks, drawScope, drawTabs, showView, start } from "../parts/frame.js";
import { Listing } from "../parts/listing.js";
import { latest } from "../parts/sums.js";
import { Table, sorted } from "../parts/table.js";
import { amount } from "../parts/words.js";
import { differentialGraph } from "./calls.js";
import { Changes, comparedLines, comparison, isSameLine } from "./changes.js";

/** @typedef {import("./changes.js").ChangeSite} SelectedSite */

const table = new Table();
const flame = new Flame();
const listing = new Listing();
const SCOPES = comparison.scopes.map((scope) => new Changes(scope));

/**
 * The table as it was last drawn, for the keys that move through it. `chosen` is -1 if the selected site has no row.
 * @type {{ changes: Changes, rows: SelectedSite[], chosen: number } | undefined}
 */
let shown;

/** @param {ChangedFile} file */
function missingSourceMessage(file) {
  if (file.texts.every((text) => text === null)) return "The source was not found; name its directory with --source-dir.";
  if (file.is_by_number) return "One side is missing this source, so its lines are matched by their numbers.";
  return "";
}

/** Fills the listing with a file, unless it shows that file already. Returns the line numbers of the listing's rows. */
const fillListing = latest((/** @type {Changes} */ changes, /** @type {number} */ fileIndex) => {
  const file = changes.scope.files[fileIndex];
  if (!file) return [];
  const lines = comparedLines(file);
  const choose = (/** @type {number} */ row, gesture = "") => {
    const site = { file: fileIndex, numbers: lines[row].numbers, unresolved: -1 };
    address.change(changes.addressEntries(site), gesture);
  };
  listing.fill({ ...file, fault: missingSourceMessage(file) }, lines, choose);
  return lines.map(({ numbers }) => numbers);
});

/**
 * @param {Changes} changes
 * @param {SelectedSite | undefined} site
 */
function drawSource(changes, site) {
  const listed = fillListing(changes, site?.file ?? -1);
  if (!site) {
    listing.showNone("", "There is no line to show.");
    return;
  }
  if (site.file < 0) {
    listing.showNone(changes.code(site), `${changes.name(site)} gives no line for this code; it needs debuginfo.`);
    return;
  }
  const positions = new Map(listed.map((numbers, position) => [String(numbers), position]));
  const margins = new Map();
  for (const row of changes.rows) {
    const position = row.file === site.file ? positions.get(String(row.numbers)) : undefined;
    if (position !== undefined) margins.set(position, row);
  }
  listing.mark(changes.figures, margins);
  listing.choose(listed.findIndex((numbers) => isSameLine(numbers, site.numbers)));
}

/**
 * Draws the controls and the notes that depend on the tab.
 * @param {boolean} isFlame
 * @param {number | undefined} matchCount The number of rows that match the search, if there is a search.
 */
function drawTabControls(isFlame, matchCount) {
  const widthSide = address.get("widths");
  field("widths").hidden = !isFlame;
  field("widths").value = widthSide === "before" || widthSide === "after" ? widthSide : "";
  const isMissingCallers = isFlame && !comparison.has_callers;
  say("caveat", isMissingCallers ? "A profile was recorded without callers, so only inlining is known. Record both with -g to see them." : "");
  if (isFlame) {
    showView(true, "Red grew, blue shrank, and grey is within the noise");
  } else if (matchCount !== undefined) {
    showView(false, `Lines that match: ${amount(matchCount)}`);
  } else {
    showView(false, "A ~ marks a change that is within the noise");
  }
}

function draw() {
  const showsOwnCode = drawScope(SCOPES.length > 1, comparison.opens_on_everything);
  const changes = SCOPES[showsOwnCode ? 1 : 0];
  const { columns, scope } = changes;
  const query = address.get("search").trim().toLowerCase();
  const matchesSearch = (/** @type {string} */ text) => query !== "" && text.toLowerCase().includes(query);
  const textColumns = columns.filter((column) => !changes.figures.includes(column));
  const matching = query ? changes.rows.filter((row) => textColumns.some((column) => matchesSearch(column.text(row)))) : [...changes.rows];
  const rows = sorted(matching, columns);
  const site = changes.siteInAddress() ?? rows[0];
  const chosen = rows.findIndex((row) => row.file === site.file && row.unresolved === site.unresolved && isSameLine(row.numbers, site.numbers));
  shown = { changes, rows, chosen };

  byId("summary").replaceChildren(element("strong", "", `${scope.heading}: `), scope.verdict);
  drawRemarks(scope);
  const isFlame = drawTabs("tabs", "tab", ["Lines", "Flame graph"], { zoom: "", sort: "" }) === "flame-graph";
  drawTabControls(isFlame, query ? rows.length : undefined);
  if (isFlame) {
    flame.show(differentialGraph(changes, matchesSearch));
  } else {
    table.show({
      label: "Changes",
      columns,
      rows,
      chosen,
      empty: query ? "Nothing matches. Esc clears the search." : "Neither profile has cost on a line.",
      look: ({ change }) => (change.is_significant ? "" : "quiet"),
      choose: (row, gesture) => address.change(changes.addressEntries(row), gesture),
    });
  }
  drawSource(changes, site);
}

/**
 * Moves the selection by some rows. It goes to the first row if `by` is 0, or if no row is selected.
 * @param {number} by
 * @param {string} [gesture]
 */
function step(by, gesture) {
  if (!shown?.rows.length) return;
  const { changes, rows, chosen } = shown;
  const next = by !== 0 && chosen >= 0 ? clamp(chosen + by, 0, rows.length - 1) : 0;
  address.change(changes.addressEntries(rows[next]), gesture);
}

field("widths").onchange = () => address.change({ widths: field("widths").value });
start({ title: [...new Set(comparison.titles)].join(" → "), draw, step });
