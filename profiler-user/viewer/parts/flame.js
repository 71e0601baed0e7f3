// A flame graph of any tree, growing downward. Only the rows in sight are in the document.

import { address } from "./address.js";
import { byId, dispatch, element, reveal, shape } from "./dom.js";

const FRAME_PIXELS = 20;
const NARROWEST_PIXELS = 3;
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
 * @property {(box: Box) => string} look its classes
 * @property {(box: Box) => number} found the part of it that matches a search
 * @property {(box: Box) => import("./address.js").Entries} place its line
 */

/**
 * `left` and `width` are fractions. `rest` is where its children that are too narrow to draw lie, as those two.
 * @typedef {{ box: unknown, path: string, left: number, width: number, parent?: Placed, rest?: number[] }} Placed
 */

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
  /** The first row that is drawn. */
  first = 0;

  constructor() {
    this.host.append(this.canvas);
    this.host.onscroll = () => this.first === this.firstInSight() || this.draw();
    this.canvas.onmousemove = (event) => (byId("note").textContent = this.canvas.title = this.hint(this.at(event)));
    this.canvas.onclick = (event) => this.open(this.at(event));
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
        let [left, rest] = [parent.left, 0];
        for (const box of graph.children(parent.box)) {
          const width = graph.width(box) / whole;
          if (width >= narrowest) row.push({ box, path: this.pathUnder(parent, graph.key(box)), left, width, parent });
          if (width >= narrowest) left += width;
          else rest += width;
        }
        parent.rest = rest >= narrowest ? [left, rest] : undefined;
      }
      if (!row.length) break;
      rows.push(row);
    }
    return rows;
  }

  firstInSight() {
    return Math.max(0, Math.floor(this.host.scrollTop / FRAME_PIXELS) - 1);
  }

  /** Frames that are too narrow for a name are many, so those of one look are one shape. */
  draw() {
    const [{ graph }, first, pixels] = [this, this.firstInSight(), this.canvas.clientWidth];
    const last = first + Math.ceil(this.host.clientHeight / FRAME_PIXELS) + 2;
    const [frames, outlines] = [document.createDocumentFragment(), /** @type {Map<string, string>} */ (new Map())];
    const outline = (/** @type {string} */ look, /** @type {number[]} */ [left, width], top = 0, height = FRAME_PIXELS - 1) =>
      outlines.set(look, `${outlines.get(look) ?? ""}M${left * pixels} ${top}h${width * pixels - 1}v${height}H${left * pixels}z`);
    this.layOut(last + ROWS_AHEAD).slice(first, last).forEach((row, index) => {
      for (const placed of row) {
        const [{ box, left, width, rest }, top] = [placed, (first + index) * FRAME_PIXELS];
        // Without this, calls that are too narrow to draw would pass for their caller's own cost.
        if (rest) outline("bare", rest, top + FRAME_PIXELS, FRAME_PIXELS / 4);
        if (width * pixels >= NARROWEST_LABEL_PIXELS || placed.path === this.cursor) frames.append(this.frame(placed, first + index));
        else outline(graph?.look(box) ?? "", [left, width], top);
      }
    });
    this.first = first;
    this.canvas.style.height = `${(this.rows.length + 1) * FRAME_PIXELS}px`;
    this.canvas.replaceChildren(shape("svg", {}, ...Array.from(outlines, ([look, d]) => shape("path", { class: look, d }))), frames);
    this.host.setAttribute("aria-activedescendant", "cursor");
  }

  /**
   * @param {Placed} placed
   * @param {number} depth
   */
  frame(placed, depth) {
    const [{ box, path, left, width }, found] = [placed, this.graph?.found(placed.box)];
    const made = element("div", `frame ${depth < this.zoomed ? "above" : ""} ${this.graph?.look(box)}`, this.graph?.name(box) ?? "");
    made.style.cssText = `top:${depth * FRAME_PIXELS}px;left:${100 * left}%;width:${100 * width}%;${found ? `--found:${100 * found}%` : ""}`;
    Object.assign(made, { role: "treeitem", ariaLabel: this.hint(placed) }, path === this.cursor && { id: "cursor" });
    return made;
  }

  /** @param {MouseEvent} event */
  at({ x, y }) {
    const canvas = this.canvas.getBoundingClientRect();
    const part = (x - canvas.left) / canvas.width;
    return this.rows[Math.floor((y - canvas.top) / FRAME_PIXELS)]?.find(({ left, width }) => left <= part && part < left + width);
  }

  /** @param {Placed | undefined} placed */
  hint(placed) {
    return (placed && this.graph?.hint(placed.box)) || this.note;
  }

  /** @param {Placed | undefined} placed */
  open(placed) {
    if (placed) address.change({ zoom: placed.path, ...(placed.path ? this.graph?.place(placed.box) : {}) });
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
      byId("note").textContent = this.hint(to);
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
