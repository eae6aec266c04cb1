// The frames of a take as they come, with those that were passed over marked.

/** @import { Verdict } from "./types.js" */
import { make, setText, showPicture } from "./dom.js";
import { plural } from "./words.js";

const MOST_FRAMES = 12;
const LINGER_MS = 4000;

export class Filmstrip {
  frames = make("div", { class: "frames", "aria-hidden": "true" });
  tally = make("p", { class: "tally small" }, "Taking frames…");
  #counts = { kept: 0, blurred: 0, repeat: 0 };
  #card;

  /** @param {HTMLElement} card Its `data-take` is "held", "learning" and then "done". */
  constructor(card) {
    this.#card = card;
    card.dataset.take = "held";
  }

  /**
   * @param {Blob} frame
   * @param {Verdict} verdict
   */
  add(frame, verdict) {
    const mark = verdict === "kept" ? "" : make("span", {}, verdict === "blurred" ? "blur" : "same");
    this.frames.prepend(make("div", { class: `frame ${verdict}` }, showPicture(make("img", { alt: "" }), frame), mark));
    this.frames.children[MOST_FRAMES]?.remove();
    this.#counts[verdict]++;
    const { kept, blurred, repeat } = this.#counts;
    const passed = [blurred && `${blurred} blurred`, repeat && plural(repeat, "repeat")].filter(Boolean).join(" and ");
    setText(this.tally, `${plural(kept, "frame")} kept${passed && `; ${passed} passed over`}`);
  }

  /** @param {number} count */
  filmed(count) {
    setText(this.tally, `The device has taken ${plural(count, "frame")}`);
  }

  released() {
    this.#card.dataset.take = "learning";
  }

  /** @param {boolean} isTaught */
  end(isTaught) {
    if (!this.tally.isConnected) return;
    this.#card.dataset.take = "done";
    setTimeout(() => this.tally.isConnected && this.remove(), isTaught ? LINGER_MS : 0);
  }

  remove() {
    this.frames.remove();
    this.tally.remove();
    delete this.#card.dataset.take;
  }
}
