// A grid of pictures to look through, and to act on one or many at a time.

/** @import { Mark } from "./types.js" */
import { asFailure } from "./api.js";
import { arrange, button, keepFocus, make, setText } from "./dom.js";
import { setMessage } from "./notices.js";
import { sampleCount } from "./words.js";

/**
 * @typedef {object} Item
 * @property {string} id
 * @property {string} name
 * @property {boolean} picture Whether one may be kept.
 * @property {string} [remark] Shown before the name.
 * @property {string | null} [suggestion] The class that it probably belongs to.
 * @property {{ id: string, title: string }} [group] Items that follow each other in one group get a heading.
 * @property {Mark[]} [marks] Proposals for it.
 *
 * @typedef {object} Action What may be done with the selected items.
 * @property {string} name
 * @property {(items: Item[]) => Promise<unknown>} run
 * @property {(items: Item[]) => boolean} [applies] Without this, it applies to any.
 */

const PAGE = 120;

export class Gallery {
  /** @type {Item[]} */
  #items = [];
  /** @type {Set<string>} */
  #chosen = new Set();
  /** @type {Map<string, HTMLElement>} Tiles and headings, by what they show. */
  #elements = new Map();
  #shownCount = PAGE;
  #lastClicked = "";
  /** Raised by each load, so that a slow one does not replace a later one. */
  #turn = 0;

  #all = make("input", { type: "checkbox", "aria-label": "Select all" });
  #summary = make("span", { role: "status" });
  #tools = make("div", { class: "gallery-tools" }, make("label", { class: "check" }, this.#all, this.#summary));
  #note = make("p", { class: "note", tabindex: "-1" });
  #grid = make("div", { class: "gallery" });
  #more = button({}, () => this.#showMore(), "Show more");
  #actions;
  #thumbnail;

  /**
   * @param {HTMLElement} element
   * @param {Action[]} actions
   * @param {(item: Item) => HTMLElement} thumbnail
   */
  constructor(element, actions, thumbnail) {
    this.#thumbnail = thumbnail;
    this.#actions = actions.map(({ name, run, applies }) => {
      const act = async () => {
        await run(this.#chosenItems());
        keepFocus(this.#all);
      };
      return { applies, element: button({ class: "changes" }, act, name) };
    });
    this.#tools.append(...this.#actions.map((action) => action.element));
    element.append(this.#note, this.#tools, this.#grid, this.#more);
    element.addEventListener("refused", (event) => event instanceof CustomEvent && this.#say(event.detail));
    this.#all.addEventListener("change", () => this.#choose(this.#items, this.#all.checked));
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
   * Replaces the items. Those that are still there stay selected.
   * @param {() => Promise<{ items: Item[], note: string }>} fetchItems
   */
  async load(fetchItems) {
    const turn = ++this.#turn;
    const { items, note } = await fetchItems().catch((error) => ({ items: [], note: asFailure(error).message }));
    if (turn !== this.#turn) return;
    this.#items = items;
    this.#chosen = new Set(this.#chosenItems().map(({ id }) => id));
    const hadFocus = this.#tools.contains(document.activeElement);
    this.#say(note);
    this.#draw();
    if (hadFocus) keepFocus(items.length ? this.#all : this.#note);
  }

  #chosenItems() {
    return this.#items.filter(({ id }) => this.#chosen.has(id));
  }

  /**
   * @param {Item[]} items
   * @param {boolean} isChosen
   */
  #choose(items, isChosen) {
    for (const { id } of items) this.#chosen[isChosen ? "add" : "delete"](id);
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
    const old = this.#elements;
    this.#elements = new Map();
    for (const item of this.#items.slice(0, this.#shownCount)) {
      const [groupKey, key] = [JSON.stringify(item.group), JSON.stringify(item)];
      if (item.group) this.#elements.set(groupKey, old.get(groupKey) ?? this.#heading(item.group));
      const tile = old.get(key) ?? this.#tile(item);
      Object.assign(tile.children[0], { checked: this.#chosen.has(item.id) });
      this.#elements.set(key, tile);
    }
    arrange(this.#grid, [...this.#elements.values()]);
    const chosen = this.#chosenItems();
    for (const { element, applies } of this.#actions) {
      element.hidden = applies?.(chosen.length ? chosen : this.#items.slice(0, 1)) === false;
      element.disabled = !chosen.length;
    }
    this.#tools.hidden = !this.#items.length;
    this.#more.hidden = this.#items.length <= this.#shownCount;
    this.#all.checked = chosen.length > 0 && chosen.length === this.#items.length;
    this.#all.indeterminate = chosen.length > 0 && !this.#all.checked;
    setText(this.#summary, chosen.length ? `${chosen.length} selected` : sampleCount(this.#items.length));
  }

  /** @param {{ id: string, title: string }} group */
  #heading({ id, title }) {
    const select = () =>
      this.#choose(
        this.#items.filter(({ group }) => group?.id === id),
        true,
      );
    return make("header", {}, make("h3", {}, title), button({ class: "link" }, select, "Select these"));
  }

  /** @param {Item} item */
  #tile(item) {
    const { id, name, remark } = item;
    const box = make("input", { type: "checkbox" });
    box.addEventListener("click", (event) => {
      // With Shift, everything from the last click to this one.
      const ids = this.#items.map((each) => each.id);
      const from = event.shiftKey && ids.includes(this.#lastClicked) ? this.#lastClicked : id;
      const [first, last] = [ids.indexOf(from), ids.indexOf(id)].sort((a, b) => a - b);
      this.#lastClicked = id;
      this.#choose(this.#items.slice(first, last + 1), box.checked);
    });
    const caption = make("bdi", { class: "caption" }, name.split(/[\\/]/).at(-1) ?? name);
    const remarkLine = remark ? make("span", { class: "remark" }, remark) : "";
    return make("label", { class: "tile", title: name }, box, this.#thumbnail(item), remarkLine, caption);
  }
}

/**
 * The class that all these items probably belong to, or "" if they differ.
 * @param {Item[]} items
 */
export function commonSuggestion(items) {
  const suggestions = new Set(items.map(({ suggestion }) => suggestion));
  return (suggestions.size === 1 && [...suggestions][0]) || "";
}
