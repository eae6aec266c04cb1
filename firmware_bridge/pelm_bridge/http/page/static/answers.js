// Asks about one frame after another, and shows each answer. Only one is ever on its way, so none is stale.

/** @import { Prediction } from "./types.js" */
import { asFailure } from "./api.js";
import { ScoreBar } from "./card.js";
import { cardOf, showScores } from "./classes.js";
import { chooseFiles, find, setText, sleep, whileBusy } from "./dom.js";
import { isRecording, recordBriefly } from "./holds.js";
import { setMessage, speak } from "./notices.js";
import { showOverlay } from "./overlay.js";
import { answerCamera, answerPicture, thingCount } from "./questions.js";
import { addRecent, wantsRecent } from "./recent.js";
import { regionsInView, showRegionAnswers } from "./regions.js";
import { colourOf, subjectFor } from "./roster.js";
import { cameraOnDevice, grab, hasCamera, triedPicture, tryPicture } from "./stage.js";
import { mode, state } from "./state.js";
import { teachFrame } from "./takes.js";
import { answerWords, plural, quoted } from "./words.js";

const FRAME_INTERVAL_MS = 120;
const IDLE_POLL_MS = 40;
const RETRY_MS = 1500;
/** An answer that has held this long is spoken, and joins the recent ones. */
const SETTLED_MS = 400;

const bar = new ScoreBar(find("answer-score"));
const falseAlarm = find("false-alarm");
let streak = { words: "", since: 0 };
/** @type {{ picture: File | null, revision?: string }} A tried picture is answered again only when the store changes. */
let tried = { picture: null };

export async function keepAnswering() {
  find("try-picture").addEventListener("click", async () => {
    const [file] = await chooseFiles({ accept: "image/*" });
    if (file) await tryPicture(file);
  });
  for (;;) {
    const reason = reasonToWait();
    if (reason) showNoAnswer("idle", ...reason);
    const isAnswered = triedPicture && tried.picture === triedPicture && tried.revision === state.summary?.revision;
    if (reason || isAnswered || document.hidden || document.querySelector("dialog[open]")) await sleep(IDLE_POLL_MS);
    else await Promise.all([answerView(), sleep(FRAME_INTERVAL_MS)]);
  }
}

/** @returns {[string, string] | null} */
function reasonToWait() {
  if (state.phase !== "ready") return ["No answer", "The store cannot be reached."];
  if (isRecording()) return ["Taking frames", "Answers go on afterwards."];
  if (!thingCount()) return ["Nothing taught yet", "The answer shows here once it knows a class."];
  if (mode() === "regions" && !regionsInView().length) return ["No regions", "This camera has none."];
  return hasCamera() || triedPicture ? null : ["No camera", "You can still try a picture."];
}

async function answerView() {
  const [start, picture, camera] = [performance.now(), triedPicture, cameraOnDevice()];
  const isNewPicture = picture !== tried.picture;
  tried = { picture, revision: state.summary?.revision };
  if (isNewPicture || find("answer").dataset.state === "idle") showNoAnswer("idle", "Looking", "");
  try {
    const frame = await grab();
    const answers = camera === null ? frame && (await answerPicture(frame)) : await answerCamera(camera);
    if (!answers || picture !== triedPicture || reasonToWait()) return;
    show(answers, frame);
    // For the browser's profiler, and benchmarks/page_speed.py.
    performance.measure("answer", { start });
    performance.clearMeasures("answer");
    const words = find("answer-label").textContent ?? "";
    if (!picture && !hasSettled(words)) return;
    speak(words);
    const isCorrectable = mode() === "classify" || (mode() === "inspect" && camera === null);
    if (!frame || !isCorrectable || !(picture || wantsRecent(answers[0]))) return;
    // The device answered a frame of its own, so the frame that the row will show needs its own answer.
    addRecent((camera === null ? answers : await answerPicture(frame))[0], frame);
  } catch (error) {
    const failure = asFailure(error);
    if (failure.kind !== "EmptyStoreError" && !reasonToWait()) showNoAnswer("failed", "No answer", failure.message);
    if (failure.kind !== "InputError") tried = { picture };
    if (!picture || !tried.revision) await sleep(RETRY_MS);
  }
}

/**
 * Over a serial line answers are far apart, so none needs to settle.
 * @param {string} words
 */
function hasSettled(words) {
  if (words !== streak.words) streak = { words, since: performance.now() };
  return state.link === "serial" || performance.now() - streak.since >= SETTLED_MS;
}

/**
 * @param {Prediction[]} answers
 * @param {Blob | null} frame
 */
function show(answers, frame) {
  if (mode() === "regions") {
    const labelled = Map.groupBy(answers, answerWords);
    const counts = [...labelled].map(([words, own]) => (own.length > 1 ? `${own.length} ${words}` : words));
    showWords("known", counts.join(" · "), `In ${plural(answers.length, "region")}`);
    return showRegionAnswers(answers);
  }
  const [answer] = answers;
  const hasOneLabel = mode() !== "find" && answer.state !== "empty";
  showWords(answer.state, answerWords(answer), detailOf(answer));
  find("answer").dataset.colour = hasOneLabel && answer.state === "known" ? colourOf(answer.best) : "";
  bar.show(hasOneLabel ? answer.score : undefined);
  showScores(answer);
  showOverlay(answer);
  falseAlarm.hidden = answer.state !== "defective";
  falseAlarm.onclick = () => whileBusy(falseAlarm, () => teachAsGood(answer.best, frame));
}

/**
 * A device that answers from its own frames takes these too, since its small live picture would teach it nothing.
 * @param {string} label
 * @param {Blob | null} frame
 */
async function teachAsGood(label, frame) {
  const card = cardOf(label);
  if (frame && cameraOnDevice() === null) await teachFrame(subjectFor(label), frame);
  else if (card) await recordBriefly(card);
}

/** @param {Prediction} answer */
function detailOf({ state: kind, best, top, things, spots }) {
  if (things) return `${plural(things.length, "thing")} in view`;
  if (kind === "empty") return "It sees only the empty scene";
  if (kind === "defective") return `Unlike ${quoted(best)} in ${plural(spots?.length ?? 1, "place")}`;
  if (mode() === "inspect") return kind === "known" ? "No defect found" : "Teach it more good parts, one hold for each";
  if (kind === "unknown") return `The nearest is ${quoted(best)}`;
  return top.length > 1 ? `Next: ${top[1].label}, ${top[1].score.toFixed(2)}` : "The only class so far";
}

/**
 * @param {"idle" | "failed"} kind
 * @param {string} words
 * @param {string} detail
 */
function showNoAnswer(kind, words, detail) {
  if (find("answer-label").textContent === words && find("answer-detail").textContent === detail) return;
  showWords(kind, words, detail);
  falseAlarm.hidden = true;
  bar.show(undefined);
  showScores(undefined);
  showOverlay(undefined);
  showRegionAnswers([]);
}

/**
 * @param {Prediction["state"] | "idle" | "failed"} kind
 * @param {string} words
 * @param {string} detail
 */
function showWords(kind, words, detail) {
  find("answer").dataset.state = kind;
  setText(find("answer-label"), words);
  (kind === "failed" ? setMessage : setText)(find("answer-detail"), detail);
}
