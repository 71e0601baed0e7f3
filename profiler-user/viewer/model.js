// Costs by line, function and file, for one metric and thread at a time.

/** @typedef {{ own: Float64Array, total: Float64Array }} Costs */
/** @typedef {"lines" | "functions" | "files"} Kind */

/** Frames that count as one thing. */
class Grouping {
  /**
   * @param {number} frames how many there are
   * @param {(frame: number) => string} keyOf
   */
  constructor(frames, keyOf) {
    /** @type {Map<string, number>} */
    this.byKey = new Map();
    /** Each group's first frame. @type {number[]} */
    this.first = [];
    /** Each frame's group. */
    this.of = Int32Array.from({ length: frames }, (_, frame) => {
      const key = keyOf(frame);
      if (!this.byKey.has(key)) this.byKey.set(key, this.first.push(frame) - 1);
      return /** @type {number} */ (this.byKey.get(key));
    });
    /** @type {Costs} */
    this.costs = { own: new Float64Array(), total: new Float64Array() };
  }
}

/** Links from each node of a tree to its children. The roots hang from -1. */
export class Children {
  /** @param {ArrayLike<number>} parents */
  constructor(parents) {
    this.head = new Int32Array(parents.length + 1).fill(-1);
    this.next = new Int32Array(parents.length);
    for (let node = 0; node < parents.length; node++) {
      this.next[node] = this.head[parents[node] + 1];
      this.head[parents[node] + 1] = node;
    }
  }

  /** @param {number} node */
  of(node) {
    const children = [];
    for (let child = this.head[node + 1]; child >= 0; child = this.next[child]) children.push(child);
    return children;
  }
}

export class Model {
  /** @param {Data} data */
  constructor(data) {
    this.data = data;
    const { module, name, file, line } = data.frames;
    const functionKey = (/** @type {number} */ frame) => `${module[frame]} ${name[frame]}`;
    this.functions = new Grouping(module.length, functionKey);
    this.files = new Grouping(module.length, (frame) => (file[frame] < 0 ? `in ${module[frame]}` : `${file[frame]}`));
    // Cost without a line goes by function.
    this.lines = new Grouping(module.length, (frame) => (line[frame] ? `${file[frame]}:${line[frame]}` : functionKey(frame)));
    this.children = new Children(data.nodes.parent);
    this.metric = data.metrics[0];
    /** The sum over the chosen threads. */
    this.whole = 0;
    /** By node. @type {Costs} */
    this.nodes = { own: new Float64Array(), total: new Float64Array() };
  }

  /**
   * @param {number} metric
   * @param {number} thread -1 for all
   */
  measure(metric, thread) {
    const { samples, nodes } = this.data;
    const own = new Float64Array(nodes.parent.length);
    this.metric = this.data.metrics[metric];
    samples.values[metric].forEach((value, sample) => {
      if (thread < 0 || samples.thread[sample] === thread) own[samples.node[sample]] += value;
    });
    const total = own.slice();
    const { is_wall_time, kernel, unknown, lost } = this.metric;
    this.whole = is_wall_time && thread < 0 ? kernel + unknown + lost : 0;
    for (let node = total.length - 1; node >= 0; node--) {
      if (nodes.parent[node] < 0) this.whole += total[node];
      else total[nodes.parent[node]] += total[node];
    }
    this.nodes = { own, total };
    for (const grouping of [this.lines, this.functions, this.files]) grouping.costs = this.sum(grouping.of, grouping.first.length);
  }

  /**
   * Recursion counts once: only a group's outermost node on a path adds to its total.
   * @param {Int32Array} groupOf by frame
   * @param {number} groups
   * @returns {Costs}
   */
  sum(groupOf, groups) {
    const { parent, frame } = this.data.nodes;
    const { head, next } = this.children;
    const costs = { own: new Float64Array(groups), total: new Float64Array(groups) };
    const onPath = new Int32Array(groups);
    let node = head[0];
    while (node >= 0) {
      const group = groupOf[frame[node]];
      costs.own[group] += this.nodes.own[node];
      if (onPath[group]++ === 0) costs.total[group] += this.nodes.total[node];
      let following = head[node + 1];
      for (; following < 0 && node >= 0; node = parent[node]) {
        onPath[groupOf[frame[node]]]--;
        following = next[node];
      }
      node = following;
    }
    return costs;
  }

  /**
   * The lines that call or inline `line`, and those it does, with the cost on that way.
   * @param {number} line
   */
  neighbours(line) {
    const { parent, frame } = this.data.nodes;
    /** @type {Map<number, number>[]} */
    const [callers, callees] = [new Map(), new Map()];
    // Under recursion the line is on a path many times: callers count at its outermost node.
    const isInside = new Uint8Array(parent.length);
    const below = new Int32Array(parent.length).fill(-1);
    for (let node = 0; node < parent.length; node++) {
      const [above, here] = [parent[node], this.lines.of[frame[node]]];
      const caller = above < 0 ? -1 : this.lines.of[frame[above]];
      if (here === line && caller >= 0 && !isInside[above]) callers.set(caller, (callers.get(caller) ?? 0) + this.nodes.total[node]);
      isInside[node] = here === line ? 1 : (isInside[above] ?? 0);
      below[node] = here === line ? -1 : caller === line ? here : (below[above] ?? -1);
      if (below[node] >= 0) callees.set(below[node], (callees.get(below[node]) ?? 0) + this.nodes.own[node]);
    }
    return { callers, callees };
  }

  /**
   * The line that stands for a function or file: its hottest.
   * @param {Kind} kind
   * @param {number} group
   */
  hottestLine(kind, group) {
    const { own, total } = this.lines.costs;
    const lines = this.lines.of.filter((_, frame) => this[kind].of[frame] === group);
    const hasLine = (/** @type {number} */ line) => Math.sign(this.data.frames.line[this.lines.first[line]]);
    return lines.sort((a, b) => hasLine(b) - hasLine(a) || own[b] - own[a] || total[b] - total[a])[0];
  }

  /** @param {number} frame */
  moduleName(frame) {
    return this.data.modules[this.data.frames.module[frame]] ?? "";
  }

  /** @param {number} frame */
  functionName(frame) {
    return this.data.functions[this.data.frames.name[frame]] ?? `[${this.moduleName(frame)}]`;
  }

  /** The function's name as the terminal shows it. @param {number} frame */
  briefName(frame) {
    return this.data.brief_names[this.data.frames.name[frame]] ?? this.functionName(frame);
  }

  /**
   * @param {number} frame
   * @returns {SourceFile | undefined}
   */
  file(frame) {
    return this.data.files[this.data.frames.file[frame]];
  }

  /** `file:line`, or as much of that as is known. @param {number} frame */
  place(frame) {
    const file = this.file(frame);
    return file ? `${file.short}:${this.data.frames.line[frame] || "?"}` : this.moduleName(frame);
  }

  /**
   * @param {number} frame
   * @param {string} query in lower case
   */
  matches(frame, query) {
    return `${this.functionName(frame)} ${this.briefName(frame)} ${this.place(frame)} ${this.file(frame)?.path ?? ""}`.toLowerCase().includes(query);
  }
}
