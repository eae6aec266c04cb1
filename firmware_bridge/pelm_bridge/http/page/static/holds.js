// Starting and ending a take from the camera: by a held pointer, a held key, or a countdown.

/** @import { Card } from "./card.js" */
import { find, setText, sleep } from "./dom.js";
import { complain } from "./notices.js";
import { hasCamera } from "./stage.js";
import { teachFromCamera } from "./takes.js";

const COUNT_FROM = 3;
const TIMED_TAKE_MS = 4000;

/** Aborting it ends the take, or the countdown, that is under way. There is at most one. */
let hold = new AbortController();
hold.abort();
let heldKey = "";

/** @param {(key: string) => Card | undefined} cardForKey */
export function startHolds(cardForKey) {
  addEventListener("keydown", (event) => {
    if (event.key === "Escape") hold.abort();
    const isTyping = event.target instanceof Element && event.target.matches("input:not([type=checkbox]), select");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    const card = cardForKey(event.key);
    if (card) pressKey(card, event);
  });
  addEventListener("keyup", (event) => {
    if (event.code !== heldKey) return;
    event.preventDefault();
    heldKey = "";
    hold.abort();
  });
  // The release would go to another window.
  addEventListener("blur", () => hold.abort());
}

/**
 * @param {HTMLButtonElement} button
 * @param {Card} card
 */
export function holdToTeach(button, card) {
  button.addEventListener("pointerdown", (event) => {
    if (event.button !== 0 || !begin()) return;
    button.setPointerCapture(event.pointerId);
    button.addEventListener("lostpointercapture", () => hold.abort(), { once: true });
    record(card, hold);
  });
  button.addEventListener("keydown", (event) => {
    if (event.key === " " || event.key === "Enter") pressKey(card, event);
  });
  // A click with no press before it comes from a screen reader or voice control, which cannot hold.
  button.addEventListener("click", (event) => event.detail === 0 && countDown(card));
  // On a phone a long press would open a menu.
  button.addEventListener("contextmenu", (event) => event.preventDefault());
}

/**
 * Counts down and teaches for a few seconds, so that both hands are free. Asking again stops it.
 * @param {Card} card
 */
export async function countDown(card) {
  if (!hold.signal.aborted) return hold.abort();
  if (!begin()) return;
  const timed = hold;
  for (let count = COUNT_FROM; count > 0 && !timed.signal.aborted; count--) {
    setText(find("countdown"), String(count));
    await sleep(1000, timed.signal);
  }
  setText(find("countdown"), "");
  if (timed.signal.aborted) return;
  setTimeout(() => timed.abort(), TIMED_TAKE_MS);
  await record(card, timed);
}

/**
 * @param {Card} card
 * @param {KeyboardEvent} event
 */
function pressKey(card, event) {
  event.preventDefault();
  if (event.repeat || !begin()) return;
  heldKey = event.code;
  record(card, hold);
}

function begin() {
  if (!hold.signal.aborted) return false;
  if (!hasCamera()) {
    complain("There is no camera to teach from.", [
      "Choose one under the picture, or add files with the class’s upload button.",
    ]);
    return false;
  }
  hold = new AbortController();
  return true;
}

/**
 * @param {Card} card
 * @param {AbortController} held
 */
async function record(card, held) {
  const region = find("region");
  region.classList.add("recording");
  held.signal.addEventListener("abort", () => region.classList.remove("recording"));
  const strip = card.beginTake();
  const isTaught = await teachFromCamera({ label: card.label, kind: card.kind }, strip, held.signal);
  held.abort();
  strip.end(isTaught);
}
