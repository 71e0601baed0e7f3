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
 * Returns what gives the indices that have a key, in order. Those with a negative key are left out.
 * @param {Int32Array} keys
 * @param {number} count of different keys
 */
export function invert(keys, count) {
  const ends = new Int32Array(count + 1);
  for (const key of keys) if (key >= 0) ends[key + 1]++;
  for (let key = 0; key < count; key++) ends[key + 1] += ends[key];
  const [indices, free] = [new Int32Array(ends[count]), ends.slice()];
  for (let index = 0; index < keys.length; index++) if (keys[index] >= 0) indices[free[keys[index]]++] = index;
  return (/** @type {number} */ key) => (key < 0 ? new Int32Array() : indices.subarray(ends[key], ends[key + 1]));
}
