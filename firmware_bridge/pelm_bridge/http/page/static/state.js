// What the server last said of the store. The page draws only from this, so two tabs and a command cannot disagree.
// The browser itself remembers only choices that are its own, such as its camera.

/** @import { Kind, Permission, State, Summary } from "./types.js" */
import { asFailure, call } from "./api.js";
import { sleep } from "./dom.js";

const POLL_MS = 1000;
const UNSETTLED_POLL_MS = 300;

/** @type {State} */
export let state = {
  phase: "opening",
  summary: null,
  failure: null,
  name: "",
  link: "folder",
  allowed: [],
  is_host: false,
  max_upload_bytes: 0,
  activities: [],
};

/** @type {(() => void)[]} */
const listeners = [];
let asked = 0;
let heard = 0;

/** @param {() => void} listener Called after every poll. */
export function onState(listener) {
  listeners.push(listener);
}

/** @param {(summary: Summary) => void} listener Called when anyone has changed the store, or it is back after a loss. */
export function onRevision(listener) {
  let seen = "";
  onState(() => {
    const revision = state.phase === "ready" ? `${state.summary?.revision} ${state.summary?.inbox}` : "";
    if (revision === seen) return;
    seen = revision;
    if (revision && state.summary) listener(state.summary);
  });
}

/** @param {boolean} fresh Whether to wait for the store itself, however busy it is, as is needed after a change. */
export async function refresh(fresh = false) {
  const turn = ++asked;
  /** @type {State} */
  let next;
  try {
    next = await call("state", { fresh });
  } catch (error) {
    next = { ...state, phase: "stopped", failure: asFailure(error).message, activities: [] };
  }
  // A slow reply must not undo a later one.
  if (turn < heard) return;
  heard = turn;
  state = next;
  for (const listener of listeners) listener();
}

export async function keepFresh() {
  document.addEventListener("visibilitychange", () => refresh());
  await refresh();
  for (;;) {
    await sleep(["opening", "making"].includes(state.phase) ? UNSETTLED_POLL_MS : POLL_MS);
    if (!document.hidden) await refresh();
  }
}

/** @param {Permission} permission */
export function may(permission) {
  return state.allowed.includes(permission);
}

/**
 * How the store is taught and asked, which decides what the page shows.
 * @returns {Summary["task"] | "regions" | "vectors"}
 */
export function mode() {
  if (!state.summary?.input_size) return "vectors";
  return state.summary.regions.length ? "regions" : state.summary.task;
}

/** Every class of the store, whatever its kind. */
export function storedClasses() {
  const { classes = {}, background = {}, not_this = {} } = state.summary ?? {};
  /** @type {[Kind, Record<string, number>][]} */
  const kinds = [
    ["thing", classes],
    ["background", background],
    ["not_this", not_this],
  ];
  return kinds.flatMap(([kind, counts]) => Object.entries(counts).map(([label, count]) => ({ label, kind, count })));
}

/**
 * Makes `work` run one at a time. Calls that come meanwhile become one more run, so the last run sees the last change.
 * @param {() => Promise<void>} work
 */
export function singly(work) {
  let running = false;
  let wanted = false;
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    try {
      while (wanted) {
        wanted = false;
        await work();
      }
    } finally {
      running = false;
    }
  };
}

/**
 * Reads what the browser has remembered. A browser may refuse to remember, and the page then does without.
 * @template Value
 * @param {"localStorage" | "sessionStorage"} where
 * @param {string} key
 * @param {Value} otherwise
 * @returns {Value}
 */
export function recall(where, key, otherwise) {
  try {
    return JSON.parse(window[where].getItem(`pelm ${key}`) ?? "null") ?? otherwise;
  } catch {
    return otherwise;
  }
}

/**
 * @param {"localStorage" | "sessionStorage"} where
 * @param {string} key
 * @param {unknown} value
 */
export function remember(where, key, value) {
  try {
    window[where].setItem(`pelm ${key}`, JSON.stringify(value));
  } catch {
    // Storage is blocked or full.
  }
}
