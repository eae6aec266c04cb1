// Cutting a part out of a frame and making a JPEG of it.

/** @import { Box } from "./types.js" */
import { make } from "./dom.js";

/** @typedef {HTMLVideoElement | HTMLCanvasElement | HTMLImageElement} Screen An element that shows a frame. */

/** @type {Box} */
export const WHOLE_FRAME = [0, 0, 1, 1];

/**
 * The width and height of the frame itself, in pixels.
 * @param {Screen} screen
 */
export function sizeOf(screen) {
  if (screen instanceof HTMLVideoElement) return [screen.videoWidth, screen.videoHeight];
  if (screen instanceof HTMLImageElement) return [screen.naturalWidth, screen.naturalHeight];
  return [screen.width, screen.height];
}

/**
 * @param {Screen} screen
 * @param {Box} box
 * @param {number} scale At most 1.
 * @param {number} quality
 * @returns {Promise<Blob | null>}
 */
export function cutJpeg(screen, [x, y, width, height], scale, quality) {
  const [frameWidth, frameHeight] = sizeOf(screen);
  /** @type {Box} */
  let part = [x * frameWidth, y * frameHeight, width * frameWidth, height * frameHeight];
  let source = screen;
  // Firefox has no `imageSmoothingQuality`, and aliases whatever it shrinks by more than half. So shrink in halves.
  for (; scale < 0.5; scale *= 2) {
    source = shrink(source, part, 0.5);
    part = [0, 0, source.width, source.height];
  }
  return new Promise((resolve) => shrink(source, part, scale).toBlob(resolve, "image/jpeg", quality));
}

/**
 * @param {Screen} source
 * @param {Box} part In pixels.
 * @param {number} scale
 */
function shrink(source, part, scale) {
  const canvas = make("canvas");
  [canvas.width, canvas.height] = part.slice(2).map((side) => Math.max(1, Math.round(side * scale)));
  canvas.getContext("2d")?.drawImage(source, ...part, 0, 0, canvas.width, canvas.height);
  return canvas;
}
