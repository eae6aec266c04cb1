// Files and folders, dropped or chosen. On a class they teach it; on the camera one is tried; elsewhere they name
// their own classes.

/** @import { Upload } from "./takes.js" */
import { tryPicture } from "./answers.js";
import { askLabel, confirm } from "./dialogs.js";
import { chooseFiles, find, make } from "./dom.js";
import { complain } from "./notices.js";
import { lessonFor, roster } from "./roster.js";
import { state } from "./state.js";
import { teachArchive, teachFiles } from "./takes.js";
import { plural } from "./words.js";

const ARCHIVE = /\.(zip|tm)$/i;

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
    if (found) await take(found.flat(), zone);
  });
  find("choose-folders").addEventListener("click", async () => {
    const files = await chooseFiles({ webkitdirectory: "" });
    if (files.length)
      await take(
        files.map((file) => ({ file, name: file.webkitRelativePath })),
        null,
      );
  });
  find("choose-archive").addEventListener("click", async () => {
    const [file] = await chooseFiles({ accept: ".zip,.tm" });
    if (file) await teachArchive(file);
  });
}

/**
 * @param {{ file: File, name: string }[]} found Each `name` starts at the folder that was dropped.
 * @param {HTMLElement | null} zone
 */
async function take(found, zone) {
  const isOneFile = found.length === 1 && !found[0].name.includes("/");
  if (isOneFile && ARCHIVE.test(found[0].name)) return teachArchive(found[0].file);
  if (isOneFile && zone?.id === "stage") return tryPicture(found[0].file);
  const uploads = found
    .filter(({ name }) => !isClutter(name))
    .sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
  const { labelled, leftOut } = classFolders(uploads);
  const namesClasses = new Set(labelled.map(({ label }) => label)).size > 1;
  if (zone?.dataset.label !== undefined && !namesClasses) return teachFiles(lessonFor(zone.dataset.label), uploads);
  if (labelled.length) return teachClasses(labelled, leftOut);
  if (!uploads.length)
    return complain("There were no pictures.", [
      "Give JPEG, PNG or WebP files, or a folder with a folder of them for each class.",
    ]);
  const question = {
    title: `What is in ${uploads.length === 1 ? "this picture" : "these pictures"}?`,
    text: "Choose a class, or name a new one.",
    action: "Teach",
  };
  const label = await askLabel(question, { known: roster().map((entry) => entry.label) });
  return label && teachFiles(lessonFor(label), uploads);
}

/**
 * Shows how the folders were read before anything is learned.
 * @param {(Upload & { label: string })[]} uploads
 * @param {string} leftOut
 */
async function teachClasses(uploads, leftOut) {
  const classes = [...Map.groupBy(uploads, ({ label }) => label)];
  const rows = classes.map(([label, own]) =>
    make("li", {}, make("bdi", {}, label), make("span", { class: "muted" }, plural(own.length, "picture"))),
  );
  const question = {
    title: `Teach ${plural(classes.length, "class")}?`,
    text: `Each folder names a class. ${leftOut}`,
    action: "Teach",
  };
  if (!(await confirm(question, make("ul", { class: "found" }, ...rows)))) return;
  await teachFiles(classes.length === 1 ? lessonFor(classes[0][0]) : null, uploads);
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

const CLUTTER = /(^|\/)(\.[^/]*|__macosx|@eadir|thumbs\.db|desktop\.ini)(\/|$)/i;
const TRAINING = /^train(ing)?$/i;
const SPLIT = /^(train(ing)?|test(ing)?|val|valid|validation)$/i;

/**
 * Whether it is something that an operating system left there.
 * @param {string} name
 */
function isClutter(name) {
  return CLUTTER.test(name);
}

/**
 * The classes are the folders at the first level that has more than one. Of a train and test split, only the
 * training part is taught.
 * @template {{ name: string }} Found
 * @param {Found[]} files
 * @returns {{ labelled: (Found & { label: string })[], leftOut: string }}
 */
export function classFolders(files) {
  let inside = files.map((file) => ({ file, folders: file.name.split("/").slice(0, -1) }));
  let label = "";
  for (let depth = 0; ; depth++) {
    const deeper = inside.filter(({ folders }) => folders.length > depth);
    const names = [...new Set(deeper.map(({ folders }) => folders[depth]))];
    const training = names.every((name) => SPLIT.test(name)) && names.find((name) => TRAINING.test(name));
    // With most of its files lying loose, this folder is one class, and the folders in it are its own.
    const isOneClass = depth > 0 && !training && 2 * deeper.length < inside.length;
    if (!names.length || isOneClass) {
      return outcome(files, label ? inside.map(({ file }) => ({ ...file, label })) : []);
    }
    if (names.length > 1 && !training) {
      return outcome(
        files,
        deeper.map(({ file, folders }) => ({ ...file, label: folders[depth] })),
      );
    }
    inside = deeper.filter(({ folders }) => folders[depth] === (training || names[0]));
    // A split is never a class. If it holds no folders, the person is asked for one.
    label = training ? "" : names[0];
  }
}

/**
 * @template Labelled
 * @param {unknown[]} files
 * @param {Labelled[]} labelled
 */
function outcome(files, labelled) {
  const count = files.length - labelled.length;
  return {
    labelled,
    leftOut: count ? `Left out: ${plural(count, "file")} in no class folder, or in a test part.` : "",
  };
}
