// Short reports of what was done, and lasting ones of what went wrong.

import { asFailure } from "./api.js";
import { button, find, icon, make, setText } from "./dom.js";
import { refresh } from "./state.js";

const SHOWN_MS = 5000;
const MOST_LINES = 5;
const MOST_NOTICES = 3;
const notices = find("notices");

/**
 * Fades by itself, unless it has warnings.
 * @param {string} title
 * @param {string[]} warnings
 */
export function tell(title, warnings = []) {
  for (const old of notices.querySelectorAll(".good")) old.remove();
  const notice = show(warnings.length ? "fair" : "good", title, warnings);
  if (!warnings.length) setTimeout(() => notice.remove(), SHOWN_MS);
}

/**
 * Stays until it is dismissed.
 * @param {string} title What did not happen.
 * @param {string[]} lines Why, and what to do.
 * @param {() => unknown} [retry]
 */
export function complain(title, lines, retry) {
  const notice = show("bad", title, lines);
  if (!retry) return;
  const again = () => {
    notice.remove();
    retry();
  };
  notice.querySelector(".notice-words")?.append(button({}, again, "Try again"));
}

/**
 * For screen readers alone.
 * @param {string} text
 */
export function speak(text) {
  setText(find("spoken"), text);
}

/**
 * Runs a change, reports its failure, and brings the page up to date either way.
 * @param {string} failureTitle
 * @param {() => Promise<void>} change
 * @param {() => unknown} [retry]
 */
export async function attempt(failureTitle, change, retry) {
  try {
    await change();
    return true;
  } catch (error) {
    const failure = asFailure(error);
    if (failure.kind === "CancelledError") tell("Teaching was stopped.");
    else complain(failureTitle, [failure.message], retry);
    return false;
  } finally {
    await refresh();
  }
}

/**
 * Like `setText`, for one of pelm's messages, which put commands and flags between backticks.
 * @param {HTMLElement} element
 * @param {string} message
 */
export function setMessage(element, message) {
  const parts = message.split(/`((?:pelm |pip |serve |--)[^`]+)`/);
  if (element.textContent === parts.join("")) return element;
  element.replaceChildren(...parts.map((part, place) => (place % 2 ? make("code", {}, part) : part)));
  return element;
}

/**
 * @param {"good" | "fair" | "bad"} tone
 * @param {string} title
 * @param {string[]} lines
 */
function show(tone, title, lines) {
  const shown = lines.slice(0, MOST_LINES);
  if (lines.length > shown.length) shown.push(`And ${lines.length - shown.length} more.`);
  const paragraphs = shown.map((line) => setMessage(make("p", { class: "small" }), line));
  const notice = make("div", { class: `notice ${tone}`, ...(tone === "good" ? {} : { role: "alert" }) });
  notice.append(
    icon(tone === "good" ? "check" : "alert"),
    make("div", { class: "notice-words" }, make("strong", {}, title), ...paragraphs),
    button({ class: "plain", "aria-label": "Dismiss" }, () => notice.remove(), icon("close")),
  );
  notices.append(notice);
  if (notices.children.length > MOST_NOTICES) notices.firstElementChild?.remove();
  if (tone === "good") speak(title);
  return notice;
}
