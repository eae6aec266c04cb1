// The Strictness tab: a slider, and what each of its places costs.

/** @import { TradeOff } from "./types.js" */
import { asFailure, call } from "./api.js";
import { draw, find, make, setText } from "./dom.js";
import { attempt, setMessage, tell } from "./notices.js";
import { onRevision, singly, state } from "./state.js";
import { loadWhileOpen } from "./tabs.js";
import { percent, plural } from "./words.js";

const slider = find("strictness", HTMLInputElement);
const marker = draw("line", { class: "marker", y1: 0, y2: 100 });
/** @type {TradeOff[]} By rising strictness. */
let curve = [];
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
  for (const aim of find("aims").querySelectorAll("button")) {
    aim.addEventListener("click", () => {
      attempt("The strictness was not changed.", async () => {
        const { strictness } = await call("tune", { strangers: Number(aim.value) });
        tell(`The strictness is now ${strictness.toFixed(2)}.`);
      });
    });
  }
}

const save = singly(async () => {
  const strictness = slider.valueAsNumber;
  await attempt("The strictness was not changed.", async () => void (await call("config", { strictness })));
  if (slider.valueAsNumber !== strictness) return;
  isAhead = false;
  followStore();
});

function followStore() {
  if (isAhead || !state.summary) return;
  slider.valueAsNumber = state.summary.strictness;
  showCosts();
}

async function measure() {
  const note = find("costs-note");
  if (!curve.length) setText(note, "Working out what each strictness costs…");
  try {
    const { curve: points, known, warnings } = await call("tune");
    curve = points.toSorted((a, b) => a.strictness - b.strictness);
    setText(
      note,
      `An estimate from ${plural(known, "picture")} that you taught, with whole classes playing the strangers.`,
    );
    find("doubt-list").replaceChildren(...warnings.map((warning) => make("li", {}, warning)));
    drawChart();
  } catch (error) {
    curve = [];
    setMessage(note, `The cost cannot be shown yet, but the slider works. ${asFailure(error).message}`);
  }
  find("costs").hidden = !curve.length;
  find("doubts").hidden = !curve.length || !find("doubt-list").hasChildNodes();
  showCosts();
}

function drawChart() {
  /** @param {"known_accepted" | "unknown_rejected"} share */
  const points = (share) => curve.map((point) => `${100 * point.strictness},${100 - 100 * point[share]}`).join(" ");
  const description = "As strictness rises, fewer of your things get a label and more strangers are turned away.";
  const chart = draw("svg", {
    viewBox: "0 0 100 100",
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": description,
  });
  chart.append(
    ...[0, 50, 100].map((y) => draw("line", { class: "grid", x1: 0, x2: 100, y1: y, y2: y })),
    draw("polyline", { class: "known", points: points("known_accepted") }),
    draw("polyline", { class: "strangers", points: points("unknown_rejected") }),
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
  const strangers = percent(nearest.unknown_rejected);
  setText(find("known-accepted"), known);
  setText(find("unknown-rejected"), strangers);
  setText(find("accepted-and-right"), percent(nearest.accepted_and_right));
  slider.ariaValueText = `${strictness.toFixed(2)}: ${known} of your things labelled, ${strangers} of strangers turned away`;
  for (const end of ["x1", "x2"]) marker.setAttribute(end, String(100 * strictness));
}
