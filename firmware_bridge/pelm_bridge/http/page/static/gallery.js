// A grid of samples to look through, and to remove or move, one or many at a time.

import { asFailure, call } from "./api.js";
import { askLabel, confirm } from "./dialogs.js";
import { arrange, button, make, setText } from "./dom.js";
import { attempt, tell, setMessage } from "./notices.js";
import { thumbnail } from "./pictures.js";
import { roster } from "./roster.js";
import { pictureCount, picturesOf, quoted, total } from "./words.js";

/**
 * @typedef {object} Item
 * @property {string} id
 * @property {string} name
 * @property {string} label
 * @property {boolean} picture Whether one may be kept.
 * @property {string} [remark] Shown before the name.
 * @property {string | null} [suggestion] The class that it probably belongs to.
 */

const PAGE = 120;

export class Gallery {
  /** @type {Item[]} */
  #items = [];
  /** @type {Set<string>} */
  #chosen = new Set();
  /** @type {Map<string, HTMLLabelElement>} */
  #tiles = new Map();
  #shownCount = PAGE;
  #lastClicked = "";
  /** Raised by each load, so that a slow one does not replace a later one. */
  #turn = 0;

  #all = make("input", { type: "checkbox", "aria-label": "Select all" });
  #summary = make("span", { role: "status" });
  #move = button({}, () => this.#moveChosen(), "Move to…");
  #remove = button({ class: "danger" }, () => this.#removeChosen(), "Remove");
  #tools = make(
    "div",
    { class: "gallery-tools" },
    make("label", { class: "check" }, this.#all, this.#summary),
    this.#move,
    this.#remove,
  );
  #note = make("p", { class: "note" });
  #grid = make("div", { class: "gallery" });
  #more = button({}, () => this.#showMore(), "Show more");

  /** @param {HTMLElement} element */
  constructor(element) {
    element.append(this.#note, this.#tools, this.#grid, this.#more);
    element.addEventListener("refused", (event) => event instanceof CustomEvent && this.#say(event.detail));
    this.#all.addEventListener("change", () => {
      this.#chosen = new Set(this.#all.checked ? this.#items.map(({ id }) => id) : []);
      this.#draw();
    });
    this.clear();
  }

  clear() {
    this.#turn++;
    this.#items = [];
    this.#chosen.clear();
    this.#shownCount = PAGE;
    this.#say("Looking…");
    this.#draw();
  }

  /**
   * What is still there stays selected.
   * @param {() => Promise<{ items: Item[], note: string }>} fetchItems
   */
  async load(fetchItems) {
    const turn = ++this.#turn;
    const { items, note } = await fetchItems().catch((error) => ({ items: [], note: asFailure(error).message }));
    if (turn !== this.#turn) return;
    this.#items = items;
    this.#chosen = new Set(items.map(({ id }) => id).filter((id) => this.#chosen.has(id)));
    this.#say(note);
    this.#draw();
  }

  /** @param {string} note */
  #say(note) {
    this.#note.hidden = !note;
    setMessage(this.#note, note);
  }

  #showMore() {
    this.#shownCount += PAGE;
    this.#draw();
  }

  #draw() {
    const count = this.#chosen.size;
    const old = this.#tiles;
    this.#tiles = new Map();
    for (const item of this.#items.slice(0, this.#shownCount)) {
      const key = JSON.stringify(item);
      const tile = old.get(key) ?? this.#tile(item);
      if (tile.control instanceof HTMLInputElement) tile.control.checked = this.#chosen.has(item.id);
      this.#tiles.set(key, tile);
    }
    arrange(this.#grid, [...this.#tiles.values()]);
    this.#tools.hidden = !this.#items.length;
    this.#more.hidden = this.#items.length <= this.#shownCount;
    this.#move.disabled = this.#remove.disabled = !count;
    this.#all.checked = count > 0 && count === this.#items.length;
    this.#all.indeterminate = count > 0 && !this.#all.checked;
    setText(this.#summary, count ? `${count} selected` : pictureCount(this.#items.length));
  }

  /** @param {Item} item */
  #tile({ id, name, picture, remark }) {
    const box = make("input", { type: "checkbox" });
    box.addEventListener("click", (event) => {
      // With Shift, everything from the last click to this one.
      const ids = this.#items.map((item) => item.id);
      const from = event.shiftKey && ids.includes(this.#lastClicked) ? this.#lastClicked : id;
      const [first, last] = [ids.indexOf(from), ids.indexOf(id)].sort((a, b) => a - b);
      for (const each of ids.slice(first, last + 1)) this.#chosen[box.checked ? "add" : "delete"](each);
      this.#lastClicked = id;
      this.#draw();
    });
    const caption = make("bdi", { class: "caption" }, name.split(/[\\/]/).at(-1) ?? name);
    return make(
      "label",
      { class: "tile", title: name },
      box,
      thumbnail(id, picture),
      remark ? make("span", { class: "remark" }, remark) : "",
      caption,
    );
  }

  async #removeChosen() {
    const ids = [...this.#chosen];
    const question = {
      title: `Remove ${pictureCount(ids.length)}?`,
      text: "It will be as if they were never taught. This cannot be undone.",
      action: "Remove",
      danger: true,
    };
    if (!(await confirm(question))) return;
    await attempt("Nothing was removed.", async () =>
      tell(`Removed ${picturesOf((await call("remove", { ids })).removed)}.`),
    );
  }

  async #moveChosen() {
    const ids = [...this.#chosen];
    const suggestions = new Set(
      this.#items.filter(({ id }) => this.#chosen.has(id)).map(({ suggestion }) => suggestion),
    );
    const value = (suggestions.size === 1 && [...suggestions][0]) || "";
    const question = {
      title: `Move ${pictureCount(ids.length)}`,
      text: "Choose a class, or name a new one.",
      action: "Move",
    };
    const label = await askLabel(question, {
      value,
      known: roster()
        .filter(({ count, kind }) => count || kind === "thing")
        .map((entry) => entry.label),
    });
    if (!label) return;
    await attempt("Nothing was moved.", async () => {
      const { moved, warnings } = await call("relabel", { label, ids });
      this.#chosen.clear();
      tell(`Moved ${pictureCount(total(moved))} to ${quoted(label)}.`, warnings);
    });
  }
}
