// The square: the part of a camera's frame that is taught and answered. The store keeps one for each camera.

/** @import { Box } from "./types.js" */
import { operate } from "./api.js";
import { Boxes, rounded } from "./boxes.js";
import { attempt } from "./changes.js";
import { find } from "./dom.js";
import { WHOLE_FRAME } from "./frames.js";
import { may, mode, singly, state } from "./state.js";

/** @typedef {{ camera: number | null, aspect: number, mirrored: boolean }} View A null `camera` is the browser's. */

const layer = new Boxes(find("square"));
/** @type {View | null} */
let view = null;
/** @type {{ camera: number | null, box: Box } | null} Where the square was moved to, until the store has that. */
let unsaved = null;

/** @param {View | null} shown Null if no camera's frame is shown. */
export function showSquare(shown) {
  view = shown;
  draw();
}

/** @returns {Box} */
export function squareBox() {
  if (!view || mode() !== "classify") return WHOLE_FRAME;
  const { camera } = view;
  const box = unsaved?.camera === camera ? unsaved.box : state.summary?.squares[camera ?? "browser"];
  const [x, y, width, height] = box ?? WHOLE_FRAME;
  const aspect = fixedAspect();
  if (!aspect) return [x, y, width, height];
  const [seenWidth, seenHeight] = [Math.min(width, height * aspect), Math.min(height, width / aspect)];
  return [x + (width - seenWidth) / 2, y + (height - seenHeight) / 2, seenWidth, seenHeight];
}

/** A store that crops its pictures sees only a part of the backbone's shape. Any other sees all that it is given. */
function fixedAspect() {
  const [width, height] = state.summary?.input_size ?? [1, 1];
  return view && state.summary?.fit === "crop" ? width / height / view.aspect : 0;
}

function draw() {
  layer.mirrored = view?.mirrored ?? false;
  layer.aspect = fixedAspect();
  const shapes = view && mode() === "classify" ? [{ box: squareBox(), text: "What it sees" }] : [];
  layer.show(shapes, may("change") ? { moved } : {});
}

/**
 * @param {number} _index
 * @param {Box} box
 */
function moved(_index, box) {
  unsaved = { camera: view?.camera ?? null, box };
  draw();
  save();
}

const save = singly(async () => {
  const square = unsaved;
  if (!square) return;
  const fields = { camera: square.camera ?? "browser", box: rounded(square.box) };
  await attempt("The square was not moved.", () => operate("set_square", fields));
  if (unsaved === square) unsaved = null;
  draw();
});
