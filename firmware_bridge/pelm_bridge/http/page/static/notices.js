// Short reports of what was done, and lasting ones of what went wrong.

import { button, find, icon, make, setText } from "./dom.js";

const SHOWN_MS = 5000;
const MOST_NOTICES = 3;
const notices = find("notices");

/**
 * Reports a success. It fades by itself, unless it has warnings.
 * @param {string} title
 * @param {string[]} warnings
 */
export function tell(title, warnings = []) {
  for (const old of notices.querySelectorAll(".good")) old.remove();
  const notice = show(warnings.length ? "fair" : "good", title, warnings);
  if (!warnings.length) setTimeout(() => notice.remove(), SHOWN_MS);
  return notice;
}

/**
 * Reports a failure. It stays until it is dismissed.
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
 * Says something to screen readers alone.
 * @param {string} text
 */
export function speak(text) {
  setText(find("spoken"), text);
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
  const paragraphs = lines.map((line) => setMessage(make("p", { class: "small" }), line));
  const details = lines.length ? make("div", { class: "notice-lines", tabindex: "0" }, ...paragraphs) : "";
  const notice = make("div", { class: `notice ${tone}`, ...(tone === "good" ? {} : { role: "alert" }) });
  notice.append(
    icon(tone === "good" ? "check" : "alert"),
    make("div", { class: "notice-words" }, make("strong", {}, title), details),
    button({ class: "plain", "aria-label": "Dismiss" }, () => notice.remove(), icon("close")),
  );
  notices.append(notice);
  if (notices.children.length > MOST_NOTICES) notices.firstElementChild?.remove();
  notice.scrollIntoView({ block: "nearest" });
  if (tone === "good") speak(title);
  return notice;
}
