// The classes on the page: the store's, and drafts that have a name but no pictures yet.
// They keep their places, and so their colours and keys, whatever order they are taught in.

/** @import { Kind, Lesson } from "./types.js" */
import { recall, remember } from "./memory.js";
import { state, storedClasses } from "./state.js";

/** @typedef {Lesson & { count: number }} Entry A draft has a count of 0. */

const COLOURS = 8;
const NATURAL_ORDER = new Intl.Collator(undefined, { numeric: true });
/** @type {Entry[]} */
let entries = [];
/** @type {Map<string, string>} */
let colours = new Map();
let isRecalled = false;

export function roster() {
  return entries;
}

/** Takes in the store's classes as they are now. */
export function updateRoster() {
  const key = `classes ${state.name}`;
  if (!isRecalled) entries = recall("sessionStorage", key, entries);
  isRecalled = true;
  const inOrder = storedClasses().sort((a, b) => NATURAL_ORDER.compare(a.label, b.label));
  const stored = new Map(inOrder.map((entry) => [entry.label, entry]));
  const placed = entries.flatMap((entry) => stored.get(entry.label) ?? (entry.count ? [] : entry));
  entries = [...new Map([...placed, ...stored.values()].map((entry) => [entry.label, entry])).values()];

  // The empty scene is always on offer, once.
  const hasScene = entries.some(({ kind, count }) => kind === "background" && count);
  entries = entries.filter(({ kind, count }) => kind !== "background" || count);
  if (!hasScene) entries.push({ label: freeLabel("empty scene"), kind: "background", count: 0 });

  const things = entries.filter(({ kind }) => kind === "thing");
  colours = new Map(things.map(({ label }, place) => [label, String(place % COLOURS)]));
  remember("sessionStorage", key, entries);
}

/**
 * @param {string} label
 * @param {Kind} kind
 */
export function addDraft(label, kind) {
  if (!entries.some((entry) => entry.label === label)) entries.push({ label, kind, count: 0 });
}

/** @param {string} label */
export function dropDraft(label) {
  entries = entries.filter((entry) => entry.count || entry.label !== label);
}

/**
 * Keeps a renamed class in its place.
 * @param {string} old
 * @param {string} label
 */
export function holdPlace(old, label) {
  const place = entries.findIndex((entry) => entry.label === old);
  if (place >= 0) entries.splice(place, 0, { ...entries[place], label });
}

/**
 * A label that the page does not know is a new thing.
 * @param {string} label
 * @returns {Lesson}
 */
export function lessonFor(label) {
  return { label, kind: entries.find((entry) => entry.label === label)?.kind ?? "thing" };
}

/**
 * A value for `data-colour`. Only things have one.
 * @param {string} label
 */
export function colourOf(label) {
  return colours.get(label) ?? "";
}

/** @param {string} wanted */
export function freeLabel(wanted) {
  const taken = new Set(entries.map(({ label }) => label));
  let label = wanted;
  for (let number = 2; taken.has(label); number++) label = `${wanted} ${number}`;
  return label;
}
