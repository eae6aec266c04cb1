// Asks the store about a picture or a camera, for as much detail as its task and its connection call for.

import { predict } from "./api.js";
import { regionsInView } from "./regions.js";
import { mode, state } from "./state.js";
import { checkSize } from "./takes.js";

/** Each further score costs a serial line about 20 bytes. */
const MOST_SCORES = { direct: 200, serial: 12 };

/**
 * Answers a picture: once, or once for each region in view.
 * @param {Blob} picture
 */
export function answerPicture(picture) {
  checkSize(picture);
  return predict([["name", picture instanceof File ? picture.name : "the frame"], ...question()], picture);
}

/**
 * Has the device take a frame and answer it.
 * @param {number} camera
 */
export function answerCamera(camera) {
  return predict([["camera", String(camera)], ...question()]);
}

export function thingCount() {
  return Object.keys(state.summary?.classes ?? {}).length;
}

function question() {
  const most = state.link === "serial" ? MOST_SCORES.serial : MOST_SCORES.direct;
  const top = ["classify", "inspect"].includes(mode()) ? Math.min(thingCount(), most) : 1;
  const regions = regionsInView().map(({ name }) => ["region", name]);
  return [["top", String(Math.max(1, top))], ...(mode() === "inspect" ? [["heat", "true"]] : regions)];
}
