// The last few answers, each with the classes that it could have been. One click teaches the picture as that class.

/** @import { Lesson, Prediction } from "./types.js" */
import { askLabel } from "./dialogs.js";
import { button, find, icon, make, showPicture } from "./dom.js";
import { colourOf, lessonFor, roster } from "./roster.js";
import { onRevision } from "./state.js";
import { teachFiles } from "./takes.js";
import { quoted } from "./words.js";

const MOST_ANSWERS = 5;
const MOST_OFFERS = 3;
const list = find("recent-list");
/** @type {WeakMap<Element, () => void>} For each row that is not yet corrected, what draws its offers again. */
const offerers = new WeakMap();

export function startRecent() {
  onRevision(() => {
    for (const row of list.children) offerers.get(row)?.();
  });
}

/**
 * @param {Prediction} prediction
 * @param {string} words
 * @param {Blob} picture
 * @returns {boolean} False if the list is held still, so that a button does not move away from under the user.
 */
export function addRecent(prediction, words, picture) {
  const isPointedAt = matchMedia("(hover: hover)").matches && list.matches(":hover");
  if (!(picture instanceof File) && (isPointedAt || list.querySelector("button:focus-visible"))) return false;
  const offers = make("div", { class: "offers", role: "group", "aria-label": `Correct the answer ${words}` });
  const score = make("span", { class: "muted small" }, prediction.state === "known" ? prediction.score.toFixed(2) : "");
  const heading = make("p", {}, make("bdi", {}, words), score);
  const row = make("li", {}, showPicture(make("img", { alt: "" }), picture), make("div", {}, heading, offers));

  /** @param {Lesson} lesson */
  async function correct(lesson) {
    const name = picture instanceof File ? picture.name : `correction ${new Date().toLocaleTimeString("en-GB")}`;
    offerers.delete(row);
    offers.replaceChildren(make("span", { class: "muted small" }, "Teaching…"));
    if (await teachFiles(lesson, [{ file: picture, name }])) {
      offers.replaceChildren(
        make("span", { class: "taught small" }, icon("check"), `Taught as ${quoted(lesson.label)}`),
      );
    } else {
      offer();
    }
  }

  async function correctToAnother() {
    const question = { title: "What was it?", text: "Choose a class, or name a new one.", action: "Teach" };
    const label = await askLabel(question, { known: roster().map((entry) => entry.label) });
    if (label) await correct(lessonFor(label));
  }

  function offer() {
    offerers.set(row, offer);
    const chips = likeliest(prediction).map((lesson) => {
      const attributes = {
        class: "chip",
        "data-colour": colourOf(lesson.label),
        "aria-label": `It was ${lesson.label}`,
      };
      return button(attributes, () => correct(lesson), make("bdi", {}, lesson.label));
    });
    offers.replaceChildren(...chips, button({ class: "chip" }, correctToAnother, "Other…"));
  }

  offer();
  list.prepend(row);
  list.children[MOST_ANSWERS]?.remove();
  find("recent").hidden = false;
  return true;
}

/**
 * The classes other than the one that was answered, by their scores.
 * @param {Prediction} prediction
 */
function likeliest({ top, best, state }) {
  const scores = new Map(top);
  const others = roster().filter(({ label, kind }) =>
    state === "known" ? label !== best : state !== "empty" || kind !== "background",
  );
  return others.toSorted((a, b) => (scores.get(b.label) ?? -1) - (scores.get(a.label) ?? -1)).slice(0, MOST_OFFERS);
}
