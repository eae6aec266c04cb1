// Which screen shows, what the target is busy with, and what is wrong with it.

/** @import { Activity } from "./types.js" */
import { call } from "./api.js";
import { attempt } from "./changes.js";
import { find, setText, whileBusy } from "./dom.js";
import { setMessage } from "./notices.js";
import { may, mode, onState, state } from "./state.js";
import { ownTakes } from "./takes.js";
import { percent } from "./words.js";

/** Quicker work than this would only make the bar flicker. A serial line takes 2 s for one picture. */
const SLOW_S = { direct: 1, serial: 3 };
const welcome = find("welcome", HTMLFormElement);

export function startStatus() {
  onState(() => {
    showScreen();
    showPill();
    showTrouble();
    showBusy();
  });
  welcome.addEventListener("submit", (event) => {
    event.preventDefault();
    const choices = new FormData(welcome);
    const fields = { task: choices.get("task"), preset: choices.get("preset") || null };
    whileBusy(find("make"), () => attempt("The store was not made.", () => call("make", fields)));
  });
}

function showScreen() {
  const { phase, summary, failure, name } = state;
  const shortName = state.link !== "folder" ? name : (name.split(/[\\/]/).findLast(Boolean) ?? name);
  setText(find("target-name"), shortName);
  find("target-name").title = name;
  document.title = `${shortName} · pelm`;

  document.body.dataset.mode = mode();
  document.body.classList.toggle("read-only", !may("change"));
  find("workspace").hidden = find("undo").hidden = !summary;
  find("workspace").classList.toggle("stale", phase !== "ready");
  welcome.hidden = phase !== "absent";
  setText(find("welcome-folder"), name);
  find("welcome-failure").hidden = !failure;
  setMessage(find("welcome-failure"), failure ? `The store was not made. ${failure}` : "");

  find("waiting").hidden = Boolean(summary) || phase === "absent" || phase === "stopped";
  if (phase === "making") {
    const [step] = state.activities;
    const seconds = step?.elapsed_s >= 2 ? ` ${Math.round(step.elapsed_s)} s so far.` : "";
    setText(find("waiting-title"), step?.what ?? "Making the store");
    setText(find("waiting-text"), `The first time, this downloads a network from Hugging Face.${seconds}`);
  } else {
    setText(find("waiting-title"), `${state.link === "folder" ? "Opening" : "Waiting for the device on"} ${shortName}`);
    setText(find("waiting-text"), "");
  }
}

function showPill() {
  const words = {
    opening: "Connecting",
    absent: "No store yet",
    making: "Setting up",
    lost: "Not connected",
    stopped: "Not connected",
  };
  const ready = may("change") ? (state.link === "folder" ? "Ready" : "Connected") : "Read-only";
  setText(find("status"), state.phase === "ready" ? ready : words[state.phase]);
  find("status").dataset.phase = state.phase;
}

function showTrouble() {
  const { phase, failure, link } = state;
  const message = phase === "lost" || phase === "stopped" ? (failure ?? "") : "";
  find("trouble").hidden = !message;
  const lost = link === "folder" ? "The store cannot be read." : "No connection to the device.";
  setText(find("trouble-title"), phase === "stopped" ? "pelm does not answer." : lost);
  const outlook = phase === "lost" ? " The page carries on by itself once that is mended." : "";
  setMessage(find("trouble-text"), message + outlook);
}

function showBusy() {
  const slowS = state.link === "serial" ? SLOW_S.serial : SLOW_S.direct;
  // A held button shows its own progress, in its class.
  const shown = state.activities.filter(({ id, is_cancelled }) => !is_cancelled && ownTakes.get(id ?? "") !== "hold");
  const activity =
    shown.find(({ id, elapsed_s }) => id && elapsed_s > SLOW_S.direct) ??
    shown.find(({ elapsed_s }) => elapsed_s > slowS);
  find("busy").hidden = !activity || state.phase !== "ready";
  if (activity) describe(activity);
}

/** @param {Activity} activity */
function describe({ what, done, total, id, elapsed_s }) {
  const progress = find("busy-progress", HTMLProgressElement);
  if (total) progress.value = done / total;
  else progress.removeAttribute("value");
  const amount = total ? percent(done / total) : `${Math.round(elapsed_s)} s`;
  setText(find("busy-what"), what);
  setText(find("busy-detail"), state.link === "serial" ? `Waiting for the serial line · ${amount}` : amount);
  find("busy-cancel").hidden = !id || !may("change");
  find("busy-cancel").onclick = () => attempt("It was not cancelled.", () => call("cancel", { id }));
}
