// Draws an answer on the live view: the things that were found, or a heat map and its spots.

/** @import { HeatMap, Prediction } from "./types.js" */
import { Boxes, boxAround } from "./boxes.js";
import { find } from "./dom.js";
import { colourOf } from "./roster.js";

/** A heat map's values run from 0 to 255, and this one is at the limit. */
const AT_LIMIT = 128;
/** Below this a cell is plainly good, and is left clear. */
const LEAST_SHOWN = 96;
const MOST_OPACITY = 135;
const found = new Boxes(find("found"));
const canvas = find("heat", HTMLCanvasElement);

/** @param {Prediction | undefined} answer Undefined clears the view. */
export function showOverlay(answer) {
  const things = (answer?.things ?? []).map((thing) => {
    return { box: boxAround(thing), text: thing.label, colour: colourOf(thing.label) };
  });
  const spots = answer?.state === "defective" ? (answer.spots ?? []) : [];
  found.show([...things, ...spots.map((spot) => ({ box: boxAround(spot), text: "", tone: "bad" }))]);
  canvas.hidden = !answer?.heat;
  if (answer?.heat) paint(answer.heat);
}

/**
 * One pixel for each cell, which the browser smooths as it stretches them: yellow near the limit, and red past it.
 * @param {HeatMap} heat
 */
function paint({ columns, rows, values }) {
  const pixels = Array.from(atob(values), (character) => character.charCodeAt(0)).flatMap((value) => {
    const nearness = Math.min(1, (value - LEAST_SHOWN) / (AT_LIMIT - LEAST_SHOWN) / 2);
    return [255, 220 - 5 * Math.max(0, value - AT_LIMIT), 30, MOST_OPACITY * nearness];
  });
  [canvas.width, canvas.height] = [columns, rows];
  canvas.getContext("2d")?.putImageData(new ImageData(new Uint8ClampedArray(pixels), columns, rows), 0, 0);
}
