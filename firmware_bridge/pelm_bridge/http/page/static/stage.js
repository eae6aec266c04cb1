// The live view: which camera it shows, what it says when there is none, and frames cut to the region.

/** @import { Feed } from "./cameras.js" */
/** @import { Failure } from "./api.js" */
import { listWebcams, watchTargetCamera, watchWebcam } from "./cameras.js";
import { find, make, setText } from "./dom.js";
import { recall, remember } from "./memory.js";
import { setMessage } from "./notices.js";
import { fitRegion, regionCrop, startRegion } from "./square.js";
import { onRevision, state } from "./state.js";

/** The shorter side of a kept picture. */
const KEPT_SIDE = 256;
/** A line carries 11 kB a second at 115200 baud, so its pictures are made small. */
const JPEG_QUALITY = { folder: 0.92, port: 0.75 };
const picker = find("source", HTMLSelectElement);
const cutting = make("canvas");

/** "webcam:ID", "camera:N" or "off". */
let source = "";
/** @type {Feed | null} */
let feed = null;
/** A device's camera that works, but whose pictures the device does not give out. */
let isBlind = false;
let watching = new AbortController();

export function startStage() {
  startRegion();
  picker.addEventListener("change", () => {
    remember("localStorage", `source ${state.name}`, picker.value);
    watch(picker.value);
  });
  find("stage-retry").addEventListener("click", () => watch(source));
  navigator.mediaDevices?.addEventListener("devicechange", fillPicker);
  let setUpFor = "";
  onRevision(async ({ cameras, fingerprint }) => {
    if (setUpFor === (setUpFor = `${fingerprint} ${cameras}`)) return;
    const usual = cameras.length ? `camera:${cameras[0]}` : "webcam:";
    const chosen = recall("localStorage", `source ${state.name}`, usual);
    await fillPicker();
    watch([...picker.options].some(({ value }) => value === chosen) ? chosen : usual);
  });
}

/** Whether there are frames to teach and answer. */
export function hasCamera() {
  return feed !== null || isBlind;
}

/** On a port, the device's camera takes its own frames, which spares the line. Null for any other source. */
export function cameraOnDevice() {
  if (!state.is_port || !source.startsWith("camera:")) return null;
  return { camera: Number(source.slice("camera:".length)), crop: feed && cropText() };
}

/** The region as `--crop` takes it. Rounding down keeps it inside the frame. */
export function cropText() {
  return feed
    ? regionCrop(feed.mirrored)
        .map((share) => Math.floor(1000 * share) / 1000)
        .join(",")
    : "";
}

/**
 * The region of the latest frame, as a JPEG. Null if there is no frame.
 * @returns {Promise<Blob | null>}
 */
export async function grab() {
  const inputSize = state.summary?.input_size;
  if (!feed || !inputSize) return null;
  const [frameWidth, frameHeight] = sizeOf(feed);
  const [x, y, width, height] = regionCrop(feed.mirrored);
  const side = Math.max(Math.min(...inputSize), state.is_port ? 0 : KEPT_SIDE);
  const scale = side / Math.min(width * frameWidth, height * frameHeight);
  cutting.width = Math.round(width * frameWidth * scale);
  cutting.height = Math.round(height * frameHeight * scale);
  const pen = cutting.getContext("2d");
  if (!pen) return null;
  pen.imageSmoothingQuality = "high";
  pen.drawImage(
    feed.element,
    x * frameWidth,
    y * frameHeight,
    width * frameWidth,
    height * frameHeight,
    0,
    0,
    cutting.width,
    cutting.height,
  );
  return new Promise((resolve) =>
    cutting.toBlob(resolve, "image/jpeg", state.is_port ? JPEG_QUALITY.port : JPEG_QUALITY.folder),
  );
}

/** @param {string} chosen */
function watch(chosen) {
  watching.abort();
  watching = new AbortController();
  source = picker.value = chosen;
  const watcher = { live: showFeed, failed: showFailure };
  const which = chosen.slice(chosen.indexOf(":") + 1);
  if (!state.summary?.input_size) {
    showMessage(
      "This store takes vectors",
      "It has no backbone, so it cannot use a camera. Teach it with `pelm learn`; you can review and correct it here.",
    );
  } else if (chosen === "off") {
    showMessage("The camera is off", "Choose one to teach and try it live.");
  } else if (chosen.startsWith("camera:")) {
    showMessage("Starting the camera", state.is_port ? "Waiting for its first picture over the line." : "");
    watchTargetCamera(Number(which), watcher, watching.signal);
  } else {
    showMessage("Starting the camera", "If the browser asks, allow it. Pictures go only to your own store.");
    watchWebcam(which, watcher, watching.signal);
  }
}

async function fillPicker() {
  const webcams = await listWebcams();
  const choices = [
    ...(state.summary?.cameras ?? []).map((number) => [`camera:${number}`, `Device camera ${number}`]),
    ["webcam:", "This browser’s camera"],
    ...(webcams.length > 1 ? webcams : []).map(({ deviceId, label }, place) => [
      `webcam:${deviceId}`,
      label || `Webcam ${place + 1}`,
    ]),
    ["off", "Camera off"],
  ];
  picker.replaceChildren(...choices.map(([value, name]) => make("option", { value }, name)));
  picker.value = source;
}

/** @param {Feed} live */
function showFeed(live) {
  const view = find("view");
  const [width, height] = sizeOf(live);
  const [inputWidth, inputHeight] = state.summary?.input_size ?? [1, 1];
  if (!feed) {
    view.prepend(live.element);
    fillPicker();
  }
  feed = live;
  view.classList.toggle("mirrored", live.mirrored);
  find("stage").style.setProperty("--aspect", String(width / height));
  // A store that pads its pictures sees all of whatever it is given.
  fitRegion(width / height, state.summary?.fit === "crop" ? inputWidth / inputHeight : width / height);
  view.hidden = false;
  find("stage-message").hidden = true;
}

/**
 * @param {string} title
 * @param {Failure} failure
 */
function showFailure(title, failure) {
  showMessage(title, failure.message);
  isBlind = failure.kind === "Blind";
  find("stage-retry").hidden = failure.kind === "Insecure";
}

/**
 * @param {string} title
 * @param {string} text
 */
function showMessage(title, text) {
  feed?.element.remove();
  feed = null;
  isBlind = false;
  find("view").hidden = find("stage-retry").hidden = true;
  find("stage-message").hidden = false;
  setText(find("stage-title"), title);
  setMessage(find("stage-text"), text);
}

/** @param {Feed} live */
function sizeOf({ element }) {
  return element instanceof HTMLVideoElement
    ? [element.videoWidth, element.videoHeight]
    : [element.width, element.height];
}
