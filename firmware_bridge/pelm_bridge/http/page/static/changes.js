// Runs a change to the store, and says truly what came of it.
//
// A change that is cancelled, cut off or reloaded may have been made in whole or in part. So the classes' counts are
// noted first, and after any failure they are compared with what the store holds once it can be reached.

/** @import { Counts } from "./types.js" */
import { asFailure, isLost } from "./api.js";
import { sleep } from "./dom.js";
import { complain, tell } from "./notices.js";
import { recall, refresh, remember, state, storedClasses } from "./state.js";
import { picturesOf, total, whose } from "./words.js";

/** @typedef {{ failureTitle: string, before: Counts }} Pending */

const RETRY_MS = 500;

/** Reports on a change that was under way when this tab was reloaded. */
export async function settleAfterReload() {
  const pending = recall("sessionStorage", "pending", /** @type {Pending | null} */ (null));
  if (pending) await settle(pending, "The page was reloaded.");
  remember("sessionStorage", "pending", null);
}

/**
 * For work that cannot change the classes. Reports its failure, and brings the page up to date either way.
 * @param {string} failureTitle
 * @param {() => Promise<unknown>} work
 */
export async function attempt(failureTitle, work) {
  try {
    await work();
  } catch (error) {
    complain(failureTitle, [asFailure(error).message]);
  }
  await refresh(true);
}

/**
 * For work that teaches or corrects.
 * @template Result
 * @param {string} failureTitle What to say if the store turns out to be unchanged.
 * @param {() => Promise<Result>} work
 * @param {() => unknown} [retry]
 * @returns {Promise<Result | undefined>} Undefined if it failed.
 */
export async function change(failureTitle, work, retry) {
  const pending = { failureTitle, before: countsOf(storedClasses()) };
  remember("sessionStorage", "pending", pending);
  try {
    return await work();
  } catch (error) {
    const failure = asFailure(error);
    const notice = isLost(failure) && tell("The connection was lost.", ["What came of this shows once it is back."]);
    await settle(pending, notice ? "The connection was lost meanwhile." : failure.message, retry);
    if (notice) notice.remove();
  } finally {
    remember("sessionStorage", "pending", null);
    await refresh(true);
  }
}

/**
 * @param {Pending} pending
 * @param {string} cause
 * @param {() => unknown} [retry]
 */
async function settle({ failureTitle, before }, cause, retry) {
  const after = await countsAtRest();
  const [gained, lost] = [surplus(after, before), surplus(before, after)];
  if (total(gained) && total(lost)) tell(`Moved ${picturesOf(lost)} to ${whose(gained)}.`, [cause]);
  else if (total(gained)) tell(`Learned ${picturesOf(gained)}.`, [cause, "Undo takes them back."]);
  else if (total(lost)) tell(`Removed ${picturesOf(lost)}.`, [cause]);
  else complain(failureTitle, [cause], retry);
}

/** Waits until the store can be reached, and no cancelled work is still winding down. */
async function countsAtRest() {
  for (; ; await sleep(RETRY_MS)) {
    await refresh(true);
    if (state.phase === "ready" && !state.activities.some(({ is_cancelled }) => is_cancelled)) break;
  }
  return countsOf(storedClasses());
}

/**
 * @param {{ label: string, count: number }[]} classes
 * @returns {Counts}
 */
function countsOf(classes) {
  return Object.fromEntries(classes.map(({ label, count }) => [label, count]));
}

/**
 * How many more pictures each class has in `one` than in `other`.
 * @param {Counts} one
 * @param {Counts} other
 */
function surplus(one, other) {
  const others = new Map(Object.entries(other));
  const classes = Object.entries(one).map(([label, count]) => ({ label, count: count - (others.get(label) ?? 0) }));
  return countsOf(classes.filter(({ count }) => count > 0));
}
