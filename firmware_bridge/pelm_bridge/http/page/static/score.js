// A score as a bar, with a mark where the strictness lies.

import { make, setText } from "./dom.js";

export class ScoreBar {
  #number = make("span", { class: "score-number" });
  #meter = make("span", { class: "meter", role: "meter", "aria-label": "Score", "aria-valuemax": "1" });

  /** @param {HTMLElement} element */
  constructor(element) {
    this.element = element;
    element.hidden = true;
    element.append(this.#meter, this.#number);
  }

  /** @param {number | undefined} score Undefined hides the bar. */
  show(score) {
    this.element.hidden = score === undefined;
    const text = score?.toFixed(2) ?? "";
    if (!text || text === this.#number.textContent) return;
    setText(this.#number, text);
    this.#meter.style.setProperty("--share", text);
    this.#meter.setAttribute("aria-valuenow", text);
  }
}
