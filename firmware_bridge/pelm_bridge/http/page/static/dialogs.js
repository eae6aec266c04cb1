// Questions, in the browser's own modal dialog, which keeps focus inside and closes on Escape.

import { button, make } from "./dom.js";
import { setMessage } from "./notices.js";
import { colourOf, roster } from "./roster.js";

/** @typedef {{ title: string, text?: string, action: string, isDanger?: boolean, isLarge?: boolean }} Question */

const MOST_CHIPS = 8;

/**
 * @param {Question} question
 * @param {...Node} more Shown under the text.
 * @returns {Promise<boolean>} Whether the action was chosen.
 */
export function confirm({ title, text = "", action, isDanger = false, isLarge = false }, ...more) {
  const dialog = make("dialog", { "aria-label": title, class: isLarge ? "wide" : "" });
  const cancel = button({}, () => dialog.close(), "Cancel");
  const accept = make("button", { class: isDanger ? "primary danger" : "primary" }, action);
  const form = make("form", {}, make("h2", {}, title), setMessage(make("p", { class: "muted" }), text), ...more);
  form.append(make("footer", {}, cancel, accept));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    dialog.close("yes");
  });
  dialog.append(form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}

/**
 * @param {Question} question
 * @param {{ value?: string, known?: string[] }} hints `known` are offered, but any name may be typed.
 * @returns {Promise<string>} Empty if it was cancelled.
 */
export async function askLabel(question, { value = "", known = roster().map(({ label }) => label) } = {}) {
  const input = make("input", { value, list: "known-labels", required: "", autocapitalize: "none", dir: "auto" });
  const offers = make("datalist", { id: "known-labels" }, ...known.map((label) => make("option", { value: label })));
  const chips = known
    .slice(0, MOST_CHIPS)
    .map((label) =>
      button({ class: "chip", "data-colour": colourOf(label) }, () => (input.value = label), make("bdi", {}, label)),
    );
  const answer = confirm(
    { text: known.length ? "Choose a class, or name a new one." : "", ...question },
    make("label", { class: "field" }, "Class", input),
    offers,
    make("div", { class: "row" }, ...chips),
  );
  input.select();
  return (await answer) ? input.value.trim() : "";
}
