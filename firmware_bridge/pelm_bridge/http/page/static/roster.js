// The classes on the page: the store's, and drafts that have a name but no pictures yet.
//
// Their order gives them their colours and keys. The browser remembers it, so that it is the same in every tab.

/** @import { Kind, Subject } from "./types.js" */
import { mode, recall, remember, state, storedClasses } from "./state.js";

/** @typedef {Subject & { count: number }} Entry A draft has a count of 0. */

const COLOURS = 8;
const NATURAL_ORDER = new Intl.Collator(undefined, { numeric: true });
/** @type {Map<string, Kind>} A new class with one of these names is of that kind. */
const SPECIAL_NAMES = new Map([
  ["empty scene", "background"],
  ["not this", "not_this"],
]);
/** @type {Entry[]} */
let entries = [];
/** @type {Map<string, string>} */
let colours = new Map();

export function roster() {
  return entries;
}

/** Merges the store's classes into the remembered order. */
export function updateRoster() {
  const inOrder = storedClasses().sort((a, b) => NATURAL_ORDER.compare(a.label, b.label));
  const stored = new Map(inOrder.map((entry) => [entry.label, entry]));
  edit((remembered) => {
    const placed = remembered.flatMap((entry) => stored.get(entry.label) ?? (entry.count ? [] : entry));
    return [...new Map([...placed, ...stored.values()].map((entry) => [entry.label, entry])).values()];
  });
  /** @param {Kind} wanted */
  const lacks = (wanted) => !entries.some(({ kind }) => kind === wanted);
  if (mode() === "inspect" && lacks("thing")) entries.push({ label: "good", kind: "thing", count: 0 });
  if (["classify", "inspect"].includes(mode()) && lacks("background") && !stored.has("empty scene"))
    entries.push({ label: "empty scene", kind: "background", count: 0 });
  const things = entries.filter(({ kind }) => kind === "thing");
  colours = new Map(things.map(({ label }, place) => [label, String(place % COLOURS)]));
}

/** @param {Subject} subject */
export function addDraft(subject) {
  if (entries.some(({ label }) => label === subject.label)) return;
  edit((remembered) => [...remembered, { ...subject, count: 0 }]);
}

/** @param {string} label */
export function dropDraft(label) {
  edit((remembered) => remembered.filter((entry) => entry.count || entry.label !== label));
}

/**
 * Gives the new name of a class that is about to be renamed the place of its old one.
 * @param {string} old
 * @param {string} label
 */
export function holdPlace(old, label) {
  edit((remembered) => remembered.flatMap((entry) => (entry.label === old ? [{ ...entry, label }, entry] : entry)));
}

/**
 * The class that a typed name means. One that the page does not know is a new class.
 * @param {string} typed
 * @returns {Subject}
 */
export function subjectFor(typed) {
  const plain = typed.trim().toLowerCase();
  const special = SPECIAL_NAMES.get(plain);
  const known = entries.find(({ label }) => label === typed) ?? entries.find(({ kind }) => kind === special);
  if (known) return { label: known.label, kind: known.kind };
  return special ? { label: plain, kind: special } : { label: typed, kind: "thing" };
}

/**
 * A value for `data-colour`. Only things have one.
 * @param {string} label
 */
export function colourOf(label) {
  return colours.get(label) ?? "";
}

/** @param {(remembered: Entry[]) => Entry[]} change */
function edit(change) {
  const key = `classes ${state.name}`;
  entries = change(recall("localStorage", key, entries));
  remember("localStorage", key, entries);
}
