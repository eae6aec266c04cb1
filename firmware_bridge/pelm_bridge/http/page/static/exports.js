// The Export tab: boards, models and backups.

/** @import { BoardFit } from "./types.js" */
import { asFailure, call } from "./api.js";
import { attempt } from "./changes.js";
import { find, make, setText, whileBusy } from "./dom.js";
import { setMessage, tell } from "./notices.js";
import { onRevision, recall, remember, state } from "./state.js";
import { loadWhileOpen } from "./tabs.js";

const checkButton = find("check-boards");

export function startExports() {
  onRevision(() => (find("host-exports").hidden = !state.is_host));
  loadWhileOpen("export", async () => {
    if (!state.is_host) return;
    if (state.link === "folder") return showBoards();
    find("boards-found").hidden = true;
    checkButton.hidden = false;
    setText(
      find("boards-note"),
      "The store is first copied from the device, once for all that is on this tab. Over a serial line that can take minutes.",
    );
  });
  checkButton.addEventListener("click", () => whileBusy(checkButton, showBoards));
  find("copy-line").addEventListener("click", copyLine);
  const backup = find("backup");
  backup.addEventListener("click", () => {
    // A device streams its backup straight to the browser's downloads.
    if (!state.is_host) return make("a", { href: "api/v1/backup", download: "device.pelm" }).click();
    download(backup, ".pelm", () => call("backup"));
  });
  for (const model of find("models").querySelectorAll("button")) {
    model.addEventListener("click", () =>
      download(model, `-${model.value}.zip`, () => call("model", { format: model.value })),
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
function showBoard({ fits, message, command }) {
  find("board-verdict").hidden = fits;
  setMessage(find("board-verdict"), message);
  setText(find("deploy-line"), command);
  find("copy-note").hidden = state.link === "folder";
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
 * @param {HTMLElement} button
 * @param {string} ending
 * @param {() => Promise<Blob>} fetchIt
 */
function download(button, ending, fetchIt) {
  const name = `${state.link === "folder" ? find("target-name").textContent : "device"}${ending}`;
  const save = async () => {
    const href = URL.createObjectURL(await fetchIt());
    make("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    tell(`Downloaded ${name}.`);
  };
  return whileBusy(button, () => attempt(`${name} was not made.`, save));
}

/** @param {number} bytes */
function mebibytes(bytes) {
  return Math.round(bytes / 2 ** 20).toLocaleString("en");
}
