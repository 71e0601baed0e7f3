// The page of one profile. Each change of the address makes a new `View`, and draws every pane from it.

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

const table = new Table();
const flame = new Flame();
const HAS_OWN_CODE = data.files.some(({ is_own }) => is_own);

/** The ranking of lines and the choice that were drawn last. @type {{ lines: Ranking, choice?: import("./choice.js").Choice } | undefined} */
let shown;

/** @param {Metric} metric */
function missingCallersCaveat({ heading, has_callers, can_have_callers, is_flow }) {
  if (has_callers || is_flow) return "";
  const fix = can_have_callers ? " Record with -g to see them." : "";
  return `“${heading}” was recorded without callers, so only inlining is known.${fix}`;
}

/** @param {Metric} metric */
function tabTitles({ is_flow, is_heap }) {
  const titles = ["Lines", "Functions", "Files"];
  if (!is_flow) titles.push("Flame graph", "Inverted", "Top down", "Bottom up");
  if (is_heap && data.heap) titles.push("Sizes");
  return titles;
}

/**
 * Says how much of the cost matches the search, if there is one.
 * @param {View} view
 */
function searchNote(view) {
  if (!view.search) return "";
  const { inclusive, self } = view.search.among(view.values);
  const withoutCallees = self < inclusive ? `, or ${view.share(self)} without callees` : "";
  return `${view.share(inclusive)} matches${withoutCallees}`;
}

/**
 * @param {Ranking} lines
 * @param {import("./choice.js").Choice | undefined} choice
 */
function drawPane(lines, choice) {
  const { view } = lines;
  const tab = drawTabs("tabs", "tab", tabTitles(view.facts), { zoom: "", toggled: "", row: "", sort: "" });
  const isFlame = tab === "flame-graph" || tab === "inverted";
  showView(isFlame, searchNote(view));
  say("caveat", tab === "sizes" ? "" : missingCallersCaveat(view.facts));
  if (isFlame) flame.show(flameGraph(view, choice, tab === "inverted"));
  else if (tab === "top-down" || tab === "bottom-up") table.show(callTree(view, choice, tab === "bottom-up"));
  else if (tab === "sizes") table.show(sizeTable(view));
  else if (tab === "lines") table.show(lines.content(choice));
  else table.show(new Ranking(view, tab === "files" ? FILES : FUNCTIONS).content(choice));
}

function draw() {
  const isOwn = drawScope(HAS_OWN_CODE, data.opens_on_everything);
  const view = new View(isOwn);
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
 * Chooses the line that is `distance` rows further down the ranking. A distance of 0 chooses the first line.
 * @param {number} distance
 * @param {string} [gesture]
 */
function step(distance, gesture) {
  if (!shown?.lines.rows.length) return;
  const { rows } = shown.lines;
  const current = rows.indexOf(shown.choice?.group ?? -1);
  const next = distance === 0 || current < 0 ? 0 : clamp(current + distance, 0, rows.length - 1);
  address.change(groupEntries(rows[next]), gesture);
}

/** Prepares for the first drag once the page is on the screen. Each metric gets a task, so that input can come between. */
function prepareForDragging() {
  if (!shown) return;
  const { view } = shown.lines;
  for (const metric of [view.metric, ...companions(view)]) setTimeout(prepareRanges, 0, metric);
}

drawRemarks(data);
start({ title: data.title, draw, step });
requestAnimationFrame(() => setTimeout(prepareForDragging));
