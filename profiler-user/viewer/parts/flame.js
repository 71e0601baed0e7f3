// A flame graph of any tree, growing downward. Only the rows in sight are in the document.

import { address } from "./address.js";
import { byId, dispatch, element, reveal, shape } from "./dom.js";

const FRAME_PIXELS = 20;
/** A narrower box is not drawn. */
const MIN_BOX_PIXELS = 3;
/** A narrower box gets no name, and no element of its own. */
const MIN_LABEL_PIXELS = 24;
/** The graph opens below the boxes that have more than this fraction of its width, such as `_start`. */
const TRUNK_FRACTION = 0.9;
/** This many rows are laid out below those in sight. */
const ROWS_AHEAD = 40;

/**
 * @template Box
 * @typedef {object} Graph
 * @property {string} label
 * @property {Box} root
 * @property {(box: Box) => Box[]} children gives a box's children, widest first
 * @property {(box: Box) => number} key tells a box from its siblings
 * @property {(box: Box) => number} width
 * @property {(box: Box) => string} name
 * @property {(box: Box) => string} hint
 * @property {(box: Box) => string} look gives a box's CSS classes
 * @property {(box: Box) => number} found gives the fraction of a box that matches a search
 * @property {(box: Box) => import("./address.js").Entries} place gives the entries that choose a box's line
 */

/** A horizontal extent, in fractions of the graph's width. @typedef {{ left: number, width: number }} Extent */

/**
 * A box with its position. `path` lists the keys from the root down to the box, and `narrowChildren` is the extent of
 * the children that are too narrow to draw.
 * @typedef {Extent & { box: unknown, path: string, parent?: Placed, narrowChildren?: Extent }} Placed
 */

/**
 * @param {Placed} parent
 * @param {string | number} key
 */
function pathUnder(parent, key) {
  return parent.path ? `${parent.path}.${key}` : String(key);
}

export class Flame {
  host = byId("flame");
  canvas = element("div", "frames");
  /** @type {Graph<any> | undefined} */
  graph;
  /** The boxes at each depth that has been laid out. @type {Placed[][]} */
  rows = [];
  /** The depth of the box that is zoomed to. It and its callers have the full width. */
  zoomDepth = 0;
  /** The path of the box that the arrow keys are on. */
  cursor = "";
  /** The graph and the zoom for which the scroll position was last chosen. */
  scrolledFor = "";
  /** The text of the note while no box is pointed at. */
  note = "";
  /** The depth of the first row that is drawn. */
  firstDrawn = 0;

  constructor() {
    this.host.append(this.canvas);
    this.host.onscroll = () => {
      if (this.firstInSight() !== this.firstDrawn) this.draw();
    };
    this.canvas.onmousemove = (event) => {
      this.canvas.title = this.hint(this.boxAt(event));
      byId("note").textContent = this.canvas.title;
    };
    this.canvas.onclick = (event) => this.zoomTo(this.boxAt(event));
    this.host.onkeydown = (event) => this.onKey(event);
    const restoreNote = () => {
      byId("note").textContent = this.note;
    };
    this.host.onmouseleave = restoreNote;
    this.host.onblur = restoreNote;
    new ResizeObserver(() => this.onResize()).observe(this.host);
  }

  onResize() {
    if (this.host.hidden) return;
    // The width decides which boxes are too narrow, so the rows under the zoomed box are laid out again.
    this.rows.splice(this.zoomDepth + 1);
    this.draw();
  }

  /**
   * @template Box
   * @param {Graph<Box>} graph
   */
  show(graph) {
    /** @type {Placed & { box: Box }} */
    let zoomed = { box: graph.root, path: "", left: 0, width: 1 };
    this.graph = graph;
    this.rows = [[zoomed]];
    this.note = byId("note").textContent ?? "";
    for (const key of address.get("zoom").split(".")) {
      const box = graph.children(zoomed.box).find((child) => String(graph.key(child)) === key);
      if (!box) break;
      zoomed = { box, path: pathUnder(zoomed, key), left: 0, width: 1, parent: zoomed };
      this.rows.push([zoomed]);
    }
    this.zoomDepth = this.rows.length - 1;
    const graphAndZoom = `${graph.label} ${zoomed.path}`;
    if (this.scrolledFor !== graphAndZoom) {
      this.scrolledFor = graphAndZoom;
      this.scrollToStart();
    }
    this.draw();
  }

  /** Scrolls to the zoomed box, or without a zoom to where the graph first branches, and puts the cursor there. */
  scrollToStart() {
    const isZoomed = this.zoomDepth > 0;
    const depth = isZoomed ? this.zoomDepth : this.endOfTrunk();
    const rowsInSight = Math.floor(this.host.clientHeight / FRAME_PIXELS);
    this.layOut(depth + rowsInSight);
    this.canvas.style.height = `${this.rows.length * FRAME_PIXELS}px`;
    const rowsAbove = isZoomed ? 2 : Math.floor(rowsInSight / 3);
    this.host.scrollTop = (depth - rowsAbove) * FRAME_PIXELS;
    this.cursor = this.rows[depth][0].path;
  }

  endOfTrunk() {
    for (let depth = 0; ; depth++) {
      this.layOut(depth + 1);
      const nextRow = this.rows[depth + 1];
      if (!nextRow || nextRow[0].width <= TRUNK_FRACTION) return depth;
    }
  }

  /**
   * Lays out further rows, until the one at `depth` or the end of the graph.
   * @param {number} depth
   */
  layOut(depth) {
    const { graph, rows } = this;
    if (!graph) return;
    const whole = graph.width(rows[this.zoomDepth][0].box);
    const minWidth = MIN_BOX_PIXELS / (this.canvas.clientWidth || 1);
    while (rows.length <= depth) {
      const row = [];
      for (const parent of rows[rows.length - 1]) {
        let left = parent.left;
        let narrowWidth = 0;
        for (const box of graph.children(parent.box)) {
          const width = graph.width(box) / whole;
          if (width >= minWidth) {
            row.push({ box, path: pathUnder(parent, graph.key(box)), left, width, parent });
            left += width;
          } else {
            narrowWidth += width;
          }
        }
        parent.narrowChildren = narrowWidth >= minWidth ? { left, width: narrowWidth } : undefined;
      }
      if (!row.length) return;
      rows.push(row);
    }
  }

  firstInSight() {
    return Math.max(0, Math.floor(this.host.scrollTop / FRAME_PIXELS) - 1);
  }

  /** The boxes that are too narrow for a name are many, so all those with one look are drawn as one SVG path. */
  draw() {
    const pixels = this.canvas.clientWidth;
    const first = this.firstInSight();
    const end = first + Math.ceil(this.host.clientHeight / FRAME_PIXELS) + 2;
    this.layOut(end + ROWS_AHEAD);

    const labelled = document.createDocumentFragment();
    /** @type {Map<string, string>} */
    const pathOfLook = new Map();
    /** @type {(look: string, extent: Extent, top: number, height: number) => void} */
    const addRectangle = (look, { left, width }, top, height) => {
      const rectangle = `M${left * pixels} ${top}h${width * pixels - 1}v${height}H${left * pixels}z`;
      pathOfLook.set(look, (pathOfLook.get(look) ?? "") + rectangle);
    };
    for (let depth = first; depth < Math.min(end, this.rows.length); depth++) {
      const top = depth * FRAME_PIXELS;
      for (const placed of this.rows[depth]) {
        // Without this strip, the calls that are too narrow to draw would look like their caller's self cost.
        if (placed.narrowChildren) addRectangle("bare", placed.narrowChildren, top + FRAME_PIXELS, FRAME_PIXELS / 4);
        const hasLabel = placed.width * pixels >= MIN_LABEL_PIXELS || placed.path === this.cursor;
        if (hasLabel) labelled.append(this.labelledBox(placed, depth));
        else addRectangle(this.graph?.look(placed.box) ?? "", placed, top, FRAME_PIXELS - 1);
      }
    }
    const paths = Array.from(pathOfLook, ([look, d]) => shape("path", { class: look, d }));
    this.firstDrawn = first;
    this.canvas.style.height = `${(this.rows.length + 1) * FRAME_PIXELS}px`;
    this.canvas.replaceChildren(shape("svg", {}, ...paths), labelled);
    this.host.setAttribute("aria-activedescendant", "cursor");
  }

  /**
   * @param {Placed} placed
   * @param {number} depth
   */
  labelledBox(placed, depth) {
    const { box, path, left, width } = placed;
    const made = element("div", `frame ${depth < this.zoomDepth ? "above" : ""} ${this.graph?.look(box)}`, this.graph?.name(box) ?? "");
    made.style.cssText = `top:${depth * FRAME_PIXELS}px;left:${100 * left}%;width:${100 * width}%`;
    const found = this.graph?.found(box);
    if (found) made.style.setProperty("--found", `${100 * found}%`);
    made.role = "treeitem";
    made.ariaLabel = this.hint(placed);
    if (path === this.cursor) made.id = "cursor";
    return made;
  }

  /** @param {MouseEvent} event */
  boxAt({ x, y }) {
    const canvas = this.canvas.getBoundingClientRect();
    const fraction = (x - canvas.left) / canvas.width;
    const row = this.rows[Math.floor((y - canvas.top) / FRAME_PIXELS)];
    return row?.find(({ left, width }) => left <= fraction && fraction < left + width);
  }

  /** @param {Placed | undefined} placed */
  hint(placed) {
    return placed && this.graph ? this.graph.hint(placed.box) : this.note;
  }

  /**
   * Zooms to a box and chooses its line. The root has no line.
   * @param {Placed | undefined} placed
   */
  zoomTo(placed) {
    if (!placed) return;
    const line = placed.path ? this.graph?.place(placed.box) : {};
    address.change({ zoom: placed.path, ...line });
  }

  /**
   * @param {Placed | undefined} placed
   * @param {number} depth
   */
  moveCursor(placed, depth) {
    if (!placed) return;
    this.cursor = placed.path;
    reveal(this.host, depth * FRAME_PIXELS, FRAME_PIXELS);
    this.draw();
    byId("note").textContent = this.hint(placed);
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const isCursor = (/** @type {Placed} */ { path }) => path === this.cursor;
    // If the cursor's box is gone, the keys start from the zoomed box.
    const cursorDepth = this.rows.findIndex((row) => row.some(isCursor));
    const depth = cursorDepth < 0 ? this.zoomDepth : cursorDepth;
    const row = this.rows[depth];
    const index = Math.max(0, row.findIndex(isCursor));
    const placed = row[index];
    const firstChild = this.rows[depth + 1]?.find(({ parent }) => parent === placed);
    dispatch(event, {
      ArrowUp: () => this.moveCursor(placed.parent, depth - 1),
      ArrowDown: () => this.moveCursor(firstChild, depth + 1),
      ArrowLeft: () => this.moveCursor(row[index - 1], depth),
      ArrowRight: () => this.moveCursor(row[index + 1], depth),
      Enter: () => this.zoomTo(placed),
    });
  }
}
