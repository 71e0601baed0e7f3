// The page of one profile.

import { address } from "../parts/address.js";
import { clamp, say } from "../parts/dom.js";
import { Flame } from "../parts/flame.js";
import { drawRemarks, drawScope, drawTabs, showView, start } from "../parts/frame.js";
import { Table } from "../parts/table.js";
import { choiceInAddress, groupEntries } from "./choice.js";
import { FILES, FUNCTIONS, LINES } from "./code.js";
import { data } from "./data.js";
import { drawDetail } from "./detail.js";
import { companions } from "./figures.js";
import { drawHeader } from "./header.js";
import { sizeTable } from "./heap.js";
import { Ranking } from "./ranking.js";
import { prepareRanges } from "./selection.js";
import { drawSource } from "./source.js";
import { drawTimeline } from "./timeline.js";
import { callTree, flameGraph } from "./trees.js";
import { View } from "./view.js";

const [table, flame] = [new Table(), new Flame()];
const HAS_OWN_CODE = data.files.some(({ is_own }) => is_own);
const CALL_TABS = ["Flame graph", "Inverted", "Top down", "Bottom up"];

/** @type {{ lines: Ranking, choice?: import("./choice.js").Choice } | undefined} */
let shown;

/** @param {Metric} metric */
function caveat({ heading, has_callers, can_have_callers, is_flow }) {
  if (has_callers || is_flow) return "";
  const remedy = can_have_callers ? " Record with -g to see them." : "";
  return `“${heading}” was recorded without callers, so only inlining is known.${remedy}`;
}

/**
 * @param {Ranking} lines
 * @param {import("./choice.js").Choice | undefined} choice
 */
function drawPane(lines, choice) {
  const { view } = lines;
  const titles = ["Lines", "Functions", "Files", ...(view.facts.is_flow ? [] : CALL_TABS), ...(view.facts.is_heap && data.heap ? ["Sizes"] : [])];
  const tab = drawTabs("tabs", "tab", titles, { zoom: "", toggled: "", row: "", sort: "" });
  const isFlame = tab === "flame-graph" || tab === "inverted";
  const found = view.search?.among(view.values);
  const itself = found && found.itself < found.all ? `, or ${view.share(found.itself)} without callees` : "";
  showView(isFlame, found ? `${view.share(found.all)} matches${itself}` : "");
  say("caveat", tab === "sizes" ? "" : caveat(view.facts));
  if (isFlame) flame.show(flameGraph(view, choice, tab === "inverted"));
  else if (tab === "top-down" || tab === "bottom-up") table.show(callTree(view, choice, tab === "bottom-up"));
  else if (tab === "sizes") table.show(sizeTable(view));
  else table.show((tab === "lines" ? lines : new Ranking(view, tab === "files" ? FILES : FUNCTIONS)).content(choice));
}

function draw() {
  const view = new View(drawScope(HAS_OWN_CODE, data.opens_on_everything));
  const lines = new Ranking(view, LINES);
  const choice = choiceInAddress() ?? lines.opening();
  shown = { lines, choice };
  drawHeader(view);
  drawTimeline(view);
  drawDetail(view, choice);
  drawPane(lines, choice);
  drawSource(lines, choice);
}

/**
 * @param {number} by
 * @param {string} [gesture]
 */
function step(by, gesture) {
  const { rows = [] } = shown?.lines ?? {};
  const at = by ? rows.indexOf(shown?.choice?.group ?? -1) : -1;
  if (rows.length) address.change(groupEntries(rows[at < 0 ? 0 : clamp(at + by, 0, rows.length - 1)]), gesture);
}

/** What can wait until the page is on the screen. */
function afterOpening() {
  const view = shown?.lines.view;
  for (const metric of view ? [view.metric, ...companions(view)] : []) setTimeout(prepareRanges, 0, metric);
}

drawRemarks(data);
start({ title: data.title, draw, step });
requestAnimationFrame(() => setTimeout(afterOpening));
