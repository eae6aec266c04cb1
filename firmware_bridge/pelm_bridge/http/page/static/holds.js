// Decides when the person means to teach from the camera: by a held pointer, a held key, or a countdown.

import { find, setText, sleep } from "./dom.js";
import { complain, tell } from "./notices.js";
import { hasCamera } from "./stage.js";

/**
 * @typedef {object} Recorder Something that takes frames while its button is held.
 * @property {HTMLElement} element If this leaves the page, the hold is cancelled.
 * @property {(hold: Hold) => Promise<unknown>} record
 */

/** No frame is taken until a press has lasted this long, so a tap, a swipe or a typed key teaches nothing. */
const LEAST_HOLD_MS = 500;
const SWIPE_PX = 40;
const BRIEF_TAKE_MS = 2000;
const COUNT_FROM = 3;
const TIMED_TAKE_MS = 4000;

/** One press or countdown. It is either released, which keeps its frames, or cancelled. */
export class Hold {
  #end = new AbortController();
  ended = this.#end.signal;
  isCancelled = false;
  isRecording = false;

  /** @param {Recorder} recorder */
  constructor(recorder) {
    this.recorder = recorder;
  }

  release() {
    this.#end.abort();
  }

  cancel() {
    this.isCancelled = true;
    this.#end.abort();
  }
}

/** @type {Hold | null} Set until its frames have been learned or dropped. */
let current = null;

/** @param {(key: string) => Recorder | undefined} recorderForKey */
export function startHolds(recorderForKey) {
  addEventListener("keydown", (event) => {
    if (event.key === "Escape") cancelUnlessEnded();
    const isTyping = event.target instanceof Element && event.target.matches("input:not([type=checkbox]), select");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    const recorder = recorderForKey(event.key);
    if (recorder?.element.checkVisibility()) holdKey(recorder, event);
  });
  // Nobody sees the frames of a hidden tab.
  document.addEventListener("visibilitychange", cancelUnlessEnded);
}

export function isRecording() {
  return current?.isRecording ?? false;
}

/** Cancels the hold if its class has gone, as when it was removed or another tab renamed it. */
export function cancelOrphanedHold() {
  if (!current?.recorder.element.isConnected) current?.cancel();
}

/**
 * @param {HTMLElement} button
 * @param {Recorder} recorder
 */
export function holdToRecord(button, recorder) {
  button.addEventListener("pointerdown", (event) => event.button === 0 && holdPointer(recorder, event));
  button.addEventListener("keydown", (event) => [" ", "Enter"].includes(event.key) && holdKey(recorder, event));
  // A swipe scrolls the page, which cancels the press. Once frames are taken, a trembling finger must not.
  button.addEventListener("touchmove", (event) => isRecording() && event.cancelable && event.preventDefault());
  // A click with no press before it comes from a screen reader or voice control, which cannot hold.
  button.addEventListener("click", (event) => event.detail === 0 && countDown(recorder));
  // On a phone a long press would open a menu.
  button.addEventListener("contextmenu", (event) => event.preventDefault());
}

/**
 * Counts down and records for a few seconds, so that both hands are free. Asking again cancels it.
 * @param {Recorder} recorder
 */
export function countDown(recorder) {
  if (current && !current.ended.aborted) return current.cancel();
  run(recorder, async (hold) => {
    for (let count = COUNT_FROM; count > 0; count--) {
      setText(find("countdown"), String(count));
      await sleep(1000, hold.ended);
    }
    setText(find("countdown"), "");
    setTimeout(() => hold.release(), TIMED_TAKE_MS);
  });
}

/**
 * Records for a moment, at once.
 * @param {Recorder} recorder
 */
export function recordBriefly(recorder) {
  return run(recorder, async (hold) => void setTimeout(() => hold.release(), BRIEF_TAKE_MS));
}

/**
 * @param {Recorder} recorder
 * @param {PointerEvent} press
 */
function holdPointer(recorder, press) {
  run(recorder, (hold) => {
    const options = { signal: hold.ended };
    /** @param {PointerEvent} event */
    const isSwipe = ({ pointerType, pointerId, clientX, clientY }) =>
      pointerType === "touch" &&
      pointerId === press.pointerId &&
      Math.hypot(clientX - press.clientX, clientY - press.clientY) > SWIPE_PX;
    addEventListener("pointerup", ({ pointerId }) => pointerId === press.pointerId && hold.release(), options);
    addEventListener("pointercancel", () => hold.cancel(), options);
    addEventListener("pointermove", (event) => isSwipe(event) && hold.cancel(), options);
    return waitForLeastHold(hold);
  });
}

/**
 * @param {Recorder} recorder
 * @param {KeyboardEvent} press
 */
function holdKey(recorder, press) {
  press.preventDefault();
  if (press.repeat) return;
  run(recorder, (hold) => {
    /** @param {KeyboardEvent} event */
    const release = (event) => {
      if (event.code !== press.code) return;
      // Otherwise letting go of Space would also click the button.
      event.preventDefault();
      hold.release();
    };
    addEventListener("keyup", release, { signal: hold.ended });
    return waitForLeastHold(hold);
  });
}

/** @param {Hold} hold */
async function waitForLeastHold(hold) {
  // The release would go to another window.
  addEventListener("blur", () => hold.release(), { signal: hold.ended });
  await sleep(LEAST_HOLD_MS, hold.ended);
  if (hold.ended.aborted && !hold.isCancelled) tell("Keep it held down for a few seconds to take frames.");
}

/**
 * @param {Recorder} recorder
 * @param {(hold: Hold) => Promise<void>} leadIn Recording starts when this resolves, unless the hold has ended.
 */
async function run(recorder, leadIn) {
  if (current && !current.ended.aborted) return;
  if (!hasCamera()) return complain("There is no camera to take frames from.", ["Choose one, or add files."]);
  const hold = (current = new Hold(recorder));
  try {
    await leadIn(hold);
    if (hold.ended.aborted) return;
    hold.isRecording = true;
    find("stage").classList.add("recording");
    hold.ended.addEventListener("abort", () => find("stage").classList.remove("recording"));
    await recorder.record(hold);
  } finally {
    hold.release();
    if (current === hold) current = null;
  }
}

function cancelUnlessEnded() {
  if (!current?.ended.aborted) current?.cancel();
}
