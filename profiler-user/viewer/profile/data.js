// What the page was given.

import { byId } from "../parts/dom.js";

const FIRST_CHARACTER = 63;

/** @type {Data} */
export const data = JSON.parse(byId("data").textContent ?? "");

/**
 * Each character holds five bits of a number, lowest first, and a sixth that says whether more follow.
 * @template {Float64Array | Int32Array} Numbers
 * @param {Packed} text
 * @param {new (length: number) => Numbers} Kind
 * @param {number} offset which was added to each, to make room for the negative ones
 */
function unpackAs(text, Kind, offset) {
  let count = 0;
  for (let index = 0; index < text.length; index++) if (text.charCodeAt(index) < FIRST_CHARACTER + 32) count++;
  const numbers = new Kind(count);
  for (let index = 0, done = 0; done < count; done++) {
    let bits = text.charCodeAt(index++) - FIRST_CHARACTER;
    let number = bits & 31;
    for (let scale = 32; bits >= 32; scale *= 32) {
      bits = text.charCodeAt(index++) - FIRST_CHARACTER;
      number += (bits & 31) * scale;
    }
    numbers[done] = number - offset;
  }
  return numbers;
}

/** @type {(text: Packed) => Float64Array} */
export const unpack = (text) => unpackAs(text, Float64Array, 0);
/** @type {(text: Packed, offset?: number) => Int32Array} */
export const unpackIndices = (text, offset = 0) => unpackAs(text, Int32Array, offset);

/**
 * Its index, or -1.
 * @param {string} name
 */
export function metricNamed(name) {
  return data.metrics.findIndex((metric) => metric.name === name);
}
