// Kept pictures, fetched as they come into view. They queue, so that they never take all of the browser's connections.

import { asFailure, operate } from "./api.js";
import { icon, make, showPicture } from "./dom.js";
import { mode, state } from "./state.js";
import { ALL_PICTURES } from "./words.js";

const AT_ONCE = { direct: 3, serial: 1 };
/** @type {WeakMap<Element, () => Promise<Blob | null>>} */
const fetchers = new WeakMap();
/** @type {Set<Element>} Thumbnails that are in view, and not yet fetched. */
const waiting = new Set();
let underWay = 0;

const viewWatcher = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) waiting[isIntersecting ? "add" : "delete"](target);
  fetchWaiting();
});

/**
 * Lists a class's samples, newest first. For a class of marks, it lists the pictures that hold them.
 * @param {string} label
 */
export async function samplesOf(label) {
  const enrolments = await operate("history", { label: mode() === "find" ? null : label, samples: true });
  const all = enrolments.flatMap(({ samples }) => samples);
  const own = all.filter((sample) => sample.label === label);
  if (mode() !== "find") return own;
  // A mark has its picture's name.
  const names = new Set(own.map(({ name }) => name));
  return all.filter((sample) => sample.label === ALL_PICTURES && names.has(sample.name));
}

/**
 * A square that fills with a picture. If that is refused, it sends up a "refused" event with the reason.
 * @param {{ id: string, picture?: boolean }} sample With `picture` false, it stays blank.
 * @param {"picture" | "inbox_picture"} operation
 */
export function thumbnail({ id, picture = true }, operation = "picture") {
  const square = make("span", { class: "thumbnail" }, icon("picture"));
  fetchers.set(square, () => operate(operation, { id }));
  if (picture) viewWatcher.observe(square);
  return square;
}

function fetchWaiting() {
  for (const square of waiting) {
    if (underWay >= (state.link === "serial" ? AT_ONCE.serial : AT_ONCE.direct)) return;
    waiting.delete(square);
    viewWatcher.unobserve(square);
    if (square.isConnected) fill(square);
  }
}

/** @param {Element} square */
async function fill(square) {
  underWay++;
  try {
    const picture = await fetchers.get(square)?.();
    if (picture?.size) square.replaceChildren(showPicture(make("img", { alt: "" }), picture));
  } catch (error) {
    square.dispatchEvent(new CustomEvent("refused", { bubbles: true, detail: asFailure(error).message }));
  } finally {
    underWay--;
    fetchWaiting();
  }
}
