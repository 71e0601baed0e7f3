// Adding things up, and not doing it twice.

/**
 * Keeps the result for each list of arguments, which must differ as text.
 * @template {unknown[]} Arguments
 * @template Result
 * @param {(...values: Arguments) => Result} compute
 * @returns {(...values: Arguments) => Result}
 */
export function memo(compute) {
  const results = new Map();
  return (...values) => {
    const key = values.join();
    if (!results.has(key)) results.set(key, compute(...values));
    return results.get(key);
  };
}

/**
 * Keeps only the last result, for as long as the arguments stay the same.
 * @template {unknown[]} Arguments
 * @template Result
 * @param {(...values: Arguments) => Result} compute
 * @returns {(...values: Arguments) => Result}
 */
export function latest(compute) {
  /** @type {[Arguments, Result] | undefined} */
  let last;
  return (...values) => {
    if (!last || last[0].some((value, index) => value !== values[index])) last = [values, compute(...values)];
    return last[1];
  };
}

/**
 * @template Key
 * @extends {Map<Key, number>}
 */
export class Tally extends Map {
  /**
   * @param {Key} key
   * @param {number} value
   */
  add(key, value) {
    if (value) this.set(key, (this.get(key) ?? 0) + value);
  }

  /** The greatest first. */
  ranked() {
    return [...this].sort(([, one], [, other]) => other - one);
  }
}

/** @param {ArrayLike<number>} values */
export function sum(values) {
  let all = 0;
  for (let index = 0; index < values.length; index++) all += values[index];
  return all;
}

/**
 * It is at least 0.
 * @param {ArrayLike<number>} values
 */
export function greatest(values) {
  let most = 0;
  for (let index = 0; index < values.length; index++) most = Math.max(most, values[index]);
  return most;
}

/**
 * Sorts indices by their keys, and leaves out those with a negative one. A key's are from its start to the next key's.
 * @param {Int32Array} keys
 * @param {number} count of different keys
 */
export function sortByKey(keys, count) {
  const starts = new Int32Array(count + 1);
  for (let index = 0; index < keys.length; index++) if (keys[index] >= 0) starts[keys[index]]++;
  for (let key = 0; key < count; key++) starts[key + 1] += starts[key];
  const indices = new Int32Array(starts[count]);
  for (let index = keys.length - 1; index >= 0; index--) if (keys[index] >= 0) indices[--starts[keys[index]]] = index;
  return { starts, indices };
}

/**
 * Returns what gives the indices that have a key, in order.
 * @param {Int32Array} keys
 * @param {number} count of different keys
 */
export function invert(keys, count) {
  const { starts, indices } = sortByKey(keys, count);
  return (/** @type {number} */ key) => (key < 0 ? new Int32Array() : indices.subarray(starts[key], starts[key + 1]));
}

/** A tally for keys below a limit. It is far quicker to add to, and is made to be used again. */
export class DenseTally {
  /** @type {number[]} */
  keys = [];

  /** @param {number} limit */
  constructor(limit) {
    this.sums = new Float64Array(limit);
  }

  /**
   * @param {number} key which does not count if it is negative
   * @param {number} value
   */
  add(key, value) {
    if (key < 0 || !value) return;
    if (!this.sums[key]) this.keys.push(key);
    this.sums[key] += value;
  }

  /**
   * Leaves it empty.
   * @returns {Tally<number>}
   */
  take() {
    const taken = new Tally(this.keys.map((key) => [key, this.sums[key]]));
    for (const key of this.keys.splice(0)) this.sums[key] = 0;
    return taken;
  }
}
