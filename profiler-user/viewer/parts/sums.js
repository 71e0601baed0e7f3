// Sums, counting sorts, and caches for their results.

/**
 * Caches a function's result for each list of arguments. The arguments are told apart by their text.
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
 * Caches only a function's last result, for as long as its arguments stay identical.
 * @template {unknown[]} Arguments
 * @template Result
 * @param {(...values: Arguments) => Result} compute
 * @returns {(...values: Arguments) => Result}
 */
export function latest(compute) {
  /** @type {{ values: Arguments, result: Result } | undefined} */
  let last;
  return (...values) => {
    if (!last || last.values.some((value, index) => value !== values[index])) {
      last = { values, result: compute(...values) };
    }
    return last.result;
  };
}

/**
 * Values summed by key. A key that only ever gets 0 is left out.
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

  /** Returns the keys with their sums, greatest first. */
  ranked() {
    return [...this].sort(([, one], [, other]) => other - one);
  }
}

/** @param {ArrayLike<number>} values */
export function sum(values) {
  let total = 0;
  for (let index = 0; index < values.length; index++) total += values[index];
  return total;
}

/**
 * Returns the maximum of the values, or 0 if none is positive.
 * @param {ArrayLike<number>} values
 */
export function greatest(values) {
  let maximum = 0;
  for (let index = 0; index < values.length; index++) maximum = Math.max(maximum, values[index]);
  return maximum;
}

/**
 * Sorts the indices of `keys` by their keys with a counting sort, and leaves out those whose key is negative. The
 * indices with key `k` are in `indices` from `starts[k]` up to `starts[k + 1]`.
 * @param {Int32Array} keys
 * @param {number} count the number of different keys
 */
export function sortByKey(keys, count) {
  const starts = new Int32Array(count + 1);
  for (let index = 0; index < keys.length; index++) {
    if (keys[index] >= 0) starts[keys[index]]++;
  }
  // Each entry now becomes the end of its key's indices. Filling them in from the back moves it to their start.
  for (let key = 0; key < count; key++) starts[key + 1] += starts[key];
  const indices = new Int32Array(starts[count]);
  for (let index = keys.length - 1; index >= 0; index--) {
    if (keys[index] >= 0) indices[--starts[keys[index]]] = index;
  }
  return { starts, indices };
}

/**
 * Returns a function that gives the indices at which `keys` has some key, in order.
 * @param {Int32Array} keys
 * @param {number} count the number of different keys
 */
export function invert(keys, count) {
  const { starts, indices } = sortByKey(keys, count);
  return (/** @type {number} */ key) => (key < 0 ? new Int32Array() : indices.subarray(starts[key], starts[key + 1]));
}

/** A tally for whole keys below a limit. Adding to it is far quicker than to a `Tally`, and its memory is reused. */
export class DenseTally {
  /** The keys whose sums are not 0. @type {number[]} */
  keys = [];

  /** @param {number} limit */
  constructor(limit) {
    this.sums = new Float64Array(limit);
  }

  /**
   * @param {number} key a negative key is ignored
   * @param {number} value
   */
  add(key, value) {
    if (key < 0 || !value) return;
    if (!this.sums[key]) this.keys.push(key);
    this.sums[key] += value;
  }

  /**
   * Returns the sums, and starts again from none.
   * @returns {Tally<number>}
   */
  take() {
    const taken = new Tally(this.keys.map((key) => [key, this.sums[key]]));
    for (const key of this.keys.splice(0)) this.sums[key] = 0;
    return taken;
  }
}
