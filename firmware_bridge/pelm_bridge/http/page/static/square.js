// The part of the frame that the backbone sees. It has the backbone's shape, and is dragged by pointer or keys.

/** @import { Crop } from "./types.js" */
import { find } from "./dom.js";
import { recall, remember } from "./memory.js";

const LEAST_SIZE = 0.2;
const KEY_STEP = 0.03;
const element = find("region");

/** As it is shown. `x` and `y` are its centre in fractions of the frame, and `size` is 1 for the largest that fits. */
let place = recall("localStorage", "region", { x: 0.5, y: 0.5, size: 0.9 });
/** The largest region's width and height, in fractions of the frame. */
let largest = { width: 1, height: 1 };

export function startRegion() {
  element.addEventListener("pointerdown", drag);
  element.addEventListener("keydown", (event) => {
    const step = {
      ArrowLeft: [-1, 0, 0],
      ArrowRight: [1, 0, 0],
      ArrowUp: [0, -1, 0],
      ArrowDown: [0, 1, 0],
      "+": [0, 0, 1],
      "=": [0, 0, 1],
      "-": [0, 0, -1],
    }[event.key];
    if (!step || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    const [right, down, larger] = step.map((sign) => sign * KEY_STEP);
    moveTo(place.x + right, place.y + down, place.size + larger);
    remember("localStorage", "region", place);
  });
}

/**
 * @param {number} frameAspect Width over height.
 * @param {number} regionAspect
 */
export function fitRegion(frameAspect, regionAspect) {
  largest = { width: Math.min(1, regionAspect / frameAspect), height: Math.min(1, frameAspect / regionAspect) };
  moveTo(place.x, place.y, place.size);
}

/**
 * In the frame's own coordinates.
 * @param {boolean} mirrored
 * @returns {Crop}
 */
export function regionCrop(mirrored) {
  const width = place.size * largest.width;
  const height = place.size * largest.height;
  const centreX = mirrored ? 1 - place.x : place.x;
  return [Math.max(0, centreX - width / 2), Math.max(0, place.y - height / 2), width, height];
}

/**
 * @param {number} x
 * @param {number} y
 * @param {number} wantedSize
 */
function moveTo(x, y, wantedSize) {
  const size = clamp(wantedSize, LEAST_SIZE, 1);
  const halfWidth = (size * largest.width) / 2;
  const halfHeight = (size * largest.height) / 2;
  place = { x: clamp(x, halfWidth, 1 - halfWidth), y: clamp(y, halfHeight, 1 - halfHeight), size };
  const [left, top, width, height] = regionCrop(false).map((share) => `${100 * share}%`);
  Object.assign(element.style, { left, top, width, height });
}

/** @param {PointerEvent} press */
function drag(press) {
  const frame = find("view").getBoundingClientRect();
  const start = place;
  const isSizing = press.target === find("region-handle");
  element.setPointerCapture(press.pointerId);
  element.onpointermove = ({ clientX, clientY }) => {
    const right = (clientX - press.clientX) / frame.width;
    const down = (clientY - press.clientY) / frame.height;
    if (!isSizing) return moveTo(start.x + right, start.y + down, start.size);
    // The corner opposite the handle stays where it is.
    const size = clamp(start.size + (right / largest.width + down / largest.height) / 2, LEAST_SIZE, 1);
    const growth = (size - start.size) / 2;
    moveTo(start.x + growth * largest.width, start.y + growth * largest.height, size);
  };
  element.onlostpointercapture = () => {
    element.onpointermove = null;
    remember("localStorage", "region", place);
  };
}

/**
 * @param {number} value
 * @param {number} least
 * @param {number} most
 */
function clamp(value, least, most) {
  return Math.min(Math.max(value, least), most);
}
