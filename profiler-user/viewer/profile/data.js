// What the page was given.

import { byId } from "../parts/dom.js";

const FIRST_CHARACTER = 63;

/** @type {Data} */
export const data = JSON.parse(byId("data").textContent ?? "");

/**
 * Each character holds five bits of a number, lowest first, and a sixth that says whether more follow.
 * @param {Packed} text
 */
export function unpack(text) {
  const [characters, numbers] = [new TextEncoder().encode(text), new Float64Array(text.length)];
  let [count, number, scale] = [0, 0, 1];
  for (let index = 0; index < characters.length; index++) {
    const bits = characters[index] - FIRST_CHARACTER;
    number += (bits & 31) * scale;
    scale *= 32;
    if (bits >= 32) continue;
    numbers[count++] = number;
    number = 0;
    scale = 1;
  }
  return numbers.slice(0, count);
}

/**
 * @param {Packed} text
 * @param {number} offset which was added to each, to make room for the negative ones
 */
export function unpackIndices(text, offset = 0) {
  const indices = new Int32Array(unpack(text));
  for (let index = 0; offset && index < indices.length; index++) indices[index] -= offset;
  return indices;
}

/**
 * Its index, or -1.
 * @param {string} name
 */
export function metricNamed(name) {
  return data.metrics.findIndex((metric) => metric.name === name);
}
