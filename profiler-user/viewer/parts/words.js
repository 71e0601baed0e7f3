// Spelling numbers and sentences for people.

/**
 * Spells a share with one decimal, rounded as lineheat's other outputs round it.
 * @param {number} part
 * @param {number} whole
 */
export function percent(part, whole) {
  const share = whole ? (100 * part) / whole : 0;
  if (share > 0 && share < 0.05) return "<0.1%";
  // Rust rounds a tie to the even digit, and `toFixed` rounds it up. Of the ties that a float can hold, the two
  // differ only on a quarter.
  if (share % 1 === 0.25) return `${Math.floor(share)}.2%`;
  return `${share.toFixed(1)}%`;
}

/** Each symbol stands for `step` times as much as the last. @typedef {{ step: number, symbols: string[] }} Scale */

/** @type {Map<string, Scale>} */
const SCALES = new Map([
  ["bytes", { step: 1024, symbols: ["B", "KiB", "MiB", "GiB", "TiB"] }],
  ["nanoseconds", { step: 1000, symbols: ["ns", "µs", "ms", "s"] }],
]);
/** @type {Scale} */
const COUNT_SCALE = { step: 1000, symbols: ["", "k", "M", "G", "T"] };
/** From here on, a count does not fit in a column with all its digits. */
const MIN_ROUNDED_COUNT = 1e7;
const GROUPED = new Intl.NumberFormat("en-US");

/**
 * Spells a value in the way that its unit is usually read. A scaled value keeps three digits.
 * @param {number} value
 * @param {string} unit
 * @param {boolean} isCramped whether large counts may be rounded
 */
export function amount(value, unit = "", isCramped = false) {
  const scale = SCALES.get(unit) ?? (isCramped && value >= MIN_ROUNDED_COUNT ? COUNT_SCALE : undefined);
  if (!scale) return GROUPED.format(value);
  const { step, symbols } = scale;
  let power = 0;
  while (power + 1 < symbols.length && value >= step ** (power + 1)) power++;
  const scaled = value / step ** power;
  const digits = power === 0 || scaled >= 100 ? GROUPED.format(Math.round(scaled)) : scaled.toFixed(scaled >= 10 ? 1 : 2);
  return `${digits} ${symbols[power]}`;
}

/**
 * Turns one of lineheat's messages into a sentence.
 * @param {string} clause
 */
export function sentence(clause) {
  // Only an ordinary word gets a capital, since a name such as `libc.so` must keep its case.
  const capitalised = clause.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase());
  return capitalised.endsWith(".") ? capitalised : `${capitalised}.`;
}
