// Files and folders, dropped or chosen. On a class they teach it, and on the camera one is tried. Anywhere else they
// are read as `pelm learn` reads them, and name their own classes.

/** @import { Upload } from "./takes.js" */
import { asFailure, call } from "./api.js";
import { change } from "./changes.js";
import { askLabel, confirm } from "./dialogs.js";
import { chooseFiles, find, make } from "./dom.js";
import { labelPictures } from "./editor.js";
import { complain, setMessage } from "./notices.js";
import { subjectFor } from "./roster.js";
import { tryPicture } from "./stage.js";
import { may, mode, state } from "./state.js";
import { report, teachFiles, withFiles } from "./takes.js";
import { pictureCount, plural } from "./words.js";

export function startDrops() {
  addEventListener("dragover", (event) => {
    event.preventDefault();
    markZone(zoneOf(event));
  });
  addEventListener("dragleave", (event) => event.relatedTarget || markZone(null));
  addEventListener("drop", async (event) => {
    event.preventDefault();
    markZone(null);
    const zone = zoneOf(event);
    const items = [...(event.dataTransfer?.items ?? [])].filter(({ kind }) => kind === "file");
    if (!items.length || state.phase !== "ready") return;
    const found = await Promise.all(items.map(filesOf)).catch(() =>
      complain("The files could not be read.", ["Check their permissions, or use “Choose a folder”."]),
    );
    if (found) await receive(found.flat(), zone);
  });
  /** @param {Record<string, string>} attributes */
  const choose = async (attributes) => {
    const files = await chooseFiles(attributes);
    const uploads = files.map((file) => ({ file, name: file.webkitRelativePath || file.name }));
    if (uploads.length) await receive(uploads, document.body);
  };
  find("choose-folder").addEventListener("click", () => choose({ webkitdirectory: "" }));
  // No `accept` is given, since iOS greys out an ending that it does not know, such as .tm.
  find("choose-archive").addEventListener("click", () => choose({}));
}

/**
 * @param {{ file: File, name: string }[]} uploads Each `name` starts at the folder that was dropped.
 * @param {HTMLElement} zone
 */
async function receive(uploads, zone) {
  if (!uploads.length) return complain("There were no files.", ["Give pictures, or a folder of them for each class."]);
  const areLoosePictures = uploads.every(({ file, name }) => file.type.startsWith("image/") && !name.includes("/"));
  if (areLoosePictures && uploads.length === 1 && zone.id === "stage") return tryPicture(uploads[0].file);
  if (!may("change")) return complain("Nothing was taught.", ["This page may ask, but not change the store."]);
  if (["find", "regions"].includes(mode()))
    return areLoosePictures ? labelPictures(uploads.map(({ file }) => file)) : teachDataSet(uploads);
  if (zone.dataset.label !== undefined) return teachFiles(subjectFor(zone.dataset.label), uploads);
  return areLoosePictures ? teachAsOneClass(uploads, "") : teachDataSet(uploads);
}

/**
 * Shows how the files were read, and learns them if the person agrees.
 * @param {Upload[]} uploads
 */
async function teachDataSet(uploads) {
  let whyNoClasses = "";
  const teach = () =>
    withFiles(uploads, async (take, refusals) => {
      const found = await call("read_drop", { take }).catch((error) => {
        if (asFailure(error).kind !== "InputError" || ["find", "regions"].includes(mode())) throw error;
        whyNoClasses = asFailure(error).message;
      });
      if (!found) return;
      const rows = Object.entries(found.classes).map(([label, count]) =>
        make("li", {}, make("bdi", {}, label), make("span", { class: "muted" }, pictureCount(count))),
      );
      const notes = found.warnings.map((warning) => setMessage(make("p", { class: "muted small" }), warning));
      const question = { title: `Teach ${plural(rows.length, "class")}?`, action: "Teach" };
      if (await confirm(question, make("ul", { class: "found" }, ...rows), ...notes))
        report(await call("learn_drop", { take }), refusals);
    });
  await change("Nothing was taught.", teach, () => teachDataSet(uploads));
  if (whyNoClasses) await teachAsOneClass(uploads, whyNoClasses);
}

/**
 * @param {Upload[]} uploads
 * @param {string} text
 */
async function teachAsOneClass(uploads, text) {
  const question = { title: "What is in these pictures?", action: "Teach", ...(text && { text }) };
  const label = await askLabel(question, { value: uploads[0].name.split("/").at(-2) });
  if (label) await teachFiles(subjectFor(label), uploads);
}

/** @param {DataTransferItem} item */
async function filesOf(item) {
  const entry = item.webkitGetAsEntry();
  const file = item.getAsFile();
  if (entry?.isDirectory) return filesUnder(entry);
  return file ? [{ file, name: file.name }] : [];
}

/**
 * @param {FileSystemEntry} entry
 * @returns {Promise<{ file: File, name: string }[]>}
 */
async function filesUnder(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) =>
      /** @type {FileSystemFileEntry} */ (entry).file(resolve, reject),
    );
    return [{ file, name: entry.fullPath.slice(1) }];
  }
  const reader = /** @type {FileSystemDirectoryEntry} */ (entry).createReader();
  const files = [];
  // A reader gives a folder's entries a hundred at a time.
  for (;;) {
    /** @type {FileSystemEntry[]} */
    const entries = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!entries.length) return files.flat();
    files.push(...(await Promise.all(entries.map(filesUnder))));
  }
}

/** @param {DragEvent} event */
function zoneOf({ target }) {
  const zone = target instanceof Element ? target.closest(".class, #stage") : null;
  return zone instanceof HTMLElement ? zone : document.body;
}

/** @param {HTMLElement | null} zone */
function markZone(zone) {
  for (const marked of document.querySelectorAll(".drop-zone"))
    if (marked !== zone) marked.classList.remove("drop-zone");
  zone?.classList.add("drop-zone");
}
