// Corrections: a class opened up to be renamed, joined or forgotten; its samples moved or removed; and undo.

/** @import { Action, Item } from "./gallery.js" */
/** @import { Question } from "./dialogs.js" */
/** @import { Removal } from "./types.js" */
import { asFailure, isLost, operate } from "./api.js";
import { change } from "./changes.js";
import { focusClass } from "./classes.js";
import { askLabel, confirm } from "./dialogs.js";
import { find, make, setText, whileBusy } from "./dom.js";
import { correctMarks } from "./editor.js";
import { Gallery, commonSuggestion } from "./gallery.js";
import { tell } from "./notices.js";
import { samplesOf, thumbnail } from "./pictures.js";
import { holdPlace, subjectFor } from "./roster.js";
import { may, mode, onRevision, storedClasses } from "./state.js";
import { ALL_PICTURES, pictureCount, picturesOf, plural, quoted, sampleCount, total, whose } from "./words.js";

const MOST_SHOWN = 14;
/** @type {Record<string, string | undefined>} */
const ACTION_NAMES = { enrolment: "teaching", relabel: "move" };
/** @type {Action[]} */
export const SAMPLE_ACTIONS = [
  { name: "Move to…", run: moveSamples, applies: () => mode() !== "find" },
  { name: "Edit marks", run: editMarks, applies: () => mode() === "find" },
  { name: "Remove", run: removeSamples },
];
const dialog = find("class-dialog", HTMLDialogElement);
const gallery = new Gallery(find("class-pictures"), SAMPLE_ACTIONS, thumbnail);
let opened = "";

export function startCorrections() {
  find("class-close").addEventListener("click", () => dialog.close());
  find("class-rename").addEventListener("click", () => rename(opened));
  find("class-forget").addEventListener("click", () => whileBusy(find("class-forget"), () => forget(opened)));
  find("undo").addEventListener("click", () => whileBusy(find("undo"), undo));
  find("all-pictures").addEventListener("click", () => openClass(ALL_PICTURES));
  dialog.addEventListener("close", () => dialog.open || document.body.append(find("tray")));
  onRevision(() => {
    if (!dialog.open) return;
    if (countOf(opened) || opened === ALL_PICTURES) showPictures();
    else dialog.close();
  });
}

/** @param {string} label */
export function openClass(label) {
  opened = label;
  setText(find("class-title"), label === ALL_PICTURES ? "All pictures" : label);
  find("class-actions").hidden = label === ALL_PICTURES;
  gallery.clear();
  // All that lies outside a modal dialog is inert, and notices must still be heard and dismissed.
  dialog.append(find("tray"));
  dialog.showModal();
  showPictures();
}

function showPictures() {
  gallery.load(async () => {
    const items = await samplesOf(opened);
    const unlisted = mode() === "find" ? 0 : countOf(opened) - items.length;
    const notes = [
      items.every(({ picture }) => !picture) && items.length > 0
        ? "No pictures are kept of this class, so its samples are listed by name."
        : "",
      unlisted > 0 ? `${plural(unlisted, "older sample")} can go only with the whole class.` : "",
    ];
    return { items, note: notes.join(" ").trim() };
  });
}

/** @param {Item[]} items */
async function moveSamples(items) {
  const question = { title: `Move ${sampleCount(items.length)}`, action: "Move" };
  const typed = await askLabel(question, { value: commonSuggestion(items) });
  if (!typed) return;
  const { label } = subjectFor(typed);
  await change("Nothing was moved.", async () => {
    const { moved, warnings } = await operate("relabel", { label, ids: items.map(({ id }) => id) });
    tell(`Moved ${picturesOf(moved)} to ${quoted(label)}.`, warnings);
  });
}

/** @param {Item[]} items */
async function editMarks(items) {
  for (const { id, marks } of items) if (!(await correctMarks(id, marks))) return;
}

/** @param {Item[]} items */
async function removeSamples(items) {
  const text = "It will be as if they were never taught.";
  if (!(await confirm({ title: `Remove ${sampleCount(items.length)}?`, text, action: "Remove", isDanger: true })))
    return;
  await change("Nothing was removed.", async () => {
    tell(`Removed ${picturesOf((await operate("remove", { ids: items.map(({ id }) => id) })).removed)}.`);
  });
}

/** @param {string} old */
async function rename(old) {
  const question = { title: `Rename ${quoted(old)}`, text: "Another class’s name joins the two.", action: "Rename" };
  const typed = await askLabel(question, { value: old });
  const { label } = subjectFor(typed);
  if (!typed || label === old) return;
  const join = countOf(label) > 0;
  const names = `${quoted(old)} to ${quoted(label)}`;
  if (join && !(await confirm({ title: `Join ${names}?`, text: "The two would become one class.", action: "Join" })))
    return;
  await change(`${quoted(old)} was not renamed.`, async () => {
    if (!join) holdPlace(old, label);
    tell(`${join ? "Joined" : "Renamed"} ${names}.`, await operate("rename", { old, new: label, join }));
  });
  focusClass(label);
}

/** @param {string} label */
async function forget(label) {
  const removal = await withConsent("forget", { label }, `${quoted(label)} was not forgotten.`, ({ removed }) => {
    const text = `The class goes, with its ${pictureCount(total(removed))}. This cannot be undone.`;
    return { title: `Forget ${quoted(label)}?`, text, action: "Forget" };
  });
  if (removal) tell(`Forgot ${quoted(label)}.`, residueWarnings(removal));
  focusClass(label);
}

async function undo() {
  const removal = await withConsent("undo", {}, "Nothing was undone.", (planned) => {
    return {
      title: `Undo the last ${ACTION_NAMES[planned.action] ?? planned.action}?`,
      text: `That ${effectOf(planned, "removes", "moves")}.`,
      action: "Undo",
    };
  });
  if (removal) tell(`Undone: ${effectOf(removal, "removed", "moved")}.`, residueWarnings(removal));
}

/**
 * @param {Removal} removal
 * @param {string} removes
 * @param {string} moves
 */
function effectOf({ removed, moved = {} }, removes, moves) {
  return total(removed)
    ? `${removes} ${picturesOf(removed)}`
    : `${moves} ${pictureCount(total(moved))} back to ${whose(moved)}`;
}

/**
 * Shows what an operation would take, and lets it take exactly that. If that changes meanwhile, it asks again.
 * @param {"forget" | "undo"} operation
 * @param {object} fields
 * @param {string} failureTitle
 * @param {(planned: Removal) => Question} ask
 * @returns {Promise<Removal | null | undefined>}
 */
function withConsent(operation, fields, failureTitle, ask) {
  return change(failureTitle, async () => {
    let planned = await operate(operation, { ...fields, dry_run: true });
    for (let preface = ""; ; preface = "That has changed since you were asked. ") {
      const question = ask(planned);
      const shown = may("share") ? planned.samples.filter(({ picture }) => picture).slice(0, MOST_SHOWN) : [];
      const pictures = make("div", { class: "row" }, ...shown.map((sample) => thumbnail(sample)));
      if (!(await confirm({ ...question, text: preface + question.text, isDanger: true }, pictures))) return null;
      const { token } = planned;
      try {
        return await operate(operation, { ...fields, token });
      } catch (error) {
        if (isLost(asFailure(error))) throw error;
        planned = await operate(operation, { ...fields, dry_run: true });
        if (planned.token === token) throw error;
      }
    }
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
