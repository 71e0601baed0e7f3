// A flame graph of any tree, growing downward. Only the rows in sight are in the document.

import { address } from "./address.js";
import { byId, dispatch, element, reveal } from "./dom.js";

const FRAME_PIXELS = 20;
const NARROWEST_PIXELS = 2;
const NARROWEST_LABEL_PIXELS = 24;
const TRUNK_SHARE = 0.9;
/** So many rows are laid out below those in sight. */
const ROWS_AHEAD = 40;

/**
 * @template Box
 * @typedef {object} Graph
 * @property {string} label
 * @property {Box} root
 * @property {(box: Box) => Box[]} children widest first
 * @property {(box: Box) => number} key which tells it from its siblings
 * @property {(box: Box) => number} width
 * @property {(box: Box) => string} name
 * @property {(box: Box) => string} hint
 * @property {(box: Box, frame: HTMLElement) => void} paint
 * @property {(box: Box) => import("./address.js").Entries} place its line
 */

/** `left` and `width` are fractions. @typedef {{ box: unknown, path: string, left: number, width: number, parent?: Placed }} Placed */

export class Flame {
  host = byId("flame");
  canvas = element("div", "frames");
  /** @type {Graph<any> | undefined} */
  graph;
  /** @type {Placed[][]} */
  rows = [];
  /** The row of the frame that is zoomed to. */
  zoomed = 0;
  /** The path of the frame that the keys are on. */
  cursor = "";
  scrolledFor = "";
  note = "";

  constructor() {
    this.host.append(this.canvas);
    this.host.onscroll = () => this.draw();
    this.host.onkeydown = (event) => this.onKey(event);
    this.host.onmouseleave = this.host.onblur = () => (byId("note").textContent = this.note);
    new ResizeObserver(() => this.host.hidden || (this.rows.splice(this.zoomed + 1), this.draw())).observe(this.host);
  }

  /**
   * @template Box
   * @param {Graph<Box>} graph
   */
  show(graph) {
    /** @type {Placed & { box: Box }} */
    let placed = { box: graph.root, path: "", left: 0, width: 1 };
    [this.graph, this.rows, this.note] = [graph, [[placed]], byId("note").textContent ?? ""];
    for (const key of address.get("zoom").split(".")) {
      const box = graph.children(placed.box).find((child) => String(graph.key(child)) === key);
      if (!box) break;
      placed = { box, path: this.pathUnder(placed, key), left: 0, width: 1, parent: placed };
      this.rows.push([placed]);
    }
    this.zoomed = this.rows.length - 1;
    if (this.scrolledFor !== `${graph.label} ${placed.path}`) {
      // Start at the zoomed frame, or else below the runtime's own frames, where the graph branches.
      let top = this.zoomed;
      while (!this.zoomed && this.layOut(top + 1)[top + 1]?.[0].width > TRUNK_SHARE) top++;
      const fit = Math.floor(this.host.clientHeight / FRAME_PIXELS);
      this.layOut(top + fit);
      this.canvas.style.height = `${this.rows.length * FRAME_PIXELS}px`;
      this.host.scrollTop = (top - (this.zoomed ? 2 : Math.floor(fit / 3))) * FRAME_PIXELS;
      [this.scrolledFor, this.cursor] = [`${graph.label} ${placed.path}`, this.rows[top][0].path];
    }
    this.draw();
  }

  /**
   * @param {Placed} parent
   * @param {string | number} key
   */
  pathUnder(parent, key) {
    return parent.path ? `${parent.path}.${key}` : String(key);
  }

  /** @param {number} depth of the last row that is needed */
  layOut(depth) {
    const { graph, rows } = this;
    if (!graph) return rows;
    const [whole, narrowest] = [graph.width(rows[this.zoomed][0].box), NARROWEST_PIXELS / (this.canvas.clientWidth || 1)];
    while (rows.length <= depth) {
      const row = [];
      for (const parent of rows[rows.length - 1]) {
        let { left } = parent;
        for (const box of graph.children(parent.box)) {
          const width = graph.width(box) / whole;
          if (!(width >= narrowest)) break;
          row.push({ box, path: this.pathUnder(parent, graph.key(box)), left, width, parent });
          left += width;
        }
      }
      if (!row.length) break;
      rows.push(row);
    }
    return rows;
  }

  draw() {
    const first = Math.max(0, Math.floor(this.host.scrollTop / FRAME_PIXELS) - 1);
    const last = first + Math.ceil(this.host.clientHeight / FRAME_PIXELS) + 2;
    const [drawn, pixels] = [document.createDocumentFragment(), this.canvas.clientWidth];
    this.layOut(last + ROWS_AHEAD).slice(first, last).forEach((row, index) => {
      for (const placed of row) drawn.append(this.frame(placed, first + index, pixels));
    });
    this.canvas.style.height = `${this.rows.length * FRAME_PIXELS}px`;
    this.canvas.replaceChildren(drawn);
    this.host.setAttribute("aria-activedescendant", "cursor");
  }

  /**
   * @param {Placed} placed
   * @param {number} depth
   * @param {number} pixels of the whole graph
   */
  frame(placed, depth, pixels) {
    const { box, path, left, width } = placed;
    const label = width * pixels >= NARROWEST_LABEL_PIXELS ? (this.graph?.name(box) ?? "") : "";
    const made = element("div", depth < this.zoomed ? "frame above" : "frame", label);
    made.style.cssText = `top:${depth * FRAME_PIXELS}px;left:${100 * left}%;width:${100 * width}%`;
    made.setAttribute("role", "treeitem");
    if (path === this.cursor) Object.assign(made, { id: "cursor" }).setAttribute("aria-label", this.graph?.hint(box) ?? "");
    this.graph?.paint(box, made);
    made.onmouseenter = () => (byId("note").textContent = made.title = this.graph?.hint(box) ?? "");
    made.onclick = () => this.open(placed);
    return made;
  }

  /** @param {Placed} placed */
  open({ box, path }) {
    address.change({ zoom: path, ...(path ? this.graph?.place(box) : {}) });
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const found = this.rows.findIndex((row) => row.some(({ path }) => path === this.cursor));
    const depth = found < 0 ? this.zoomed : found;
    const index = Math.max(0, this.rows[depth].findIndex(({ path }) => path === this.cursor));
    const placed = this.rows[depth][index];
    const go = (/** @type {Placed | undefined} */ to, /** @type {number} */ down) => () => {
      if (!to) return;
      this.cursor = to.path;
      reveal(this.host, (depth + down) * FRAME_PIXELS, FRAME_PIXELS);
      this.draw();
      byId("note").textContent = this.graph?.hint(to.box) ?? "";
    };
    dispatch(event, {
      ArrowUp: go(placed.parent, -1),
      ArrowDown: go(this.rows[depth + 1]?.find(({ parent }) => parent === placed), 1),
      ArrowLeft: go(this.rows[depth][index - 1], 0),
      ArrowRight: go(this.rows[depth][index + 1], 0),
      Enter: () => this.open(placed),
    });
  }
}
