// A heap profile's live bytes over time, and its histogram of sizes.

import { amount, byId, element } from "./dom.js";

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {(Node | string)[]} children
 */
function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...children);
  return made;
}

/**
 * @param {string} title
 * @param {string} note
 * @param {Element[]} shapes in a square of 100
 * @param {string[]} labels spread under it
 */
function figure(title, note, shapes, labels) {
  return element(
    "figure",
    "",
    element("div", "bar", element("h2", "", title), element("span", "quiet", note)),
    shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title }, ...shapes),
    element("div", "axis", ...labels.map((label) => element("span", "", label))),
  );
}

/**
 * The largest lines, each on top of the one before.
 * @param {HeapHistory} heap
 * @param {(time: number, bytes: number) => string} point
 */
function bands({ span: [from, to], lines }, point) {
  let floor = (lines[0]?.[1] ?? []).map(() => 0);
  const edge = (/** @type {number[]} */ heights) =>
    heights.map((bytes, part) => point(from + ((to - from) * (part + 1)) / heights.length, bytes));
  return lines.map(([name, live], index) => {
    const below = edge(floor).reverse();
    floor = floor.map((bytes, part) => bytes + live[part]);
    const hint = shape("title", {}, `${name}: up to ${amount(Math.max(...live), "bytes")}`);
    return shape("path", { class: `band band-${index}`, d: `M${[...edge(floor), ...below].join("L")}Z` }, hint);
  });
}

/** @param {HeapHistory} heap */
function liveBytes(heap) {
  const points = heap.live_bytes;
  const [end, peak] = [0, 1].map((field) => points.reduce((most, point) => Math.max(most, point[field]), 0));
  const point = (/** @type {number} */ time, /** @type {number} */ bytes) =>
    `${(100 * time) / (end || 1)} ${100 - (100 * bytes) / (peak || 1)}`;
  const outline = points.map(([time, bytes]) => `L${point(time, bytes)}`);
  const area = shape("path", { class: "area", d: `M0 100${outline.join("")}V100Z` });
  const labels = [0, 0.5, 1].map((part) => amount(Math.round(part * end), "nanoseconds"));
  const chart = figure("Live bytes", `peak ${amount(peak, "bytes")}`, [area, ...bands(heap, point)], labels);
  chart.append(element("div", "bands", ...heap.lines.map(([name], index) => element("span", `band-${index}`, name))));
  return chart;
}

/** @param {number[]} counts by power of two */
function sizeHistogram(counts) {
  const first = Math.max(0, counts.findIndex(Boolean));
  const shown = counts.slice(first, counts.findLastIndex(Boolean) + 1);
  const most = shown.reduce((a, b) => Math.max(a, b), 0);
  const size = (/** @type {number} */ index) => amount(2 ** (first + index), "bytes").replace(".0", "");
  const bars = shown.map((count, index) => {
    const [width, height] = [100 / shown.length, count ? Math.max(1.5, (100 * count) / most) : 0];
    const hint = shape("title", {}, `${amount(count, "")} of up to ${size(index)}`);
    return shape("rect", { x: (index + 0.08) * width, y: 100 - height, width: 0.84 * width, height }, hint);
  });
  const note = most ? `most are up to ${size(shown.indexOf(most))}` : "";
  return figure("Sizes", note, bars, shown.length ? [size(0), size(shown.length - 1)] : []);
}

/** @param {HeapHistory} heap */
export function drawCharts(heap) {
  byId("charts").hidden = false;
  byId("charts").replaceChildren(liveBytes(heap), sizeHistogram(heap.sizes));
}
