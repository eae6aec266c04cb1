// Asks about one frame after another, and shows each answer. Only one is ever on its way, so none is stale.

/** @import { Prediction } from "./types.js" */
import { asFailure, call, upload } from "./api.js";
import { showScores } from "./classes.js";
import { chooseFiles, find, setText, sleep } from "./dom.js";
import { attempt, setMessage, speak } from "./notices.js";
import { addRecent } from "./recent.js";
import { colourOf } from "./roster.js";
import { ScoreBar } from "./card.js";
import { cameraOnDevice, grab, hasCamera } from "./stage.js";
import { state } from "./state.js";
import { checkSize, isTeaching } from "./takes.js";
import { quoted } from "./words.js";

const FRAME_INTERVAL_MS = 120;
const IDLE_POLL_MS = 40;
const RETRY_MS = 1500;
/** Each further score costs the line about 20 bytes. */
const MOST_SCORES = { folder: 200, port: 12 };
/** An answer that has held this long is spoken, and joins the recent ones. */
const SETTLED_MS = 400;
const TRIED_PICTURE_MS = 4000;

const bar = new ScoreBar(find("answer-score"));
let streak = { words: "", since: 0, reported: "" };
let triedAt = -Infinity;

export async function keepAnswering() {
  find("try-picture").addEventListener("click", async () => {
    const [file] = await chooseFiles({ accept: "image/*" });
    if (file) await tryPicture(file);
  });
  for (;;) {
    const reason = reasonToWait();
    const showsTriedPicture = performance.now() - triedAt < TRIED_PICTURE_MS || (triedAt > 0 && !hasCamera());
    if (reason && !showsTriedPicture) showWords("idle", ...reason);
    if (reason || showsTriedPicture || document.hidden || document.querySelector("dialog[open]"))
      await sleep(IDLE_POLL_MS);
    else await Promise.all([answerFrame(), sleep(FRAME_INTERVAL_MS)]);
  }
}

/** @param {File} file */
export function tryPicture(file) {
  return attempt(`${file.name} got no answer.`, async () => {
    checkSize(file);
    const prediction = await upload("answer", { name: file.name, top: String(scoresWanted()) }, file);
    triedAt = performance.now();
    showAnswer(prediction, `${file.name} · `);
    addRecent(prediction, wordsFor(prediction), file);
    speak(wordsFor(prediction));
  });
}

/** @returns {[string, string] | null} */
function reasonToWait() {
  if (state.phase !== "ready") return ["No answer", "The store cannot be reached."];
  if (isTeaching()) return ["Learning", "Answers go on when it has finished."];
  if (!thingCount()) return ["Nothing taught yet", "The answer shows here once it knows a class."];
  if (!hasCamera())
    return ["No camera", state.summary?.input_size ? "You can still try a picture." : "Ask it with pelm predict."];
  return null;
}

async function answerFrame() {
  const start = performance.now();
  const top = scoresWanted();
  const onDevice = cameraOnDevice();
  const frame = await grab();
  triedAt = -Infinity;
  if (find("answer").dataset.state === "idle") showWords("idle", "Looking", "The first answer takes the longest.");
  try {
    const prediction = onDevice
      ? await call("answer_camera", { ...onDevice, top })
      : frame && (await upload("answer", { name: "the frame", top: String(top) }, frame));
    if (!prediction || triedAt > start || reasonToWait()) return;
    showAnswer(prediction);
    // For the browser's profiler, and benchmarks/page_speed.py.
    performance.measure("answer", { start });
    performance.clearMeasures("answer");
    reportIfSettled(prediction, frame);
  } catch (error) {
    const failure = asFailure(error);
    if (failure.kind !== "EmptyStoreError" && !reasonToWait()) showWords("failed", "No answer", failure.message);
    await sleep(RETRY_MS);
  }
}

function thingCount() {
  return Object.keys(state.summary?.classes ?? {}).length;
}

function scoresWanted() {
  return Math.max(1, Math.min(thingCount(), state.is_port ? MOST_SCORES.port : MOST_SCORES.folder));
}

/** @param {Prediction} prediction */
function wordsFor({ state: kind, best }) {
  return { known: best, unknown: "Unknown", empty: "Nothing there" }[kind];
}

/**
 * @param {Prediction} prediction
 * @param {string} prefix
 */
function showAnswer(prediction, prefix = "") {
  const { best, top } = prediction;
  const detail = {
    known: top.length > 1 ? `Next: ${top[1][0]}, ${top[1][1].toFixed(2)}` : "The only class so far",
    unknown: `The nearest is ${quoted(best)}`,
    empty: "It sees only the empty scene",
  }[prediction.state];
  showWords(prediction.state, wordsFor(prediction), prefix + detail, prediction);
  find("answer").dataset.colour = prediction.state === "known" ? colourOf(best) : "";
}

/**
 * @param {Prediction["state"] | "idle" | "failed"} kind
 * @param {string} words
 * @param {string} detail
 * @param {Prediction} [prediction]
 */
function showWords(kind, words, detail, prediction) {
  if (!prediction && find("answer-detail").textContent === detail) return;
  find("answer").dataset.state = kind;
  setText(find("answer-label"), words);
  (kind === "failed" ? setMessage : setText)(find("answer-detail"), detail);
  bar.show(kind === "empty" ? undefined : prediction?.score);
  showScores(prediction);
}

/**
 * @param {Prediction} prediction
 * @param {Blob | null} frame
 */
function reportIfSettled(prediction, frame) {
  const words = wordsFor(prediction);
  if (words !== streak.words) streak = { ...streak, words, since: performance.now() };
  // On a line each answer is seconds from the last, so it has no need to settle.
  if (words === streak.reported || (!state.is_port && performance.now() - streak.since < SETTLED_MS)) return;
  speak(words);
  if (!frame || addRecent(prediction, words, frame)) streak.reported = words;
}
