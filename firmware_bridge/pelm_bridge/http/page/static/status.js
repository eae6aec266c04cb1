// Which screen shows, what the target is busy with, and what is wrong with it.

/** @import { Activity } from "./types.js" */
import { call } from "./api.js";
import { find, setText } from "./dom.js";
import { attempt, setMessage } from "./notices.js";
import { onState, state } from "./state.js";
import { ownTakes } from "./takes.js";

/** Quicker work than this would only make the bar flicker. A line takes 2 s for one picture. */
const SLOW_S = { folder: 1, port: 3 };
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
    const preset = new FormData(welcome).get("preset") || null;
    attempt("The store was not made.", async () => void (await call("make", { preset })));
  });
}

function showScreen() {
  const { phase, summary, failure, name } = state;
  const shortName = state.is_port ? name : (name.split(/[\\/]/).findLast(Boolean) ?? name);
  setText(find("target-name"), shortName);
  find("target-name").title = name;
  document.title = `${shortName} · pelm`;

  find("workspace").hidden = find("undo").hidden = !summary;
  find("workspace").classList.toggle("stale", phase !== "ready");
  welcome.hidden = phase !== "absent";
  setText(find("welcome-folder"), name);
  find("welcome-failure").hidden = !failure;
  setMessage(find("welcome-failure"), failure ? `The store was not made. ${failure.message}` : "");

  find("waiting").hidden = Boolean(summary) || phase === "absent" || phase === "stopped";
  if (phase === "making") {
    const [step] = state.activities;
    const seconds = step?.elapsed_s >= 2 ? ` ${Math.round(step.elapsed_s)} s so far.` : "";
    setText(find("waiting-title"), step?.what ?? "Making the store");
    setText(
      find("waiting-text"),
      `The first time, this downloads a network from Hugging Face: 47\u00a0MB for Standard or Fast.${seconds}`,
    );
  } else {
    setText(find("waiting-title"), `${state.is_port ? "Waiting for the device on" : "Opening"} ${shortName}`);
    setText(find("waiting-text"), "");
  }
}

function showPill() {
  const words = {
    opening: "Connecting",
    absent: "No store yet",
    making: "Setting up",
    lost: "Not connected",
    stopped: "Stopped",
  };
  const [oldest] = state.activities;
  const ready = state.is_port ? (oldest?.what ?? "Connected") : "Ready";
  setText(find("status"), state.phase === "ready" ? ready : words[state.phase]);
  find("status").dataset.phase = state.phase;
}

function showTrouble() {
  const { phase, failure, is_port } = state;
  const message = phase === "lost" || phase === "stopped" ? (failure?.message ?? "") : "";
  find("trouble").hidden = !message;
  const lost = is_port ? "No connection to the device." : "The store cannot be read.";
  setText(find("trouble-title"), phase === "stopped" ? "pelm has stopped." : lost);
  const outlook = phase === "lost" ? " The page carries on by itself once that is mended." : "";
  setMessage(find("trouble-text"), message + outlook);
}

function showBusy() {
  const slowS = state.is_port ? SLOW_S.port : SLOW_S.folder;
  // A held button shows its own progress, in its class.
  const shown = state.activities.filter(({ take }) => !ownTakes.get(take ?? "")?.held);
  const activity =
    shown.find(({ take, elapsed_s }) => take && elapsed_s > SLOW_S.folder) ??
    shown.find(({ elapsed_s }) => elapsed_s > slowS);
  find("busy").hidden = !activity || state.phase !== "ready";
  if (activity) describe(activity);
}

/** @param {Activity} activity */
function describe({ what, done, take, elapsed_s, total: toldTotal }) {
  const total = toldTotal ?? ownTakes.get(take ?? "")?.total;
  const progress = find("busy-progress", HTMLProgressElement);
  if (total) progress.value = done / total;
  else progress.removeAttribute("value");
  const count = total && take ? `${done} of ${total}` : `${Math.round(elapsed_s)} s`;
  setText(find("busy-what"), what);
  setText(find("busy-detail"), state.is_port ? `Waiting for the serial line · ${count}` : count);
  find("busy-cancel").hidden = !take;
  find("busy-cancel").onclick = () =>
    attempt("It was not cancelled.", async () => void (await call("cancel", { take })));
}
