// Numbers and labels, as the page writes them.

/** @import { Counts, Prediction } from "./types.js" */
import { mode } from "./state.js";

/** In a store that finds things, the classes hold marks, and the pictures have this label. */
export const ALL_PICTURES = "(pictures)";
const MOST_NAMED = 3;
const LIST = new Intl.ListFormat("en-GB");

/**
 * @param {number} count
 * @param {string} noun
 */
export function plural(count, noun) {
  const ending = noun.endsWith("s") ? "es" : "s";
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : ending}`;
}

/** @param {number | null} share Null if it is not known. */
export function percent(share) {
  return share === null ? "–" : `${Math.round(100 * share)}%`;
}

/** @param {string} label */
export function quoted(label) {
  return `“${label}”`;
}

/**
 * A class's count, in the word that suits the store.
 * @param {number} count
 */
export function pictureCount(count) {
  return mode() === "find" ? plural(count, "mark") : sampleCount(count);
}

/**
 * A count of whole samples. In a store that finds things, those are pictures and not marks.
 * @param {number} count
 */
export function sampleCount(count) {
  return plural(count, mode() === "vectors" ? "sample" : "picture");
}

/** @param {Counts} counts */
export function total(counts) {
  return Object.values(counts).reduce((sum, count) => sum + count, 0);
}

/**
 * Describes counts, as in: 12 pictures of “mug”.
 * @param {Counts} counts
 */
export function picturesOf({ [ALL_PICTURES]: pictures, ...counts }) {
  const ofClasses = `${pictureCount(total(counts))} of ${whose(counts)}`;
  if (!pictures) return ofClasses;
  return total(counts) ? `${sampleCount(pictures)} with ${ofClasses}` : sampleCount(pictures);
}

/**
 * Names the classes that have a count, or says how many they are if that would be too long.
 * @param {Counts} counts
 */
export function whose(counts) {
  const labels = Object.keys(counts).filter((label) => counts[label]);
  return labels.length > MOST_NAMED ? plural(labels.length, "class") : LIST.format(labels.map(quoted));
}

/**
 * An answer in a few words. One that found things gives their counts.
 * @param {Prediction} answer
 */
export function answerWords({ state, best, counts }) {
  const found = Object.entries(counts ?? {}).flatMap(([label, count]) => (count ? `${count} ${label}` : []));
  return (
    found.join(" · ") || { known: best, unknown: "Unknown", empty: "Nothing there", defective: "Defective" }[state]
  );
}
