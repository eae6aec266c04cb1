// The Export tab: boards, models and backups.

/** @import { BoardFit } from "./types.js" */
import { asFailure, call, fetchFile } from "./api.js";
import { find, make, setText } from "./dom.js";
import { recall, remember } from "./memory.js";
import { attempt, tell, setMessage } from "./notices.js";
import { cropText } from "./stage.js";
import { state } from "./state.js";
import { loadWhileOpen } from "./tabs.js";

const checkButton = find("check-boards", HTMLButtonElement);

export function startExports() {
  loadWhileOpen("export", async () => {
    if (!state.is_port) return showBoards();
    find("boards-found").hidden = true;
    checkButton.hidden = false;
    setText(
      find("boards-note"),
      "To see which boards it fits, the store is first copied from the device. Over a line that can take minutes, and so can the downloads below.",
    );
  });
  checkButton.addEventListener("click", () => whileBusy(checkButton, showBoards));
  find("tab-export").addEventListener("click", showRegion);
  find("region").addEventListener("pointerup", showRegion);
  find("region").addEventListener("keyup", showRegion);
  find("copy-line").addEventListener("click", copyLine);
  const backup = find("backup", HTMLButtonElement);
  backup.addEventListener("click", () => download(backup, ".pelm", () => fetchFile("backup")));
  for (const model of find("models").querySelectorAll("button")) {
    model.addEventListener("click", () =>
      download(model, `-${model.value}.zip`, () => fetchFile("model", { format: model.value })),
    );
  }
}

async function showBoards() {
  if (find("boards-found").hidden) setText(find("boards-note"), "Checking which boards it fits…");
  try {
    const boards = await call("boards");
    const remembered = recall("localStorage", "board", "pi-4");
    const chosen = boards.find(({ name }) => name === remembered) ?? boards[0];
    setText(
      find("boards-note"),
      "The memory that it needs to answer and go on learning, estimated against each board’s smallest model.",
    );
    find("boards").replaceChildren(...boards.map((board) => boardChoice(board, board === chosen)));
    showBoard(chosen);
    find("boards-found").hidden = false;
    checkButton.hidden = true;
  } catch (error) {
    find("boards-found").hidden = true;
    setMessage(find("boards-note"), asFailure(error).message);
  }
}

/**
 * @param {BoardFit} board
 * @param {boolean} isChosen
 */
function boardChoice(board, isChosen) {
  const radio = make("input", { type: "radio", name: "board" });
  radio.checked = isChosen;
  radio.addEventListener("change", () => {
    remember("localStorage", "board", board.name);
    showBoard(board);
  });
  const use = `${mebibytes(board.ram_needed_bytes)} of ${mebibytes(board.ram_bytes)} MiB`;
  const verdict = make("span", { class: board.fits ? "fits" : "too-large" }, board.fits ? "Fits" : "Too large");
  return make(
    "label",
    { class: "choice" },
    radio,
    make("span", {}, make("strong", {}, board.title), verdict, ` · ${use}`),
  );
}

/** @param {BoardFit} board */
function showBoard({ fits, message, commands }) {
  find("board-verdict").hidden = fits;
  setMessage(find("board-verdict"), message);
  setText(find("deploy-line"), commands.join("\n"));
  showRegion();
}

function showRegion() {
  const crop = cropText();
  const advice = `For its camera to look at the same region as here, add \`--camera 0=SOURCE@${crop}\`.`;
  setMessage(find("region-advice"), crop && advice);
}

async function copyLine() {
  const line = find("deploy-line");
  getSelection()?.selectAllChildren(line);
  // There is no clipboard without HTTPS or localhost.
  const isCopied = await navigator.clipboard?.writeText(line.textContent ?? "").then(
    () => true,
    () => false,
  );
  tell(isCopied ? "Copied." : "It is selected; copy it with your keyboard or a long press.");
}

/**
 * @param {HTMLButtonElement} button
 * @param {string} ending
 * @param {() => Promise<Blob>} fetchIt
 */
function download(button, ending, fetchIt) {
  const name = `${state.is_port ? "device" : find("target-name").textContent}${ending}`;
  const save = async () => {
    const href = URL.createObjectURL(await fetchIt());
    make("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    tell(`Downloaded ${name}.`);
  };
  return whileBusy(button, () => attempt(`${name} was not made.`, save));
}

/**
 * @param {HTMLButtonElement} button
 * @param {() => Promise<unknown>} work
 */
async function whileBusy(button, work) {
  if (button.ariaBusy) return;
  button.ariaBusy = "true";
  await work().finally(() => (button.ariaBusy = null));
}

/** @param {number} bytes */
function mebibytes(bytes) {
  return Math.round(bytes / 2 ** 20).toLocaleString("en");
}
