// Finding whatever the page shows.

import { latest, sum } from "../parts/sums.js";
import { FRAMES, NODES, codeAt, fullName, innermost, payers } from "./code.js";
import { Costs } from "./costs.js";
import { data } from "./data.js";
import { SAMPLES, TRACKS, trackName } from "./samples.js";

/** @param {string} query */
function matches(query) {
  const has = (/** @type {string} */ text) => text.toLowerCase().includes(query);
  const [, path, line] = /^(.*):(\d+)$/.exec(query) ?? [];
  const functions = data.functions.map((name, index) => has(name) || has(data.brief_names[index] ?? ""));
  const [modules, files] = [data.modules.map(({ name }) => has(name)), data.files.map(({ short }) => has(short))];
  const endings = data.files.map((file) => line && [file.short, file.path].some((name) => name.toLowerCase().endsWith(path)));
  const isNamed = (/** @type {number} */ frame) =>
    (FRAMES.name[frame] < 0 ? has(fullName(frame)) : functions[FRAMES.name[frame]]) ||
    modules[FRAMES.module[frame]] ||
    files[FRAMES.file[frame]] ||
    (endings[FRAMES.file[frame]] && FRAMES.line[frame] === Number(line));
  const mask = (/** @type {(frame: number) => unknown} */ passes) => Uint8Array.from(FRAMES.line, (_, frame) => (passes(frame) ? 1 : 0));
  const frames = mask(isNamed);
  if (frames.includes(1)) return { frames, activities: [], tracks: [] };
  // These would drown a name: a function's is also on each line that calls it, and a program's is its thread's.
  const paths = data.files.map((file) => has(file.path));
  return {
    frames: mask((frame) => paths[FRAMES.file[frame]] || has(codeAt(frame))),
    activities: data.activities.map(({ doing, coarse }) => has(doing) || has(coarse)),
    tracks: TRACKS.map((_, track) => has(trackName(track))),
  };
}

export class Search {
  /** @param {string} query in lower case */
  constructor(query) {
    const { frames, activities, tracks } = matches(query);
    /** Whether each one matches. */
    this.frames = frames;
    const deepest = innermost((frame) => frames[frame]);
    /** By sample: its innermost node that matches, or -1. A match by what its thread did counts as one of its own node. */
    this.nodes = SAMPLES.node.map((node, sample) =>
      node < 0 ? -1 : activities[SAMPLES.activity[sample]] || tracks[SAMPLES.track[sample]] ? node : deepest[node],
    );
  }

  /** The values of the samples that match, their sum, and the part of that which arose in matching code. */
  among = latest((/** @type {Float64Array} */ all) => {
    const values = all.map((value, sample) => (this.nodes[sample] < 0 ? 0 : value));
    const payer = payers(false);
    const itself = values.reduce((sum, value, sample) => (value && this.nodes[sample] >= payer[SAMPLES.node[sample]] ? sum + value : sum), 0);
    return { values, all: sum(values), itself };
  });

  costs = latest((/** @type {Float64Array} */ all, /** @type {boolean | undefined} */ isOwn) => new Costs("found", this.among(all).values, isOwn));

  /**
   * By group: whether it matches, or pays for something that does.
   * @param {Float64Array} values
   * @param {boolean} isOwn
   * @param {import("./code.js").Grouping} grouping
   */
  groups(values, isOwn, { of, count }) {
    const [found, payer] = [new Uint8Array(count), payers(isOwn)];
    this.frames.forEach((isMatch, frame) => (found[of[frame]] |= isMatch));
    for (let sample = 0; sample < values.length; sample++) {
      if (!values[sample] || this.nodes[sample] < 0) continue;
      const paying = payer[SAMPLES.node[sample]];
      if (this.nodes[sample] >= paying) found[of[NODES.frame[paying]]] = 1;
    }
    return found;
  }
}
