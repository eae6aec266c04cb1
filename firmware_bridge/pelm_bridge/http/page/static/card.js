// One class: its score, its buttons, its latest pictures, and whether it has been shown enough.

/** @import { Standing, Verdict } from "./types.js" */
/** @import { Hold } from "./holds.js" */
/** @import { Entry } from "./roster.js" */
import { asFailure } from "./api.js";
import { arrange, button, chooseFiles, icon, make, setText, showPicture } from "./dom.js";
import { countDown, holdToRecord } from "./holds.js";
import { samplesOf, thumbnail } from "./pictures.js";
import { colourOf } from "./roster.js";
import { may, mode, singly, state } from "./state.js";
import { teachFiles, teachHold } from "./takes.js";
import { percent, pictureCount, plural, quoted } from "./words.js";

const THUMBNAILS = 7;
const KIND_NAMES = { thing: "", background: "Answered as “nothing there”", not_this: "Answered as “unknown”" };

export class Card {
  #count = make("span", { class: "muted small tally-of" });
  #key = make("kbd", { "aria-hidden": "true" });
  #hold = make("button", { type: "button", class: "hold" }, icon("camera"), "Hold to teach", this.#key);
  #pictures = make("div", { class: "pictures" });
  #verdict = make("strong");
  #next = make("span");
  #advice = make("p", { class: "advice small" }, this.#verdict, this.#next);
  #thumbnails;
  #more;
  /** @type {Map<string, HTMLElement>} */
  #shown = new Map();
  #shownRevision = "";
  /** @type {Filmstrip | undefined} */
  #strip;
  score = new ScoreBar(make("div", { class: "score" }));

  /**
   * @param {Entry} entry
   * @param {() => void} manage Opens the class, or removes a draft.
   */
  constructor({ label, kind }, manage) {
    this.label = label;
    this.kind = kind;
    this.#more = button({ class: "plain" }, manage);
    // It repeats the button beside the name, so the keyboard skips it.
    this.#thumbnails = button({ class: "thumbnails", tabindex: "-1", "aria-hidden": "true" }, manage);
    this.#pictures.append(this.#thumbnails);
    this.#hold.setAttribute("aria-label", `Hold to teach ${label}`);
    holdToRecord(this.#hold, this);
    const timer = button(
      { "aria-label": `Count down, then teach ${label}`, title: "Count down, then teach" },
      () => countDown(this),
      icon("timer"),
    );
    const files = button(
      { "aria-label": `Add files to ${label}`, title: "Add files" },
      () => this.#addFiles(),
      icon("upload"),
    );
    this.element = make(
      "li",
      { class: `class card ${kind}`, "data-label": label },
      make(
        "header",
        {},
        make("h3", { dir: "auto", title: KIND_NAMES[kind] }, label),
        this.#count,
        this.score.element,
        this.#more,
      ),
      make("div", { class: "teach-buttons changes" }, this.#hold, timer, files),
      this.#pictures,
      this.#advice,
    );
  }

  /**
   * @param {Entry} entry
   * @param {Standing | undefined} standing
   * @param {string} key The key that teaches it, if any.
   */
  update(entry, standing, key) {
    const { count, label, kind } = entry;
    this.element.dataset.colour = colourOf(label);
    this.element.classList.toggle("draft", !count);
    setText(this.#count, count ? pictureCount(count) : "Not taught yet");
    this.#key.dataset.key = key;
    this.#hold.ariaKeyShortcuts = key || null;
    this.#more.hidden = !count && (kind === "background" || mode() === "inspect");
    this.#more.ariaLabel = count ? `Open ${label}: pictures, rename, join, forget` : `Remove ${label}`;
    this.#more.replaceChildren(icon(count ? "more" : "close"));
    const { tone, verdict, next } = advise(entry, standing);
    this.#advice.dataset.tone = tone;
    setText(this.#verdict, verdict);
    setText(this.#next, next);
    this.#verdict.title = "The share of its pictures that lie nearer to it than to any other class";
  }

  /** @param {Hold} hold */
  async record(hold) {
    this.#strip?.remove();
    const strip = (this.#strip = new Filmstrip(this.element));
    this.#pictures.append(strip.frames);
    this.element.append(strip.tally);
    strip.end(Boolean(await teachHold({ label: this.label, kind: this.kind }, strip, hold)));
  }

  /** Called only while the card is in view, so that a hundred classes cost no more than five. */
  showThumbnails = singly(async () => {
    const revision = state.summary?.revision ?? "";
    // Over a serial line each would take longer than an answer, and a scene says little at this size.
    if (state.link === "serial" || mode() === "find" || !may("share") || revision === this.#shownRevision) return;
    this.#shownRevision = revision;
    try {
      const samples = this.element.classList.contains("draft") ? [] : await samplesOf(this.label);
      const latest = samples.filter(({ picture }) => picture).slice(0, THUMBNAILS);
      this.#shown = new Map(latest.map(({ id }) => [id, this.#shown.get(id) ?? thumbnail({ id })]));
      arrange(this.#thumbnails, [...this.#shown.values()]);
    } catch (error) {
      // The class has just gone, or the store has; either way the next poll shows it.
      asFailure(error);
    }
  });

  async #addFiles() {
    const files = await chooseFiles({ multiple: "", accept: "image/*" });
    const uploads = files.map((file) => ({ file, name: file.name }));
    if (files.length) await teachFiles({ label: this.label, kind: this.kind }, uploads);
  }
}

// Rules of thumb, not measured limits. Four real photos of one kind of thing had a variety of 0.22 or more.
const ENOUGH_PICTURES = 10;
const GOOD_SEPARATION = 0.9;
const POOR_SEPARATION = 0.7;
const ENOUGH_VARIETY = 0.15;

const PURPOSES = {
  thing: "Put it in the frame, hold the button, and turn it slowly.",
  background: "Clear the frame and hold the button, so that “nothing there” differs from “unknown”.",
  not_this: "Show things that it mistakes for yours. They will be answered as unknown.",
};

/**
 * Says whether a class has been shown enough, and what to show next.
 * @param {Entry} entry
 * @param {Standing} [standing] Absent until the classes have been compared.
 * @returns {{ tone: "" | "good" | "fair" | "bad", verdict: string, next: string }}
 */
function advise(entry, standing) {
  const separation = standing?.separation ?? null;
  const next = whatNext(entry, standing);
  if (separation === null) return { tone: "", verdict: "", next };
  const tone = separation >= GOOD_SEPARATION ? "good" : separation >= POOR_SEPARATION ? "fair" : "bad";
  return { tone, verdict: `${percent(separation)} distinct`, next };
}

/**
 * Gives the most pressing advice.
 * @param {Entry} entry
 * @param {Standing} [standing]
 */
function whatNext({ kind, count }, standing) {
  if (mode() === "find") return count ? "" : "Freeze a frame, and drag over each one of these in it.";
  if (mode() === "inspect" && kind === "thing") return "Show it 30 good parts or more, with one short hold for each.";
  if (!count) return PURPOSES[kind];
  const { separation = null, confused_with: rival = null, variety = null } = standing ?? {};
  if (rival !== null && separation !== null) {
    return separation < GOOD_SEPARATION
      ? `Confused with ${quoted(rival)}. Show the sides that tell them apart, closer up.`
      : `A few of its pictures look like ${quoted(rival)}. Check them for mistakes.`;
  }
  if (kind === "background") return "Teach it again when the light or the place changes.";
  if (count < ENOUGH_PICTURES) return `Show it from more sides: ${ENOUGH_PICTURES} pictures or more.`;
  if (variety !== null && variety < ENOUGH_VARIETY) return "Its pictures are much alike. Vary the angle and the light.";
  if (!standing) return "";
  return separation === null
    ? "Teach another class to see how well it stands apart."
    : "Enough for now. Try it in other light.";
}

const MOST_FRAMES = 12;
const LINGER_MS = 4000;

/** The frames of a take as they come, with those that were passed over marked. */
class Filmstrip {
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

/** A score as a bar, with a mark at the strictness. */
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
