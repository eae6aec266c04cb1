// The last few answers, each with the picture that was answered. One click teaches that picture as another class.
//
// While the answer stays the same, the top row follows the camera, so what is in view can always be corrected.

/** @import { Prediction, Subject } from "./types.js" */
import { askLabel } from "./dialogs.js";
import { button, find, icon, make, setText, showPicture } from "./dom.js";
import { colourOf, roster, subjectFor } from "./roster.js";
import { onRevision, state } from "./state.js";
import { teachFrame } from "./takes.js";
import { answerWords, quoted } from "./words.js";

const MOST_ROWS = 5;
const MOST_OFFERS = 3;
/** How often the top row takes a new picture. Over a serial line each costs a second. */
const RENEW_MS = { direct: 500, serial: 3000 };
/** The list holds still for this long after it was pointed at, so that no button moves from under the person. */
const STILL_MS = 2000;
const list = find("recent-list");
/** @type {Row[]} Newest first. */
let rows = [];
let touchedAt = -Infinity;

export function startRecent() {
  for (const name of ["pointermove", "pointerdown", "keyup"]) {
    list.addEventListener(name, () => (touchedAt = performance.now()));
  }
  onRevision(() => {
    keep(rows.filter((row) => !row.isStale()));
    for (const row of rows) row.offer();
  });
}

/**
 * Whether the list is ready for a frame with this answer.
 * @param {Prediction} answer
 */
export function wantsRecent(answer) {
  const renewMs = state.link === "serial" ? RENEW_MS.serial : RENEW_MS.direct;
  const now = performance.now();
  return now - touchedAt > STILL_MS && !(rows[0]?.follows(answer) && now - rows[0].shownAt < renewMs);
}

/**
 * @param {Prediction} answer
 * @param {Blob} picture
 */
export function addRecent(answer, picture) {
  const isTried = picture instanceof File;
  if (!isTried && performance.now() - touchedAt <= STILL_MS) return;
  if (!isTried && rows[0]?.follows(answer)) return rows[0].renew(answer, picture);
  const row = new Row(answer, picture);
  list.prepend(row.element);
  keep([row, ...rows.filter((old) => old.picture !== picture || old.lesson)].slice(0, MOST_ROWS));
}

/** @param {Row[]} kept */
function keep(kept) {
  for (const row of rows) if (!kept.includes(row)) row.element.remove();
  rows = kept;
  find("recent").hidden = !rows.length;
}

class Row {
  shownAt = 0;
  /** @type {{ revision?: string } | null} Set once its picture is being taught, and then to what the store became. */
  lesson = null;
  #image = make("img", { alt: "" });
  #score = make("span", { class: "muted small" });
  #offers = make("div", { class: "offers", role: "group" });

  /**
   * @param {Prediction} answer
   * @param {Blob} picture
   */
  constructor(answer, picture) {
    this.answer = answer;
    this.picture = picture;
    const heading = make("p", {}, make("bdi", {}, answerWords(answer)), this.#score);
    this.element = make("li", {}, this.#image, make("div", {}, heading, this.#offers));
    this.#offers.ariaLabel = `Correct the answer ${answerWords(answer)}`;
    this.renew(answer, picture);
    this.offer();
  }

  /**
   * Whether a frame with this answer would take this row's place.
   * @param {Prediction} answer
   */
  follows(answer) {
    const isSame = answer.state === this.answer.state && answerWords(answer) === answerWords(this.answer);
    return isSame && !this.lesson && !(this.picture instanceof File);
  }

  /**
   * @param {Prediction} answer
   * @param {Blob} picture
   */
  renew(answer, picture) {
    [this.answer, this.picture, this.shownAt] = [answer, picture, performance.now()];
    showPicture(this.#image, picture);
    setText(this.#score, answer.state === "known" ? answer.score.toFixed(2) : "");
  }

  /** Whether the row names a class that has gone, or says "Taught as" of a store that has changed since. */
  isStale() {
    if (this.lesson) return ![undefined, state.summary?.revision].includes(this.lesson.revision);
    return this.answer.state === "known" && !Object.hasOwn(state.summary?.classes ?? {}, this.answer.best);
  }

  /** Offers the classes other than the one that was answered, by their scores. */
  offer() {
    if (this.lesson) return;
    const { top, best, state: kind } = this.answer;
    const scores = new Map(top.map(({ label, score }) => [label, score]));
    const chips = roster()
      .filter((entry) => (kind === "known" ? entry.label !== best : kind !== "empty" || entry.kind !== "background"))
      .sort((a, b) => (scores.get(b.label) ?? -1) - (scores.get(a.label) ?? -1))
      .slice(0, MOST_OFFERS)
      .map(({ label }) => {
        const attributes = { class: "chip", "data-colour": colourOf(label), "aria-label": `It was ${label}` };
        return button(attributes, () => this.#correct(subjectFor(label), this.picture), make("bdi", {}, label));
      });
    this.#offers.replaceChildren(
      ...chips,
      button({ class: "chip" }, () => this.#correctToAnother(), "Other…"),
    );
  }

  async #correctToAnother() {
    const { picture } = this;
    const label = await askLabel({ title: "What was it?", action: "Teach" });
    if (label) await this.#correct(subjectFor(label), picture);
  }

  /**
   * @param {Subject} subject
   * @param {Blob} picture
   */
  async #correct(subject, picture) {
    this.lesson = {};
    this.#offers.replaceChildren(make("span", { class: "muted small" }, "Teaching…"));
    this.lesson = (await teachFrame(subject, picture)) ? { revision: state.summary?.revision } : null;
    const taught = make("span", { class: "taught small" }, icon("check"), `Taught as ${quoted(subject.label)}`);
    this.#offers.replaceChildren(taught);
    this.offer();
  }
}
