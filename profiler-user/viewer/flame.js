// The flame graph. Its boxes are functions; each knows its hottest line.

import { amount, byId, element, percent } from "./dom.js";
import { Children } from "./model.js";

const ROW_PIXELS = 19;
const NARROWEST_PIXELS = 2;
const TRUNK_SHARE = 0.9;
const NARROWEST_LABEL_PIXELS = 24;

export class Flame {
  /**
   * @param {import("./model.js").Model} model
   * @param {(line: number) => void} choose
   */
  constructor(model, choose) {
    this.model = model;
    this.choose = choose;
    const { parent, frame } = model.data.nodes;
    /** Each box's parent. @type {number[]} */
    this.parents = [];
    /** Each box's function. @type {number[]} */
    this.functions = [];
    /** Each node's box. */
    this.boxOf = new Int32Array(parent.length);
    /** @type {Map<number, number>[]} */
    const boxes = model.functions.first.map(() => new Map());
    for (let node = 0; node < parent.length; node++) {
      const [above, named] = [this.boxOf[parent[node]] ?? -1, model.functions.of[frame[node]]];
      let box = boxes[named].get(above);
      if (box === undefined) {
        box = this.parents.push(above) - 1;
        this.functions.push(named);
        boxes[named].set(above, box);
      }
      this.boxOf[node] = box;
    }
    this.children = new Children(this.parents);
    this.totals = new Float64Array();
    this.zoomed = -1;
    this.scrolledFor = NaN;
    this.query = "";
    /** By function. @type {boolean[]} */
    this.matching = [];
    this.note = "";
    byId("reset").onclick = () => this.zoom(-1);
    byId("flame").onmouseleave = () => (byId("flame-note").textContent = this.note);
    addEventListener("resize", () => this.draw());
  }

  /** Call it after the model has measured. */
  measure() {
    this.totals = new Float64Array(this.parents.length);
    this.boxOf.forEach((box, node) => (this.totals[box] += this.model.nodes.total[node]));
    if (!this.totals[this.zoomed]) this.zoomed = -1;
    this.search(this.query);
  }

  /** @param {string} query */
  search(query) {
    const { model } = this;
    this.query = query;
    this.matching = model.functions.first.map((frame) => query !== "" && model.matches(frame, query));
    const found = query ? model.sum(model.functions.of.map((named) => Number(this.matching[named])), 2).total[1] : 0;
    this.note = query ? `${percent(found, model.whole)} matches` : "Click a frame to zoom in and see its line";
    this.draw();
  }

  /** @param {number} box */
  zoom(box) {
    this.zoomed = box;
    this.draw();
  }

  draw() {
    const host = byId("flame");
    const path = [];
    for (let box = this.zoomed; box >= 0; box = this.parents[box]) path.unshift(box);
    const drawn = document.createDocumentFragment();
    const [whole, pixels] = [this.totals[this.zoomed] ?? this.model.whole, host.clientWidth];
    path.forEach((box, depth) => drawn.appendChild(this.boxAt(box, depth, 0, 1, pixels)).classList.toggle("above", box !== this.zoomed));
    let [rows, trunk] = [path.length, path.length];
    const waiting = [[this.zoomed, path.length, 0]];
    for (const [box, depth, start] of waiting) {
      let left = start;
      const isWide = (/** @type {number} */ child) => (this.totals[child] / whole) * pixels >= NARROWEST_PIXELS;
      for (const child of this.children.of(box).filter(isWide).sort((a, b) => this.totals[b] - this.totals[a])) {
        drawn.append(this.boxAt(child, depth, left, this.totals[child] / whole, pixels));
        waiting.push([child, depth + 1, left]);
        left += this.totals[child] / whole;
        rows = depth + 1;
        if (this.totals[child] > TRUNK_SHARE * whole) trunk = depth + 1;
      }
    }
    host.style.height = `${Math.max(rows * ROW_PIXELS, this.zoomed < 0 ? 0 : host.clientHeight)}px`;
    host.replaceChildren(drawn);
    // Start where the graph branches, below the runtime's own frames; or at the zoomed frame.
    const top = (this.zoomed < 0 ? trunk - 3 : path.length - 2) * ROW_PIXELS;
    if (host.parentElement && this.scrolledFor !== this.zoomed) host.parentElement.scrollTop = top;
    this.scrolledFor = this.zoomed;
    byId("reset").hidden = this.zoomed < 0;
    byId("flame-note").textContent = this.note;
  }

  /**
   * @param {number} box
   * @param {number} depth
   * @param {number} left as a fraction, as is `width`
   * @param {number} width
   * @param {number} pixels of the whole graph
   */
  boxAt(box, depth, left, width, pixels) {
    const { model } = this;
    const frame = model.functions.first[this.functions[box]];
    const name = model.functionName(frame);
    const look = this.matching[this.functions[box]] ? "match" : model.file(frame) ? "" : "bare";
    const made = element("div", `frame ${look}`, width * pixels >= NARROWEST_LABEL_PIXELS ? model.briefName(frame) : "");
    // A file's functions share a hue, between red and yellow.
    const hue = 8 + ((model.data.frames.file[frame] * 17) % 42);
    made.style.cssText = `top:${depth * ROW_PIXELS}px;left:${100 * left}%;width:${100 * width}%;--hue:${hue}`;
    made.onmouseenter = () => {
      const total = this.totals[box];
      byId("flame-note").textContent = `${percent(total, model.whole)} · ${amount(total, model.metric.unit)} · ${name} · ${model.moduleName(frame)}`;
    };
    made.onclick = () => {
      this.zoom(box);
      this.choose(this.hottestLine(box));
    };
    return made;
  }

  /** @param {number} box */
  hottestLine(box) {
    const { lines, data, nodes } = this.model;
    const costs = new Float64Array(lines.first.length);
    this.boxOf.forEach((other, node) => {
      const frame = data.nodes.frame[node];
      // Any real line is a better answer than none.
      if (other === box) costs[lines.of[frame]] += data.frames.line[frame] ? nodes.total[node] : Number.MIN_VALUE;
    });
    return costs.reduce((best, cost, line) => (cost > costs[best] ? line : best), 0);
  }
}
