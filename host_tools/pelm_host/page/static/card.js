// One class: its score, its buttons, its latest pictures, and whether it has been shown enough.

/** @import { Standing } from "./types.js" */
/** @import { Entry } from "./roster.js" */
import { advise } from "./advice.js";
import { asFailure } from "./api.js";
import { arrange, button, chooseFiles, icon, make, setText } from "./dom.js";
import { Filmstrip } from "./filmstrip.js";
import { countDown, holdToTeach } from "./holding.js";
import { samplesOf, thumbnail } from "./pictures.js";
import { colourOf } from "./roster.js";
import { ScoreBar } from "./score.js";
import { singly, state } from "./state.js";
import { teachFiles } from "./teaching.js";
import { pictureCount } from "./words.js";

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
    holdToTeach(this.#hold, this);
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
      make("div", { class: "teach-buttons" }, this.#hold, timer, files),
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
    this.#more.hidden = !count && kind === "background";
    this.#more.ariaLabel = count ? `Open ${label}: pictures, rename, join, forget` : `Remove ${label}`;
    this.#more.replaceChildren(icon(count ? "more" : "close"));
    const { tone, verdict, next } = advise(entry, standing);
    this.#advice.dataset.tone = tone;
    setText(this.#verdict, verdict);
    setText(this.#next, next);
    this.#verdict.title = "The share of its pictures that lie nearer to it than to any other class";
  }

  beginTake() {
    this.#strip?.remove();
    this.#strip = new Filmstrip(this.element);
    this.#pictures.append(this.#strip.frames);
    this.element.append(this.#strip.tally);
    return this.#strip;
  }

  /** Called only while the card is in view, so that a hundred classes cost no more than five. */
  showThumbnails = singly(async () => {
    const revision = state.summary?.revision ?? "";
    // Over a line, each would take longer than an answer.
    if (state.is_port || revision === this.#shownRevision) return;
    this.#shownRevision = revision;
    try {
      const samples = this.element.classList.contains("draft") ? [] : await samplesOf(this.label);
      const latest = samples.filter(({ picture }) => picture).slice(0, THUMBNAILS);
      this.#shown = new Map(latest.map(({ id }) => [id, this.#shown.get(id) ?? thumbnail(id)]));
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
