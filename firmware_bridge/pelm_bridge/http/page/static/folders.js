// Which class each dropped picture belongs to, going by its folders.

import { plural } from "./words.js";

const CLUTTER = /(^|\/)(\.[^/]*|__macosx|@eadir|thumbs\.db|desktop\.ini)(\/|$)/i;
const TRAINING = /^train(ing)?$/i;
const SPLIT = /^(train(ing)?|test(ing)?|val|valid|validation)$/i;

/**
 * Whether it is something that an operating system left there.
 * @param {string} name
 */
export function isClutter(name) {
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
