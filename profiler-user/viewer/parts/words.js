// Numbers as people read them.

/**
 * @param {number} part
 * @param {number} whole
 */
export function percent(part, whole) {
  const share = whole ? (100 * part) / whole : 0;
  return share > 0 && share < 0.05 ? "<0.1%" : `${share.toFixed(1)}%`;
}

/** @type {Map<string, [step: number, names: string[]]>} */
const SCALES = new Map([
  ["bytes", [1024, ["B", "KiB", "MiB", "GiB", "TiB"]]],
  ["nanoseconds", [1000, ["ns", "µs", "ms", "s"]]],
]);
const GROUPED = new Intl.NumberFormat("en-US");

/**
 * A value in the way its unit is usually read.
 * @param {number} value
 * @param {string} unit
 * @param {boolean} isCramped whether large counts may be rounded
 */
export function amount(value, unit = "", isCramped = false) {
  const scale = SCALES.get(unit) ?? (isCramped && value >= 1e7 ? [1000, ["", "k", "M", "G", "T"]] : null);
  if (!scale) return GROUPED.format(value);
  const [step, names] = scale;
  const power = Math.max(0, names.findLastIndex((_, power) => value >= step ** power));
  const scaled = value / step ** power;
  return `${power === 0 || scaled >= 100 ? GROUPED.format(Math.round(scaled)) : scaled.toFixed(scaled >= 10 ? 1 : 2)} ${names[power]}`;
}

/**
 * A clause as a sentence.
 * @param {string} clause
 */
export function sentence(clause) {
  // A name must keep its case.
  return `${clause.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase()).replace(/\.$/, "")}.`;
}
