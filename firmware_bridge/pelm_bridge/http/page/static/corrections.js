// One class opened up, with its pictures, to be renamed, joined or forgotten. And undo.

/** @import { Removal } from "./types.js" */
import { call } from "./api.js";
import { askLabel, confirm } from "./dialogs.js";
import { find, setText } from "./dom.js";
import { Gallery } from "./gallery.js";
import { attempt, complain, tell } from "./notices.js";
import { samplesOf } from "./pictures.js";
import { holdPlace } from "./roster.js";
import { onRevision, refresh, state, storedClasses } from "./state.js";
import { pictureCount, picturesOf, plural, quoted } from "./words.js";

const dialog = find("class-dialog", HTMLDialogElement);
const gallery = new Gallery(find("class-pictures"));
let opened = "";

export function startCorrections() {
  find("class-close").addEventListener("click", () => dialog.close());
  find("class-rename").addEventListener("click", () => rename(opened));
  find("class-forget").addEventListener("click", () => forget(opened));
  find("undo").addEventListener("click", undo);
  dialog.addEventListener("close", () => dialog.open || document.body.append(find("tray")));
  onRevision(() => {
    find("undo", HTMLButtonElement).disabled = !storedClasses().length;
    if (!dialog.open) return;
    if (storedClasses().some(({ label }) => label === opened)) showPictures();
    else dialog.close();
  });
}

/** @param {string} label */
export function openClass(label) {
  opened = label;
  setText(find("class-title"), label);
  gallery.clear();
  // All that lies outside a modal dialog is inert, and notices must still be heard and dismissed.
  dialog.append(find("tray"));
  dialog.showModal();
  showPictures();
}

function showPictures() {
  gallery.load(async () => {
    const items = await samplesOf(opened);
    const unlisted = countOf(opened) - items.length;
    const notes = [
      items.some(({ picture }) => picture)
        ? ""
        : "No pictures are kept of this class, so its samples are listed by name.",
      unlisted > 0 ? `${plural(unlisted, "older sample")} can go only with the whole class.` : "",
    ];
    return { items, note: notes.join(" ").trim() };
  });
}

/** @param {string} old */
async function rename(old) {
  const question = { title: `Rename ${quoted(old)}`, text: "Another class’s name joins the two.", action: "Rename" };
  const typed = await askLabel(question, { value: old, known: storedClasses().map(({ label }) => label) });
  if (!typed) return;
  await attempt(`${quoted(old)} was not renamed.`, async () => {
    const label = await call("check_label", { label: typed });
    if (label === old) return;
    if (countOf(label)) {
      const title = `Join ${quoted(old)} to ${quoted(label)}?`;
      if (!(await confirm({ title, text: "The two would become one class.", action: "Join" }))) return;
      return tell(`Joined ${quoted(old)} to ${quoted(label)}.`, await call("rename", { old, new: label, join: true }));
    }
    holdPlace(old, label);
    tell(`Renamed ${quoted(old)} to ${quoted(label)}.`, await call("rename", { old, new: label }));
  });
}

/** @param {string} label */
async function forget(label) {
  const text = `The class goes, with its ${pictureCount(countOf(label))}. This cannot be undone.`;
  if (!(await confirm({ title: `Forget ${quoted(label)}?`, text, action: "Forget", danger: true }))) return;
  await attempt(`${quoted(label)} was not forgotten.`, async () => {
    tell(`Forgot ${quoted(label)}.`, residueWarnings(await call("forget", { label })));
  });
}

function undo() {
  return attempt("Nothing was undone.", async () => {
    const text = `That removes ${picturesOf((await call("undo", { dry_run: true })).removed)}.`;
    await refresh();
    const revision = state.summary?.revision;
    const question = {
      title: "Undo the last teaching?",
      text,
      action: "Undo",
      danger: true,
    };
    if (!(await confirm(question))) return;
    await refresh();
    if (state.summary?.revision !== revision) {
      return complain(
        "Nothing was undone.",
        ["The store changed meanwhile, so the last teaching may be another one."],
        undo,
      );
    }
    const removal = await call("undo");
    tell(`Removed ${picturesOf(removal.removed)}.`, residueWarnings(removal));
  });
}

/** @param {Removal} removal */
function residueWarnings({ residue }) {
  return residue
    ? [`${plural(residue, "sample")} had no kept embedding, and still weigh a little on the other classes.`]
    : [];
}

/** @param {string} label */
function countOf(label) {
  return storedClasses().find((entry) => entry.label === label)?.count ?? 0;
}
