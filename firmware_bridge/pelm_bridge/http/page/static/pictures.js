// Kept pictures, fetched as they come into view. They queue, so that they never take all of the browser's connections.

import { asFailure, operate } from "./api.js";
import { icon, make, showPicture } from "./dom.js";
import { state } from "./state.js";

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
 * Lists a class's samples, newest first.
 * @param {string} label
 */
export async function samplesOf(label) {
  const enrolments = await operate("history", { label, samples: true });
  return enrolments.flatMap(({ samples }) => samples.filter((sample) => sample.label === label));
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
