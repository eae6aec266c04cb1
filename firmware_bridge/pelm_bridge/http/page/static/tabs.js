// The four steps, as tabs. The address remembers which is open.

import { find } from "./dom.js";
import { onRevision, singly, state } from "./state.js";

const NAMES = ["teach", "review", "strictness", "export"];
const opened = new EventTarget();
let current = "";

export function startTabs() {
  NAMES.forEach((name, place) => {
    const tab = find(`tab-${name}`);
    tab.addEventListener("click", () => openTab(name));
    tab.addEventListener("keydown", (event) => {
      const next = { ArrowLeft: place - 1, ArrowRight: place + 1, Home: 0, End: -1 }[event.key];
      if (next === undefined) return;
      event.preventDefault();
      openTab(NAMES[(next + NAMES.length) % NAMES.length]);
      find(`tab-${current}`).focus();
    });
  });
  openTab(NAMES.find((name) => `#${name}` === location.hash) ?? NAMES[0]);
}

/**
 * Keeps a tab true at the least cost: `load` runs when the tab is open and the store has changed since it last ran.
 * @param {string} name
 * @param {() => Promise<void>} load
 */
export function loadWhileOpen(name, load) {
  let stale = true;
  const update = singly(async () => {
    if (current !== name || !stale || state.phase !== "ready") return;
    stale = false;
    await load();
  });
  opened.addEventListener(name, update);
  onRevision(() => {
    stale = true;
    update();
  });
}

/** @param {string} chosen */
function openTab(chosen) {
  current = chosen;
  for (const name of NAMES) {
    find(`tab-${name}`).setAttribute("aria-selected", String(name === chosen));
    find(`tab-${name}`).tabIndex = name === chosen ? 0 : -1;
    find(`panel-${name}`).hidden = name !== chosen;
  }
  history.replaceState(null, "", chosen === NAMES[0] ? location.pathname : `#${chosen}`);
  opened.dispatchEvent(new Event(chosen));
}
