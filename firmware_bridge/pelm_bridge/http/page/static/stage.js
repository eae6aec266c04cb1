// The live view: which camera or picture it shows, what it says when there is none, and the frames that it gives.

/** @import { Feed } from "./cameras.js" */
/** @import { Failure } from "./api.js" */
import { PREVIEWS, fetchPreview, listWebcams, watchTargetCamera, watchWebcam } from "./cameras.js";
import { find, make, setText, showPicture } from "./dom.js";
import { cutJpeg, sizeOf } from "./frames.js";
import { setMessage } from "./notices.js";
import { showSquare, squareBox } from "./square.js";
import { mode, onRevision, recall, remember, state } from "./state.js";
import { isOpen, onTab } from "./tabs.js";

/** The shorter side of a kept picture. */
const KEPT_SIDE = 256;
/** The longer side of a frame that is sent whole. */
const WHOLE_SIDE = { regions: 1280, inspect: 640, find: 1024 };
/** A line carries 11 kB a second at 115200 baud, so its pictures are made small. */
const JPEG_QUALITY = { direct: 0.92, serial: 0.75 };
const picker = find("source", HTMLSelectElement);

/** "webcam:ID", "camera:N" or "off". */
let source = "";
/** @type {Feed | null} */
let feed = null;
/** Whether the source is a device's camera that works, but whose pictures the device does not give out. */
let isBlind = false;
/** @type {File | null} A picture that is shown in the camera's place, to be answered. */
export let triedPicture = null;
let closing = new AbortController();

export function startStage() {
  picker.addEventListener("change", () => {
    remember("localStorage", `source ${state.name}`, picker.value);
    watch(picker.value);
  });
  for (const id of ["stage-retry", "stage-back"]) find(id).addEventListener("click", () => watch(source));
  navigator.mediaDevices?.addEventListener("devicechange", fillPicker);
  onTab(fitView);
  let setUpFor = "";
  onRevision(async ({ cameras, fingerprint }) => {
    fitView();
    if (setUpFor === (setUpFor = `${fingerprint} ${cameras}`)) return;
    const usual = cameras.length ? `camera:${cameras[0]}` : "webcam:";
    const chosen = recall("localStorage", `source ${state.name}`, usual);
    await fillPicker();
    watch([...picker.options].some(({ value }) => value === chosen) ? chosen : usual);
  });
}

/** Whether there are live frames to teach and answer. */
export function hasCamera() {
  return !triedPicture && (feed !== null || isBlind);
}

/** The number of the target's camera that is chosen, or null for any other source. */
export function cameraNumber() {
  return source.startsWith("camera:") ? Number(source.slice("camera:".length)) : null;
}

/** The camera's number if the device takes its own frames: to spare a serial line, or because it shows none. */
export function cameraOnDevice() {
  return !triedPicture && (state.link === "serial" || isBlind) ? cameraNumber() : null;
}

/**
 * Makes a JPEG of what the store would see of the frame in view. It is null if there is no frame.
 * @returns {Promise<Blob | null>}
 */
export async function grab() {
  const [task, inputSize] = [mode(), state.summary?.input_size];
  if (triedPicture || !feed || !inputSize || task === "vectors") return triedPicture;
  const isSerial = state.link === "serial";
  const box = squareBox();
  const sides = sizeOf(feed.element).map((side, axis) => side * box[2 + axis]);
  const scale =
    task === "classify"
      ? Math.max(Math.min(...inputSize), isSerial ? 0 : KEPT_SIDE) / Math.min(...sides)
      : WHOLE_SIDE[task] / Math.max(...sides);
  return cutJpeg(
    feed.element,
    box,
    Math.min(scale, 1),
    isSerial && task !== "inspect" ? JPEG_QUALITY.serial : JPEG_QUALITY.direct,
  );
}

/** Takes a whole frame to mark. Over a serial line the live picture is too small for that, so one is fetched. */
export function freeze() {
  const camera = cameraOnDevice();
  return camera === null ? grab() : fetchPreview(camera, PREVIEWS.usual);
}

/** @param {File} file */
export async function tryPicture(file) {
  closing.abort();
  showMessage(file.name, "");
  triedPicture = file;
  find("stage-back").hidden = false;
  const element = showPicture(make("img", { alt: file.name }), file);
  // pelm reads some formats that the browser cannot show, and then the file's name stays.
  element.addEventListener("load", () => triedPicture === file && showFeed({ element, facesUser: false }));
}

/** @param {string} chosen */
function watch(chosen) {
  closing.abort();
  closing = new AbortController();
  source = picker.value = chosen;
  triedPicture = null;
  find("stage-back").hidden = true;
  const watcher = { live: showFeed, failed: showFailure };
  const camera = cameraNumber();
  if (mode() === "vectors") {
    showMessage(
      "This store takes vectors",
      "It has no backbone, so it cannot use a camera. Teach it with `pelm learn`; you can review and correct it here.",
    );
  } else if (chosen === "off") {
    showMessage("The camera is off", "Choose one to teach and try it live.");
  } else if (camera !== null) {
    showMessage("Starting the camera", state.link === "serial" ? "Waiting for its first picture over the line." : "");
    watchTargetCamera(camera, watcher, closing.signal);
  } else {
    showMessage("Starting the camera", "If the browser asks, allow it. Pictures go only to your own store.");
    watchWebcam(chosen.slice("webcam:".length), watcher, closing.signal);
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
  if (!feed) {
    find("view").prepend(live.element);
    fillPicker();
  }
  feed = live;
  isBlind = find("view").hidden = false;
  find("stage-message").hidden = true;
  fitView();
}

/** A mirror helps a person who holds a thing up to the camera. It would only confuse one who marks a scene. */
function fitView() {
  if (!feed) return showSquare(null);
  const [width, height] = sizeOf(feed.element);
  const hasSquare = mode() === "classify" && !isOpen("regions") && !triedPicture;
  const mirrored = feed.facesUser && hasSquare;
  find("view").classList.toggle("mirrored", mirrored);
  find("stage").style.setProperty("--aspect", String(width / height));
  showSquare(hasSquare ? { camera: cameraNumber(), aspect: width / height, mirrored } : null);
}

/**
 * @param {string} title
 * @param {Failure} failure
 */
function showFailure(title, failure) {
  showMessage(title, failure.message);
  isBlind = failure.kind === "NotSharedError";
  // A device's camera is tried again without being asked.
  find("stage-retry").hidden = cameraNumber() !== null;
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
