// The tabs. The address remembers which is open.

import { find } from "./dom.js";
import { may, mode, onRevision, singly, state } from "./state.js";

/** @type {Record<string, () => boolean>} Each tab, in order, with whether it applies to this store and this person. */
const TABS = {
  teach: () => true,
  regions: () => ["classify", "regions"].includes(mode()),
  inbox: () => Boolean(state.summary?.inbox) || current === "inbox",
  review: () => true,
  strictness: () => true,
  export: () => may("share"),
};
/** @type {(() => void)[]} */
const listeners = [];
let current = "";

export function startTabs() {
  for (const name of Object.keys(TABS)) {
    const tab = find(`tab-${name}`);
    tab.addEventListener("click", () => openTab(name));
    tab.addEventListener("keydown", (event) => {
      const names = shownTabs();
      const place = names.indexOf(name);
      const next = { ArrowLeft: place - 1, ArrowRight: place + 1, Home: 0, End: -1 }[event.key];
      if (next === undefined) return;
      event.preventDefault();
      openTab(names[(next + names.length) % names.length]);
      find(`tab-${current}`).focus();
    });
  }
  current = location.hash.slice(1);
  // The link's ticket must not stay in the address bar.
  history.replaceState(null, "", location.pathname + location.hash);
  onRevision(() => openTab(shownTabs().includes(current) ? current : "teach"));
}

/** @param {string} name */
export function isOpen(name) {
  return current === name;
}

/** @param {() => void} listener Called when a tab has been opened. */
export function onTab(listener) {
  listeners.push(listener);
}

/**
 * Runs `load` whenever the tab is open and the store has changed, or come back, since it last ran.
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
  onTab(update);
  onRevision(() => {
    stale = true;
    update();
  });
}

function shownTabs() {
  return Object.keys(TABS).filter((name) => TABS[name]());
}

/** @param {string} chosen */
function openTab(chosen) {
  current = chosen;
  for (const [name, applies] of Object.entries(TABS)) {
    const isChosen = name === chosen;
    Object.assign(find(`tab-${name}`), {
      hidden: !applies(),
      ariaSelected: String(isChosen),
      tabIndex: isChosen ? 0 : -1,
    });
    find(`panel-${name}`).hidden = !isChosen;
  }
  history.replaceState(null, "", chosen === "teach" ? location.pathname : `#${chosen}`);
  for (const listener of listeners) listener();
}
