// The page of two profiles.

import { address } from "../parts/address.js";
import { byId, clamp, element, field, say } from "../parts/dom.js";
import { Flame } from "../parts/flame.js";
import { drawRemarks, drawScope, drawTabs, showView, start } from "../parts/frame.js";
import { Listing } from "../parts/listing.js";
import { latest } from "../parts/sums.js";
import { Table, sorted } from "../parts/table.js";
import { amount } from "../parts/words.js";
import { differentialGraph } from "./calls.js";
import { Changes, aligned, comparison, isLine } from "./changes.js";

/** @typedef {import("./changes.js").Spot} Spot */

const [table, flame, listing] = [new Table(), new Flame(), new Listing()];
const SCOPES = comparison.scopes.map((scope) => new Changes(scope));

/** @type {{ changes: Changes, rows: Spot[], chosen: number } | undefined} */
let shown;

/** Returns the numbers of the lines that are listed. */
const list = latest((/** @type {Changes} */ changes, /** @type {number} */ index) => {
  const file = changes.scope.files[index];
  if (!file) return [];
  const listed = aligned(file);
  const lack = file.texts.every((text) => text === null) ? "The source was not found; name its directory with --source-dir." : "";
  const fault = lack || (file.is_by_number ? "One side lacks this source, so its lines are matched by their numbers." : "");
  const choose = (/** @type {number} */ at, gesture = "") => address.change(changes.entries({ file: index, numbers: listed[at].numbers, cost: -1 }), gesture);
  listing.fill({ ...file, fault }, listed, choose);
  return listed.map(({ numbers }) => numbers);
});

/**
 * @param {Changes} changes
 * @param {Spot | undefined} spot
 */
function drawSource(changes, spot) {
  const listed = list(changes, spot?.file ?? -1);
  if (!spot) return listing.showNone("", "There is no line to show.");
  if (spot.file < 0) return listing.showNone(changes.code(spot), `${changes.name(spot)} gives no line for this code; it needs debuginfo.`);
  const places = new Map(listed.map((numbers, at) => [String(numbers), at]));
  const rows = changes.rows.filter(({ file, numbers }) => file === spot.file && places.has(String(numbers)));
  listing.mark(changes.figures, new Map(rows.map((row) => [places.get(String(row.numbers)) ?? 0, row])));
  listing.choose(listed.findIndex((numbers) => isLine(numbers, spot.numbers)));
}

function draw() {
  const changes = SCOPES[Number(drawScope(SCOPES.length > 1, comparison.opens_on_everything))];
  const [query, { columns, scope }] = [address.get("search").trim().toLowerCase(), changes];
  const isFound = (/** @type {string} */ text) => Boolean(query) && text.toLowerCase().includes(query);
  const rows = sorted(changes.rows.filter((row) => !query || columns.some(({ width, text }) => !width && isFound(text(row)))), columns);
  const spot = changes.spotInAddress() ?? rows[0];
  const chosen = rows.findIndex((row) => row.file === spot.file && row.cost === spot.cost && isLine(row.numbers, spot.numbers));
  shown = { changes, rows, chosen };

  byId("summary").replaceChildren(element("strong", "", `${scope.heading}: `), scope.verdict);
  drawRemarks(scope);
  const isFlame = drawTabs("tabs", "tab", ["Lines", "Flame graph"], { zoom: "", sort: "" }) === "flame-graph";
  Object.assign(field("widths"), { hidden: !isFlame, value: ["before", "after"].find((side) => side === address.get("widths")) ?? "" });
  say("caveat", isFlame && !comparison.has_callers ? "A profile was recorded without callers, so only inlining is known. Record both with -g to see them." : "");
  const key = isFlame ? "Red grew, blue shrank, and grey is within the noise" : "A ~ marks a change that is within the noise";
  showView(isFlame, query && !isFlame ? `Lines that match: ${amount(rows.length)}` : key);
  if (isFlame) {
    flame.show(differentialGraph(changes, isFound));
  } else {
    table.show({
      label: "Changes",
      columns,
      rows,
      chosen,
      empty: query ? "Nothing matches. Esc clears the search." : "Neither profile has cost on a line.",
      look: ({ change }) => (change.is_significant ? "" : "quiet"),
      choose: (row, gesture) => address.change(changes.entries(row), gesture),
    });
  }
  drawSource(changes, spot);
}

/**
 * @param {number} by
 * @param {string} [gesture]
 */
function step(by, gesture) {
  if (!shown?.rows.length) return;
  const { changes, rows, chosen } = shown;
  address.change(changes.entries(rows[by && chosen >= 0 ? clamp(chosen + by, 0, rows.length - 1) : 0]), gesture);
}

field("widths").onchange = () => address.change({ widths: field("widths").value });
start({ title: [...new Set(comparison.titles)].join(" → "), draw, step });
