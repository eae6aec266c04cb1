// Where frames come from: a webcam of the browser's, or a camera of the target's.

/** @import { Screen } from "./frames.js" */
import { Failure, asFailure, isLost, operate } from "./api.js";
import { make, sleep } from "./dom.js";
import { squareBox } from "./square.js";
import { mode, state } from "./state.js";

/**
 * @typedef {object} Feed
 * @property {Screen} element Holds the latest frame.
 * @property {boolean} facesUser Whether it may be shown as in a mirror. Frames are never taught that way.
 *
 * @typedef {object} Watcher
 * @property {(feed: Feed) => void} live There are frames, or their size has changed.
 * @property {(title: string, failure: Failure) => void} failed
 */

const PREVIEW_INTERVAL_MS = { direct: 80, serial: 300 };
export const PREVIEWS = {
  serial: { side: 320, quality: 70 },
  usual: { side: 640, quality: 85 },
  /** For a small part of the frame, or small things in it. */
  large: { side: 1280, quality: 85 },
  /** An inspection takes a coarse JPEG's blocks for defects. */
  faithful: { side: 640, quality: 95 },
};
const RETRY_MS = 2000;

/** By the name of the browser's error: a title, and what to do. */
const WEBCAM_FAULTS = new Map([
  [
    "NotAllowedError",
    [
      "The camera was refused",
      "Allow it from the icon beside the address, and in your system’s privacy settings. You can teach from files meanwhile.",
    ],
  ],
  ["NotFoundError", ["No camera was found", "Plug one in, or teach from files."]],
  ["NotReadableError", ["The camera is busy", "Close the other program that is using it."]],
  ["Ended", ["The camera went away", "Check its cable, or choose another."]],
  [
    "Insecure",
    [
      "The browser gives this address no camera",
      "It does so only on localhost or over HTTPS. Use the address that pelm printed, or take photos with a class’s upload button.",
    ],
  ],
]);

/**
 * @param {string} deviceId Empty for the browser's choice.
 * @param {Watcher} watcher
 * @param {AbortSignal} closed
 */
export async function watchWebcam(deviceId, watcher, closed) {
  /** @param {string} name */
  const fail = (name) => {
    const [title, advice] = WEBCAM_FAULTS.get(name) ?? [
      "The camera did not start",
      `The browser says ${name}; try another camera, or teach from files.`,
    ];
    if (!closed.aborted) watcher.failed(title, new Failure(name, advice));
  };
  if (!navigator.mediaDevices) return fail("Insecure");
  try {
    const which = deviceId ? { deviceId: { exact: deviceId } } : { facingMode: "environment" };
    const stream = await navigator.mediaDevices.getUserMedia({ video: { width: 1280, height: 720, ...which } });
    const [track] = stream.getVideoTracks();
    if (closed.aborted) return track.stop();
    closed.addEventListener("abort", () => track.stop());
    track.addEventListener("ended", () => fail("Ended"));
    const element = make("video", { playsinline: "", "aria-label": "The camera’s view" });
    const feed = { element, facesUser: track.getSettings().facingMode !== "environment" };
    element.muted = true;
    element.srcObject = stream;
    await element.play();
    if (closed.aborted) return;
    element.addEventListener("resize", () => closed.aborted || watcher.live(feed));
    watcher.live(feed);
  } catch (error) {
    fail(error instanceof Error ? error.name : String(error));
  }
}

/**
 * @param {number} camera
 * @param {Watcher} watcher
 * @param {AbortSignal} closed
 */
export async function watchTargetCamera(camera, watcher, closed) {
  const element = make("canvas", { role: "img", "aria-label": "The camera’s view" });
  while (!closed.aborted) {
    try {
      if (state.phase === "ready" && !document.hidden) {
        const frame = await createImageBitmap(await fetchPreview(camera));
        if (closed.aborted) return;
        element.width = frame.width;
        element.height = frame.height;
        element.getContext("2d")?.drawImage(frame, 0, 0);
        frame.close();
        watcher.live({ element, facesUser: false });
      }
      await sleep(state.link === "serial" ? PREVIEW_INTERVAL_MS.serial : PREVIEW_INTERVAL_MS.direct, closed);
    } catch (error) {
      const failure = asFailure(error);
      if (closed.aborted) return;
      if (failure.kind === "NotSharedError") watcher.failed("No preview, but it can still learn and answer", failure);
      // A lost connection has a banner of its own.
      else if (!isLost(failure)) watcher.failed("The camera gives no picture", failure);
      await sleep(RETRY_MS, closed);
    }
  }
}

/**
 * Fetches a JPEG of the whole of a camera's frame.
 * @param {number} camera
 */
export function fetchPreview(camera, preview = livePreview()) {
  return operate("preview", { camera, ...preview });
}

/** Except over a serial line, the frames that are shown are also those that are taught and answered. */
function livePreview() {
  if (state.link === "serial") return PREVIEWS.serial;
  if (mode() === "inspect") return PREVIEWS.faithful;
  return mode() !== "classify" || Math.min(...squareBox().slice(2)) < 0.6 ? PREVIEWS.large : PREVIEWS.usual;
}

/** The browser names its cameras only once one of them has been allowed. */
export async function listWebcams() {
  const devices = (await navigator.mediaDevices?.enumerateDevices()) ?? [];
  return devices.filter(({ kind, deviceId }) => kind === "videoinput" && deviceId);
}
