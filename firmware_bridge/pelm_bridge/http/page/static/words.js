// Numbers and labels, as the page writes them.

/** @import { Counts } from "./types.js" */
import { state } from "./state.js";

/**
 * @param {number} count
 * @param {string} noun
 */
export function plural(count, noun) {
  const ending = noun.endsWith("s") ? "es" : "s";
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : ending}`;
}

/** @param {number} share */
export function percent(share) {
  return `${Math.round(100 * share)}%`;
}

/** @param {string} label */
export function quoted(label) {
  return `“${label}”`;
}

/** @param {number} count */
export function pictureCount(count) {
  return plural(count, state.summary?.input_size === null ? "sample" : "picture");
}

/** @param {Counts} counts */
export function total(counts) {
  return Object.values(counts).reduce((sum, count) => sum + count, 0);
}

/**
 * Such as: 12 pictures of “mug”.
 * @param {Counts} counts
 */
export function picturesOf(counts) {
  const labels = Object.keys(counts).filter((label) => counts[label]);
  const whose = labels.length === 1 ? quoted(labels[0]) : plural(labels.length, "class");
  return `${pictureCount(total(counts))} of ${whose}`;
}
