// The data that lineheat wrote into the page.

import { byId } from "../parts/dom.js";

/** The character code of a packed 0. */
const FIRST_CHARACTER = 63;
/** Each character holds five bits of a number, lowest first. This sixth bit says that more characters follow. */
const CONTINUES = 32;

/** @type {Data} */
export const data = JSON.parse(byId("data").textContent ?? "");

/**
 * @template {Float64Array | Int32Array} Numbers
 * @param {Packed} text
 * @param {new (length: number) => Numbers} Kind
 * @param {number} offset the amount that was added to each number, to make room for negative ones
 */
function unpackAs(text, Kind, offset) {
  let count = 0;
  for (let index = 0; index < text.length; index++) {
    if (text.charCodeAt(index) < FIRST_CHARACTER + CONTINUES) count++;
  }
  const numbers = new Kind(count);
  let position = 0;
  for (let index = 0; index < count; index++) {
    let bits = text.charCodeAt(position++) - FIRST_CHARACTER;
    let number = bits & 31;
    // A number can exceed 32 bits, so this multiplies where it could shift.
    for (let scale = 32; bits >= CONTINUES; scale *= 32) {
      bits = text.charCodeAt(position++) - FIRST_CHARACTER;
      number += (bits & 31) * scale;
    }
    numbers[index] = number - offset;
  }
  return numbers;
}

/** @type {(text: Packed) => Float64Array} */
export const unpack = (text) => unpackAs(text, Float64Array, 0);
/** @type {(text: Packed, offset?: number) => Int32Array} */
export const unpackIndices = (text, offset = 0) => unpackAs(text, Int32Array, offset);

/**
 * Returns the index of the metric that the address names, or -1.
 * @param {string} name
 */
export function metricNamed(name) {
  return data.metrics.findIndex((metric) => metric.name === name);
}

/**
 * Returns the index of the first metric that has a role, or -1.
 * @param {Role} role
 */
export function metricWithRole(role) {
  return data.metrics.findIndex((metric) => metric.role === role);
}
