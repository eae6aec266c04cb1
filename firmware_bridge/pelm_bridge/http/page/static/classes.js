// The list of classes, and the controls around it.

/** @import { Prediction, Standing } from "./types.js" */
import { asFailure, call, operate } from "./api.js";
import { Card } from "./card.js";
import { attempt } from "./changes.js";
import { arrange, find, keepFocus, setText } from "./dom.js";
import { cancelOrphanedHold, startHolds } from "./holds.js";
import { addDraft, dropDraft, roster, subjectFor, updateRoster } from "./roster.js";
import { may, mode, onRevision, singly, storedClasses } from "./state.js";
import { quoted } from "./words.js";

const SEARCH_FROM = 9;
/** The first answer after a change goes before the comparison, which can wait. */
const COMPARE_AFTER_MS = 500;
const search = find("find-class", HTMLInputElement);
const newLabel = find("new-label", HTMLInputElement);

/** @type {Map<string, Card>} By label. */
const cards = new Map();
/** @type {Map<string, Card>} By the key that teaches each. */
const keys = new Map();
/** @type {Map<string, Standing>} */
let standings = new Map();
/** @type {Set<Element>} */
const inView = new Set();
const viewWatcher = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) inView[isIntersecting ? "add" : "delete"](target);
  showThumbnails();
});

/** @type {(label: string) => void} */
let openClass;

/** @param {typeof openClass} open Shows a class's pictures and corrections. */
export function startClasses(open) {
  openClass = open;
  startHolds((key) => (may("change") && ["classify", "inspect"].includes(mode()) ? keys.get(key) : undefined));
  onRevision(({ keeps_pictures: keepsPictures, strictness }) => {
    document.body.style.setProperty("--strictness", String(strictness));
    setText(
      find("keeping"),
      keepsPictures
        ? "This store keeps a small copy of each picture that you teach."
        : "This store keeps no pictures, so it lists samples by name.",
    );
    newLabel.placeholder = mode() === "inspect" ? "Name another good product" : "Name a thing, such as mug";
    find("keep-pictures").hidden = keepsPictures;
    showClasses();
    showThumbnails();
    setTimeout(compare, COMPARE_AFTER_MS);
  });
  search.addEventListener("input", showClasses);
  find("add-class").addEventListener("submit", (event) => {
    event.preventDefault();
    const label = newLabel.value;
    newLabel.value = "";
    attempt(`${quoted(label)} was not added.`, async () => addClass(await call("check_label", { label })));
  });
  find("add-not-this").addEventListener("click", () => addClass("not this"));
  find("keep-pictures").addEventListener("click", () => {
    attempt("The setting was not changed.", () => operate("config", { set: { keep_pictures: true } }));
  });
}

/** @param {Prediction | undefined} prediction Undefined clears them. */
export function showScores(prediction) {
  const ranked = prediction && mode() === "classify" ? prediction.top : [];
  const scores = new Map(ranked.map(({ label, score }) => [label, score]));
  for (const [label, card] of cards) {
    card.score.show(scores.get(label));
    const isAnswer = prediction?.things?.some((thing) => thing.label === label) ?? prediction?.label === label;
    card.element.classList.toggle(
      "answered",
      isAnswer || (prediction?.state === "empty" && card.kind === "background"),
    );
  }
}

/** @param {string} label */
export function cardOf(label) {
  return cards.get(label);
}

/**
 * Keeps the keyboard's place after a correction: on this class if it is there, and otherwise on the field for a new one.
 * @param {string} label
 */
export function focusClass(label) {
  keepFocus(cards.get(label)?.element.querySelector("button") ?? newLabel);
}

/**
 * Focus stays in the field, so that typing another name cannot press the new class's button.
 * @param {string} typed
 */
function addClass(typed) {
  const subject = subjectFor(typed);
  addDraft(subject);
  search.value = "";
  showClasses();
  // A phone's keyboard would cover the class.
  if (matchMedia("(hover: none)").matches) newLabel.blur();
  cards.get(subject.label)?.element.scrollIntoView({ block: "nearest" });
}

function showClasses() {
  updateRoster();
  const kinds = new Map(roster().map(({ label, kind }) => [label, kind]));
  for (const [label, card] of cards) {
    if (kinds.get(label) === card.kind) continue;
    cards.delete(label);
    viewWatcher.unobserve(card.element);
    inView.delete(card.element);
  }
  const things = roster().filter(({ kind }) => kind === "thing");
  const others = roster().filter(({ kind }) => kind !== "thing");
  const scene = others.find(({ kind }) => kind === "background");
  search.hidden = things.length < SEARCH_FROM;
  const wanted = search.hidden ? "" : search.value.trim().toLowerCase();
  keys.clear();
  for (const [list, entries] of /** @type {const} */ ([
    [find("things"), things],
    [find("others"), others],
  ])) {
    const elements = entries.map((entry, place) => {
      const card = cards.get(entry.label) ?? addCard(entry);
      const key = entry === scene ? "0" : entry.kind === "thing" && place < 9 ? String(place + 1) : "";
      if (key) keys.set(key, card);
      card.update(entry, standings.get(entry.label), key);
      card.element.hidden = !entry.label.toLowerCase().includes(wanted);
      return card.element;
    });
    arrange(list, elements);
  }
  cancelOrphanedHold();
  find("first-steps").hidden = things.some(({ count }) => count || mode() === "classify");
  find("none-found").hidden = !wanted || [...cards.values()].some(({ element }) => !element.hidden);
}

/** @param {import("./roster.js").Entry} entry */
function addCard(entry) {
  const { label } = entry;
  const card = new Card(entry, () => {
    if (storedClasses().some((stored) => stored.label === label)) return openClass(label);
    dropDraft(label);
    showClasses();
    newLabel.focus();
  });
  cards.set(label, card);
  viewWatcher.observe(card.element);
  return card;
}

function showThumbnails() {
  for (const card of cards.values()) if (inView.has(card.element)) card.showThumbnails();
}

const compare = singly(async () => {
  try {
    const found = storedClasses().length && !["find", "inspect"].includes(mode()) ? await operate("standings") : [];
    standings = new Map(found.map((standing) => [standing.label, standing]));
  } catch (error) {
    // Without them, the advice goes by the count of pictures alone.
    asFailure(error);
    standings = new Map();
  }
  showClasses();
});
