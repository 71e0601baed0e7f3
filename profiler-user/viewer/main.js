// Joins the panels. The chosen line, metric and thread live in the address, so any view can be linked to.

import { drawCharts } from "./charts.js";
import { drawDetail } from "./detail.js";
import { amount, byId, element } from "./dom.js";
import { Flame } from "./flame.js";
import { Model } from "./model.js";
import { Source } from "./source.js";
import { Ranking } from "./table.js";

const MOST_THREADS = 500;

/** @type {Data} */
const data = JSON.parse(byId("profile").textContent ?? "");
const model = new Model(data);
const flame = new Flame(model, chooseLine);
const ranking = new Ranking(model, chooseLine);
const source = new Source(model, (file) => `${link({ ...placeOf(file, 0), line: "" })}&line=`);
const [metricMenu, threadMenu] = ["metric", "thread"].map((id) => /** @type {HTMLSelectElement} */ (byId(id)));
const searchBox = /** @type {HTMLInputElement} */ (byId("search"));
const defaultMetric = Math.max(0, data.metrics.findIndex((metric) => metric.in_margin));

/** The metric and thread that the model holds. */
let measured = "";
/** Lines with a cost of their own, hottest first. @type {number[]} */
let hotLines = [];
/** @type {number | undefined} */
let chosenLine;

function address() {
  return new URLSearchParams(location.hash.slice(1));
}

/** @param {Record<string, string>} change an empty value removes its key */
function link(change) {
  const entries = Object.entries({ ...Object.fromEntries(address()), ...change }).filter(([, value]) => value);
  return `#${new URLSearchParams(entries)}`.replaceAll("%2F", "/");
}

/**
 * @param {number} file
 * @param {number} number
 */
function placeOf(file, number) {
  const { path } = data.files[file];
  // A header may be in several binaries.
  const copy = data.files.findIndex((other) => other.path === path) === file ? "" : String(file);
  return { file: path, copy, line: String(number), cost: "" };
}

/** @param {number} line */
function chooseLine(line) {
  const frame = model.lines.first[line];
  const number = data.frames.line[frame];
  location.hash = link(number ? placeOf(data.frames.file[frame], number) : { file: "", copy: "", line: "", cost: String(line) });
  followAddress();
}

/**
 * @param {number} metric
 * @param {number} thread
 */
function measure(metric, thread) {
  model.measure(metric, thread);
  [metricMenu.selectedIndex, threadMenu.value, source.file] = [metric, thread < 0 ? "" : String(thread), -1];
  const { own } = model.lines.costs;
  hotLines = [...own.keys()].filter((line) => own[line] > 0).sort((a, b) => own[b] - own[a]);
  const { unit, kernel, unknown, lost } = model.metric;
  const others = Object.entries(model.metric.is_wall_time ? { "on no line": kernel + unknown, lost } : { "in the kernel": kernel, unknown, lost }).filter(([, value]) => value && thread < 0);
  const whole = `${model.metric.is_estimate ? "an estimated " : ""}${amount(model.whole, unit)} ${unit === "samples" ? "samples in user code" : model.metric.name}`;
  byId("totals").textContent = [whole, ...others.map(([place, value]) => `${amount(value, unit)}${model.metric.is_wall_time ? " of it" : ""} ${place}`)].join(" · ");
  flame.measure();
  ranking.draw();
}

function followAddress() {
  const wanted = address();
  const named = data.metrics.findIndex((metric) => metric.name === wanted.get("metric"));
  const [metric, thread] = [named < 0 ? defaultMetric : named, Number(wanted.get("thread") ?? -1)];
  if (measured !== `${metric} ${thread}`) measure(metric, thread in data.threads ? thread : -1);
  measured = `${metric} ${thread}`;

  const isWanted = (/** @type {SourceFile | undefined} */ file) => file?.path === wanted.get("file");
  const copy = Number(wanted.get("copy") ?? -1);
  let [file, number] = [isWanted(data.files[copy]) ? copy : data.files.findIndex(isWanted), Number(wanted.get("line"))];
  chosenLine = model.lines.byKey.get(`${file}:${number}`);
  if (file < 0) {
    const cost = Number(wanted.get("cost") ?? -1);
    const hasText = (/** @type {number} */ line) => data.frames.line[model.lines.first[line]] && model.file(model.lines.first[line])?.text;
    chosenLine = cost in model.lines.first ? cost : (hotLines.find(hasText) ?? hotLines.at(0));
    const frame = model.lines.first[chosenLine ?? -1];
    [file, number] = [data.frames.file[frame], data.frames.line[frame]];
  }
  if (file >= 0 && number) source.show(file, number);
  else if (chosenLine === undefined) source.showNone("", "Nothing was counted.");
  else if (file >= 0) source.showNone(model.functionName(model.lines.first[chosenLine]), "The compiler gave this code no line.");
  else source.showNone(model.functionName(model.lines.first[chosenLine]), "There is no debuginfo for this code.");
  drawDetail(model, chosenLine, chooseLine);
  ranking.mark(chosenLine ?? -1);
}

/** @param {number} step */
function stepThroughHotLines(step) {
  const line = hotLines[Math.max(0, hotLines.indexOf(chosenLine ?? -1) + step)];
  if (line !== undefined) chooseLine(line);
  ranking.table.querySelector(".chosen")?.scrollIntoView({ block: "nearest" });
}

function search() {
  const query = searchBox.value.trim().toLowerCase();
  flame.search(query);
  ranking.update({ query });
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  if (event.key === "Escape") {
    searchBox.value = "";
    searchBox.blur();
    flame.zoomed = -1;
    search();
  }
  if (event.ctrlKey || event.metaKey || event.altKey || event.target === searchBox) return;
  if (event.key === "n" || event.key === "p") stepThroughHotLines(event.key === "n" ? 1 : -1);
  else if (event.key === "/") searchBox.focus();
  else return;
  event.preventDefault();
}

function fillMenus() {
  metricMenu.append(...data.metrics.map((metric) => new Option(metric.name)));
  const costs = new Float64Array(data.threads.length);
  data.samples.thread.forEach((thread, sample) => (costs[thread] += data.samples.values[defaultMetric][sample]));
  const threads = [...new Set(data.samples.thread)].sort((a, b) => costs[b] - costs[a]).slice(0, MOST_THREADS);
  threadMenu.append(new Option("All threads", ""), ...threads.map((thread) => new Option(data.threads[thread], String(thread))));
  threadMenu.hidden = threads.length < 2;
  metricMenu.onchange = () => (location.hash = link({ metric: data.metrics[metricMenu.selectedIndex].name }));
  threadMenu.onchange = () => (location.hash = link({ thread: threadMenu.value }));
}

document.title = `${data.title} · lineheat`;
byId("title").textContent = data.title;
byId("warnings").append(...data.warnings.map((warning) => element("li", "", `Warning: ${warning}`)));
byId("warnings").hidden = data.warnings.length === 0;
byId("next").onclick = () => stepThroughHotLines(1);
byId("previous").onclick = () => stepThroughHotLines(-1);
byId("theme").onclick = () => {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
};
searchBox.oninput = search;
addEventListener("keydown", onKey);
addEventListener("hashchange", followAddress);
fillMenus();
if (data.heap) drawCharts(data.heap);
followAddress();
