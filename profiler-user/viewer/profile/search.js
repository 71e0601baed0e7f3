// The search box, which finds functions, modules, files, lines, source text, wait reasons and threads.

import { latest, sum } from "../parts/sums.js";
import { FRAMES, NODES, attributedNodes, codeAt, frameMask, fullName, innermost } from "./code.js";
import { Costs } from "./costs.js";
import { data } from "./data.js";
import { SAMPLES, TRACKS, trackName } from "./samples.js";

/** Whether each frame, state and track matches. @typedef {{ frames: Uint8Array, states: boolean[], tracks: boolean[] }} Matches */

/**
 * Returns a test for the frames on the line that a query such as `a.c:12` names.
 * @param {string} query
 * @returns {(frame: number) => boolean}
 */
function lineTest(query) {
  const parts = /^(.*):(\d+)$/.exec(query);
  if (!parts) return () => false;
  const [, ending, line] = parts;
  const isNamed = data.files.map(({ short, path }) => [short, path].some((name) => name.toLowerCase().endsWith(ending)));
  return (frame) => isNamed[FRAMES.file[frame]] && FRAMES.line[frame] === Number(line);
}

/**
 * @param {string} query in lower case
 * @returns {Matches}
 */
function findMatches(query) {
  const matches = (/** @type {string} */ text) => text.toLowerCase().includes(query);
  const functions = data.functions.map((name, index) => matches(name) || matches(data.brief_names[index] ?? ""));
  const modules = data.modules.map(({ name }) => matches(name));
  const files = data.files.map(({ short }) => matches(short));
  const isOnLine = lineTest(query);
  const byName = frameMask((frame) => {
    const functionMatches = FRAMES.name[frame] < 0 ? matches(fullName(frame)) : functions[FRAMES.name[frame]];
    return functionMatches || modules[FRAMES.module[frame]] || files[FRAMES.file[frame]] || isOnLine(frame);
  });
  if (byName.includes(1)) return { frames: byName, states: [], tracks: [] };

  // These are searched only if no name matches. A function's name is also in the text of each line that calls it, and
  // a program's name is also its thread's, so they would drown the match that was meant.
  const paths = data.files.map(({ path }) => matches(path));
  return {
    frames: frameMask((frame) => paths[FRAMES.file[frame]] || matches(codeAt(frame))),
    states: data.states.map(({ words }) => matches(words)),
    tracks: TRACKS.map((_, track) => matches(trackName(track))),
  };
}

export class Search {
  /** @param {string} query in lower case */
  constructor(query) {
    const { frames, states, tracks } = findMatches(query);
    /** Whether each frame matches. */
    this.frames = frames;
    const innermostMatch = innermost(frames);
    /** Each sample's innermost node that matches, or -1. If its state or its thread matches, so does its own node. */
    this.nodes = SAMPLES.node.map((node, sample) => {
      if (node < 0) return -1;
      return states[SAMPLES.state[sample]] || tracks[SAMPLES.track[sample]] ? node : innermostMatch[node];
    });
  }

  /**
   * Whether a sample has a match at or beneath the node that it is attributed to. Both nodes are on the sample's stack,
   * where the deeper one comes later in preorder.
   * @param {number} sample
   * @param {Int32Array} attributed the attributed node of each node
   */
  matchesSelfCost(sample, attributed) {
    return this.nodes[sample] >= 0 && this.nodes[sample] >= attributed[SAMPLES.node[sample]];
  }

  /** Returns the values of the samples that match, with the inclusive cost and the self cost of the matching code. */
  among = latest((/** @type {Float64Array} */ allValues) => {
    const values = allValues.map((value, sample) => (this.nodes[sample] < 0 ? 0 : value));
    const attributed = attributedNodes(false);
    let self = 0;
    for (let sample = 0; sample < values.length; sample++) {
      if (values[sample] && this.matchesSelfCost(sample, attributed)) self += values[sample];
    }
    return { values, inclusive: sum(values), self };
  });

  /** Returns the costs of the samples that match. */
  costs = latest((/** @type {Float64Array} */ allValues, /** @type {boolean | undefined} */ isOwn) => new Costs("found", this.among(allValues).values, isOwn));

  /**
   * Returns, for each group, whether it matches or takes the cost of code that does.
   * @param {Float64Array} values
   * @param {boolean} isOwn
   * @param {import("./code.js").Grouping} grouping
   */
  groups(values, isOwn, { of, count }) {
    const found = new Uint8Array(count);
    for (let frame = 0; frame < this.frames.length; frame++) found[of[frame]] |= this.frames[frame];
    const attributed = attributedNodes(isOwn);
    for (let sample = 0; sample < values.length; sample++) {
      if (values[sample] && this.matchesSelfCost(sample, attributed)) {
        found[of[NODES.frame[attributed[SAMPLES.node[sample]]]]] = 1;
      }
    }
    return found;
  }
}
