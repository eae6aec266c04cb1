// The browser's half of a take (see takes.py): begin, add pictures one by one, finish.

/** @import { Enrolment, Lesson, Verdict } from "./types.js" */
import { Failure, asFailure, call, upload } from "./api.js";
import { find, sleep } from "./dom.js";
import { attempt, complain, tell } from "./notices.js";
import { cameraOnDevice, grab } from "./stage.js";
import { refresh, state } from "./state.js";
import { picturesOf, plural, quoted } from "./words.js";

/**
 * @typedef {{ file: Blob, name: string, label?: string }} Upload
 *
 * @typedef {object} Filmstrip Where a take shows itself.
 * @property {(frame: Blob, verdict: Verdict) => void} add
 * @property {(count: number) => void} filmed How many frames the device's own camera has taken.
 * @property {() => void} released
 */

/** A line needs about a second for each picture, so it is given fewer. */
const PACE = { folder: { intervalMs: 150, mostFrames: 150 }, port: { intervalMs: 400, mostFrames: 30 } };
const FILMING_POLL_MS = 250;

/** @type {Map<string, { held: boolean, total?: number }>} This tab's takes that still expect pictures from it. */
export const ownTakes = new Map();
let filmings = 0;

addEventListener("pagehide", () => {
  for (const take of ownTakes.keys()) call("cancel", { take }).catch(asFailure);
});

export function isTeaching() {
  return filmings > 0;
}

/** @param {Blob & { name?: string }} file */
export function checkSize(file) {
  if (file.size <= state.max_upload_bytes) return;
  const limit = state.max_upload_bytes / 2 ** 20;
  throw new Failure(
    "InputError",
    `${file.name} is over the page’s limit of ${limit} MiB; teach it with \`pelm learn\`.`,
  );
}

/**
 * Teaches from the camera until `released`.
 * @param {Lesson} lesson
 * @param {Filmstrip} strip
 * @param {AbortSignal} released
 */
export async function teachFromCamera(lesson, strip, released) {
  const onDevice = cameraOnDevice();
  /** @type {Upload[]} */
  const kept = [];
  const teach = async () => {
    filmings++;
    try {
      const fields = { ...lesson, ...onDevice, filter: find("filter", HTMLInputElement).checked };
      const enrolment = await withTake(fields, { held: true }, async (take) => {
        await (onDevice ? waitOnDevice(take, strip, released) : sendFrames(take, strip, released, kept));
        strip.released();
        return Boolean(onDevice) || kept.length > 0;
      });
      if (enrolment) report(enrolment, []);
      else
        complain("No frame was sharp enough.", [
          "Hold the thing stiller, or give it more light. If this camera cannot focus, untick “Pass over blurred and repeated frames”.",
        ]);
    } finally {
      filmings--;
    }
  };
  // The frames are still here, so a full disk or a pulled cable need not cost another showing.
  return attempt(
    `${quoted(lesson.label)} was not taught.`,
    teach,
    onDevice ? undefined : () => teachFiles(lesson, kept),
  );
}

/**
 * @param {Lesson | null} lesson Null if each upload has its own label.
 * @param {Upload[]} uploads
 * @returns {Promise<boolean>} Whether any were taught.
 */
export async function teachFiles(lesson, uploads) {
  /** @type {string[]} */
  const refusals = [];
  const teach = async () => {
    const enrolment = await withTake(
      lesson ?? { kind: "thing" },
      { held: false, total: uploads.length },
      async (take) => {
        for (const { file, name, label } of uploads) {
          try {
            checkSize(file);
            await upload("add", { take, name, ...(label ? { label } : {}) }, file);
          } catch (error) {
            if (asFailure(error).kind !== "InputError") throw error;
            refusals.push(asFailure(error).message);
          }
        }
        return refusals.length < uploads.length;
      },
    );
    if (enrolment) report(enrolment, refusals);
    else
      complain(
        "Nothing was taught.",
        refusals.length ? refusals : ["There were no pictures; give JPEG, PNG or WebP files."],
      );
  };
  const title = lesson ? `${quoted(lesson.label)} was not taught.` : "The teaching did not finish.";
  return (await attempt(title, teach, () => teachFiles(lesson, uploads))) && refusals.length < uploads.length;
}

/** @param {File} file A zip of class folders, or a Teachable Machine project. */
export function teachArchive(file) {
  return attempt(`${file.name} was not taught.`, async () => {
    checkSize(file);
    report(await upload("learn_archive", { name: file.name }, file), []);
  });
}

/**
 * @param {object} fields
 * @param {{ held: boolean, total?: number }} manner
 * @param {(take: string) => Promise<boolean>} feed Says whether it gave the take anything.
 * @returns {Promise<Enrolment | null>} Null if it gave nothing.
 */
async function withTake(fields, manner, feed) {
  const take = await call("begin", fields);
  ownTakes.set(take, manner);
  let isFed = false;
  try {
    isFed = await feed(take);
  } catch (error) {
    // A take that has ended under its feeder gives the cause when it is finished.
    if (asFailure(error).kind !== "CancelledError") throw error;
    isFed = true;
  } finally {
    ownTakes.delete(take);
    if (!isFed) await call("cancel", { take });
  }
  return isFed ? call("finish", { take }) : null;
}

/**
 * @param {string} take
 * @param {Filmstrip} strip
 * @param {AbortSignal} released
 * @param {Upload[]} kept Gets each frame that is not passed over.
 */
async function sendFrames(take, strip, released, kept) {
  const { intervalMs, mostFrames } = state.is_port ? PACE.port : PACE.folder;
  const time = new Date().toLocaleTimeString("en-GB");
  do {
    const pause = sleep(intervalMs, released);
    const file = await grab();
    if (!file) return;
    const name = `${time} #${kept.length + 1}`;
    const verdict = await upload("add", { take, name }, file);
    if (verdict === "kept") kept.push({ file, name });
    strip.add(file, verdict);
    await pause;
  } while (!released.aborted && kept.length < mostFrames);
}

/**
 * @param {string} take
 * @param {Filmstrip} strip
 * @param {AbortSignal} released
 */
async function waitOnDevice(take, strip, released) {
  while (!released.aborted) {
    await sleep(FILMING_POLL_MS, released);
    if (!released.aborted) await refresh();
    const activity = state.activities.find((candidate) => candidate.take === take);
    // It has ended by itself, at the most frames or through a failure.
    if (!activity) return;
    strip.filmed(activity.done);
  }
}

/**
 * @param {Enrolment} enrolment
 * @param {string[]} refusals
 */
function report({ added, skipped, classes, failed, warnings }, refusals) {
  const bad = [...refusals, ...failed];
  const sentences = [
    added ? `Learned ${picturesOf(classes)}.` : "",
    skipped ? `It knew ${plural(skipped, "picture")} already.` : "",
    bad.length ? `${plural(bad.length, "file")} could not be used.` : "",
  ];
  tell(sentences.filter(Boolean).join(" "), [...bad, ...warnings]);
}
