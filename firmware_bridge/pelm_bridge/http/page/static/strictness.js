// The Strictness tab: a slider, what each of its places costs, and strangers to measure that with.
//
// Strangers are things that the store should not know. They are never taught, and stay in this tab.

/** @import { Hold } from "./holds.js" */
/** @import { Upload } from "./takes.js" */
/** @import { TradeOff, Tuning } from "./types.js" */
import { asFailure, call, operate } from "./api.js";
import { attempt } from "./changes.js";
import { chooseFiles, draw, find, make, setText, showPicture, sleep, whileBusy } from "./dom.js";
import { holdToRecord } from "./holds.js";
import { setMessage, tell } from "./notices.js";
import { grab } from "./stage.js";
import { mode, onRevision, singly, state, storedClasses } from "./state.js";
import { loadWhileOpen } from "./tabs.js";
import { frameName, withFiles } from "./takes.js";
import { percent, plural, sampleCount } from "./words.js";

const STRANGER_INTERVAL_MS = 500;
const MOST_FRAMES_A_HOLD = 10;
const slider = find("strictness", HTMLInputElement);
const marker = draw("line", { class: "marker", y1: 0, y2: 100 });
/** @type {TradeOff[]} By rising strictness. */
let curve = [];
/** What the curve was measured on, so that moving the slider does not measure it again. */
let measuredOn = "";
/** @type {Upload[]} */
let strangers = [];
/** While the slider is ahead of the store, the store's value must not pull it back. */
let isAhead = false;

export function startStrictness() {
  loadWhileOpen("strictness", measure);
  onRevision(followStore);
  slider.addEventListener("input", () => {
    isAhead = true;
    showCosts();
  });
  slider.addEventListener("change", save);
  holdToRecord(find("hold-strangers"), { element: find("strangers"), record: filmStrangers });
  find("add-strangers").addEventListener("click", async () => {
    const files = await chooseFiles({ multiple: "", accept: "image/*" });
    await setStrangers([...strangers, ...files.map((file) => ({ file, name: file.name }))]);
  });
  find("clear-strangers").addEventListener("click", () => setStrangers([]));
  for (const aim of find("aims").querySelectorAll("button")) {
    const tuneToAim = async () => {
      const { strictness, warnings } = await tune(Number(aim.value));
      tell(`The strictness is now ${strictness.toFixed(2)}.`, warnings);
    };
    aim.addEventListener("click", () => whileBusy(aim, () => attempt("The strictness was not changed.", tuneToAim)));
  }
}

const save = singly(async () => {
  const strictness = slider.valueAsNumber;
  await attempt("The strictness was not changed.", () => operate("config", { set: { strictness } }));
  if (slider.valueAsNumber !== strictness) return;
  isAhead = false;
  followStore();
});

function followStore() {
  if (isAhead || !state.summary) return;
  slider.valueAsNumber = state.summary.strictness;
  showCosts();
}

/** @param {Hold} hold */
async function filmStrangers(hold) {
  /** @type {Upload[]} */
  const frames = [];
  while (!hold.ended.aborted && frames.length < MOST_FRAMES_A_HOLD) {
    const file = await grab();
    if (!file) return void tell("This camera’s pictures are not shared, so add strangers from files.");
    frames.push({ file, name: frameName(`stranger ${strangers.length + frames.length + 1} at`) });
    showStrangers([...strangers, ...frames]);
    await sleep(STRANGER_INTERVAL_MS, hold.ended);
  }
  hold.release();
  setStrangers(hold.isCancelled ? strangers : [...strangers, ...frames]);
}

/** @param {Upload[]} uploads */
function setStrangers(uploads) {
  strangers = uploads;
  showStrangers(uploads);
  return measure();
}

/** @param {Upload[]} uploads */
function showStrangers(uploads) {
  const frames = uploads.slice(-12).reverse();
  find("stranger-frames").replaceChildren(
    ...frames.map(({ file }) => make("span", { class: "thumbnail" }, showPicture(make("img", { alt: "" }), file))),
  );
  setText(find("stranger-count"), uploads.length ? plural(uploads.length, "picture") : "");
  find("clear-strangers").hidden = !uploads.length;
}

/**
 * @param {number | null} share Of strangers to let through. With null, the strictness is only measured.
 * @returns {Promise<Tuning>}
 */
async function tune(share) {
  if (!strangers.length) return operate("tune");
  return withFiles(strangers, (take) => call("tune_on_drop", { take, share }));
}

const measure = singly(async () => {
  const basis = JSON.stringify([storedClasses(), strangers.length]);
  if (basis === measuredOn) return;
  const note = find("costs-note");
  setText(note, "Working out what each strictness costs…");
  try {
    const { curve: points, known, strangers: strangerCount, warnings } = await tune(null);
    curve = points.toSorted((a, b) => a.strictness - b.strictness);
    measuredOn = basis;
    const ofStrangers = strangerCount ? ` and ${plural(strangerCount, "stranger")}` : "";
    setText(note, `An estimate from ${sampleCount(known)} that you taught${ofStrangers}.`);
    find("doubt-list").replaceChildren(...warnings.map((warning) => setMessage(make("li"), warning)));
  } catch (error) {
    [curve, measuredOn] = [[], ""];
    setMessage(note, `The cost cannot be shown yet, but the slider works. ${asFailure(error).message}`);
  }
  find("costs").hidden = !curve.length;
  find("aims").hidden = (curve[0]?.unknown_rejected ?? null) === null;
  find("doubts").hidden = !curve.length || !find("doubt-list").hasChildNodes();
  drawChart();
  showCosts();
});

function drawChart() {
  /** @param {"known_accepted" | "unknown_rejected"} figure */
  const points = (figure) =>
    curve.flatMap(({ strictness, [figure]: share }) =>
      share === null ? [] : `${100 * strictness},${100 - 100 * share}`,
    );
  const description = "As strictness rises, fewer of your things get a label and more strangers are turned away.";
  const chart = draw("svg", {
    viewBox: "0 0 100 100",
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": description,
  });
  chart.append(
    ...[0, 50, 100].map((y) => draw("line", { class: "grid", x1: 0, x2: 100, y1: y, y2: y })),
    draw("polyline", { class: "known", points: points("known_accepted").join(" ") }),
    draw("polyline", { class: "strangers", points: points("unknown_rejected").join(" ") }),
    marker,
  );
  find("chart").querySelector("svg")?.remove();
  find("chart").append(chart);
}

function showCosts() {
  const strictness = slider.valueAsNumber;
  setText(find("strictness-value"), strictness.toFixed(2));
  document.body.style.setProperty("--strictness", String(strictness));
  if (!curve.length) return slider.removeAttribute("aria-valuetext");
  const distance = (/** @type {TradeOff} */ point) => Math.abs(point.strictness - strictness);
  const nearest = curve.reduce((best, point) => (distance(point) < distance(best) ? point : best));
  const known = percent(nearest.known_accepted);
  setText(find("known-accepted"), known);
  setText(find("unknown-rejected"), percent(nearest.unknown_rejected));
  setText(find("accepted-and-right"), percent(nearest.accepted_and_right));
  slider.ariaValueText = `${strictness.toFixed(2)}: ${known} of your ${mode() === "inspect" ? "good parts" : "things"} get a label`;
  for (const end of ["x1", "x2"]) marker.setAttribute(end, String(100 * strictness));
}
