// Kept pictures, fetched as they come into view. They queue, so that they never take all of the browser's connections.

import { asFailure, call, fetchFile } from "./api.js";
import { icon, make, showPicture } from "./dom.js";
import { state } from "./state.js";

const AT_ONCE = { folder: 3, port: 1 };
/** @type {Set<HTMLElement>} In view, and not yet fetched. */
const waiting = new Set();
let fetching = 0;

const viewWatcher = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) {
    if (target instanceof HTMLElement) waiting[isIntersecting ? "add" : "delete"](target);
  }
  fetchWaiting();
});

/**
 * Newest first.
 * @param {string} label
 */
export async function samplesOf(label) {
  const enrolments = await call("samples", { label });
  return enrolments.flatMap(({ samples }) => samples.filter((sample) => sample.label === label));
}

/**
 * A square that fills with a sample's picture. If that is refused, it sends up a "refused" event with the reason.
 * @param {string} id
 * @param {boolean} isKept
 */
export function thumbnail(id, isKept = true) {
  const square = make("span", { class: "thumbnail", "data-id": id }, icon("picture"));
  if (isKept) viewWatcher.observe(square);
  return square;
}

function fetchWaiting() {
  for (const square of waiting) {
    if (fetching >= (state.is_port ? AT_ONCE.port : AT_ONCE.folder)) return;
    waiting.delete(square);
    viewWatcher.unobserve(square);
    if (square.isConnected) fill(square);
  }
}

/** @param {HTMLElement} square */
async function fill(square) {
  fetching++;
  try {
    const picture = await fetchFile("picture", { id: square.dataset.id });
    if (picture.size) square.replaceChildren(showPicture(make("img", { alt: "" }), picture));
  } catch (error) {
    square.dispatchEvent(new CustomEvent("refused", { bubbles: true, detail: asFailure(error).message }));
  } finally {
    fetching--;
    fetchWaiting();
  }
}
