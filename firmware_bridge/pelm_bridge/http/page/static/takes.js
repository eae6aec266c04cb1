// The browser's half of a take (see takes.py): frames from a held button, or files, sent one by one and then taught.

/** @import { Enrolment, Subject, Verdict } from "./types.js" */
/** @import { Hold } from "./holds.js" */
import { Failure, asFailure, call, upload } from "./api.js";
import { change } from "./changes.js";
import { find, sleep } from "./dom.js";
import { complain, tell } from "./notices.js";
import { cameraOnDevice, grab } from "./stage.js";
import { mode, refresh, state } from "./state.js";
import { picturesOf, plural, quoted, total } from "./words.js";

/**
 * @typedef {{ file: Blob, name: string }} Upload
 *
 * @typedef {object} Filmstrip Where a hold shows its frames.
 * @property {(frame: Blob, verdict: Verdict) => void} add
 * @property {(count: number) => void} filmed How many frames the device's own camera has taken.
 * @property {() => void} released
 */

/** A serial line needs about a second for each picture, so it is given fewer. */
const PACE = { direct: { intervalMs: 150, mostFrames: 150 }, serial: { intervalMs: 400, mostFrames: 30 } };
const MOST_FILMED_FRAMES = 60;
const FILMING_POLL_MS = 250;

/** @type {Map<string, "hold" | "files">} This tab's takes, which end if the tab is closed or reloaded. */
export const ownTakes = new Map();

addEventListener("pagehide", () => {
  for (const id of ownTakes.keys()) call("cancel", { id }).catch(asFailure);
});

/** @param {Blob & { name?: string }} file */
export function checkSize(file) {
  if (file.size <= state.max_upload_bytes) return;
  const limit = state.max_upload_bytes / 2 ** 20;
  throw new Failure("InputError", `${file.name} is over the page’s limit of ${limit} MiB; use \`pelm learn\`.`);
}

/**
 * Teaches from the camera until the hold ends.
 * @param {Subject} subject
 * @param {Filmstrip} strip
 * @param {Hold} hold
 * @returns {Promise<boolean | void>} Whether it was taught.
 */
export function teachHold(subject, strip, hold) {
  const camera = cameraOnDevice();
  const notTaught = `${quoted(subject.label)} was not taught.`;
  /** @type {Upload[]} */
  const kept = [];
  const teach = async () => {
    const take = await call("begin_hold", { ...subject, camera, filter: find("filter", HTMLInputElement).checked });
    return owning(take, "hold", async () => {
      await (camera === null ? sendFrames(take, strip, hold, kept) : followDevice(take, strip, hold));
      strip.released();
      // This cancels the hold if another tab has just renamed its class. A device that is filming must not wait.
      if (camera === null) await refresh(true);
      if (hold.isCancelled) return void tell(`Stopped. ${notTaught}`);
      if (camera === null && !kept.length) {
        const advice = "Hold the thing stiller, or give it more light. If this camera cannot focus, untick the box";
        return complain("No frame was sharp enough.", [`${advice} “Pass over blurred and repeated frames”.`]);
      }
      const enrolment = await call("finish", { take });
      if (enrolment) return report(enrolment);
      complain(notTaught, ["The device took no frame while the button was held. Hold it again once it is free."]);
    });
  };
  // The frames are still here, so a full disk or a pulled cable need not cost another showing.
  return change(notTaught, teach, camera === null ? () => teachFiles(subject, kept) : undefined);
}

/**
 * Teaches every picture among the files, and in any archive among them, as one class.
 * @param {Subject} subject
 * @param {Upload[]} uploads
 * @returns {Promise<boolean | undefined>} Whether any were taught.
 */
export function teachFiles(subject, uploads) {
  const teach = () =>
    withFiles(uploads, async (take, refusals) => report(await call("enroll_drop", { take, ...subject }), refusals));
  return change(`${quoted(subject.label)} was not taught.`, teach, () => teachFiles(subject, uploads));
}

/**
 * Teaches one picture that was answered.
 * @param {Subject} subject
 * @param {Blob} file
 */
export function teachFrame(subject, file) {
  return teachFiles(subject, [{ file, name: file instanceof File ? file.name : frameName("correction") }]);
}

/**
 * Sends files to the server, which holds them while `use` runs.
 * @template Result
 * @param {Upload[]} uploads
 * @param {(take: string, refusals: string[]) => Promise<Result>} use Also gets why any file was not sent.
 */
export async function withFiles(uploads, use) {
  const take = await call("begin_drop", { count: uploads.length });
  return owning(take, "files", async () => {
    const refusals = [];
    for (const { file, name } of uploads) {
      try {
        checkSize(file);
        await upload("add", { take, name }, file);
      } catch (error) {
        if (asFailure(error).kind !== "InputError" || uploads.length === 1) throw error;
        refusals.push(asFailure(error).message);
      }
    }
    return use(take, refusals);
  });
}

/**
 * Says what was learned, and names each file that was not.
 * @param {Enrolment} enrolment
 * @param {string[]} refusals
 * @returns {boolean} Whether the store holds any of it.
 */
export function report({ added, skipped, classes, failed, warnings }, refusals = []) {
  const bad = [...refusals, ...failed];
  const learned = total(classes) ? picturesOf(classes) : plural(added, "picture");
  const sentences = [
    added || total(classes) ? `Learned ${learned}.` : "",
    skipped && mode() !== "find" ? `It knew ${plural(skipped, "picture")} already.` : "",
    bad.length ? `${plural(bad.length, "file")} could not be used.` : "",
  ];
  tell(sentences.filter(Boolean).join(" ") || "Saved.", [...bad, ...warnings]);
  return added + skipped > 0 || !bad.length;
}

/**
 * A file name for a frame, by the time of day.
 * @param {string} what
 */
export function frameName(what) {
  return `${what} ${new Date().toLocaleTimeString("en-GB").replaceAll(":", ".")}.jpg`;
}

/**
 * Runs `work`, and then ends the take if that has not.
 * @template Result
 * @param {string} take
 * @param {"hold" | "files"} sort
 * @param {() => Promise<Result>} work
 */
async function owning(take, sort, work) {
  ownTakes.set(take, sort);
  try {
    return await work();
  } finally {
    ownTakes.delete(take);
    await call("cancel", { id: take }).catch(asFailure);
  }
}

/**
 * @param {string} take
 * @param {Filmstrip} strip
 * @param {Hold} hold
 * @param {Upload[]} kept Gets each frame that is not passed over.
 */
async function sendFrames(take, strip, hold, kept) {
  const { intervalMs, mostFrames } = state.link === "serial" ? PACE.serial : PACE.direct;
  while (!hold.ended.aborted && kept.length < mostFrames) {
    const pause = sleep(intervalMs, hold.ended);
    const file = await grab();
    if (!file) return;
    const name = frameName(`frame ${kept.length + 1} at`);
    const verdict = await upload("add", { take, name }, file);
    if (verdict === "kept") kept.push({ file, name });
    strip.add(file, verdict);
    await pause;
  }
}

/**
 * Shows how many frames the device has taken, and returns as soon as the hold ends.
 * @param {string} take
 * @param {Filmstrip} strip
 * @param {Hold} hold
 */
async function followDevice(take, strip, hold) {
  const poll = async () => {
    for (; !hold.ended.aborted; await sleep(FILMING_POLL_MS, hold.ended)) {
      await refresh();
      const activity = state.activities.find(({ id }) => id === take);
      // Without one, the take has ended by itself, as through a failure.
      if (activity) strip.filmed(activity.done);
      if (!activity || activity.done >= MOST_FILMED_FRAMES) hold.release();
    }
  };
  poll();
  await new Promise((resolve) => (hold.ended.aborted ? resolve(null) : hold.ended.addEventListener("abort", resolve)));
}
