// Every request to the server: the device's API for plain operations, and the page's own routes for the rest.

/** @import { Operations, Prediction, Routes } from "./types.js" */

/** Something that went wrong, with a message for people. `kind` is the name of pelm's error, or "Stopped". */
export class Failure extends Error {
  /**
   * @param {string} kind
   * @param {string} message
   */
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }
}

/**
 * For a `catch`. Anything but a Failure is a bug in the page, and is thrown on to the console.
 * @param {unknown} error
 */
export function asFailure(error) {
  if (error instanceof Failure) return error;
  throw error;
}

/**
 * Whether the store could not be reached, so that what was asked may or may not have been done.
 * @param {Failure} failure
 */
export function isLost({ kind }) {
  return kind === "LineError" || kind === "Stopped";
}

/**
 * Does one of the operations of pelm/operations.py.
 * @template {keyof Operations} Name
 * @param {Name} name
 * @param {object} fields
 * @returns {Promise<Operations[Name]>}
 */
export function operate(name, fields = {}) {
  return send(`api/v1/${name}`, JSON.stringify(fields));
}

/**
 * Answers a picture, or else the camera that the query names.
 * @param {string[][]} query
 * @param {Blob} [picture]
 * @returns {Promise<Prediction[]>}
 */
export async function predict(query, picture) {
  return send(`api/v1/predict?${new URLSearchParams(query)}`, picture ? await bytesOf(picture) : "");
}

/**
 * Calls one of the handlers of routes.py.
 * @template {keyof Routes} Name
 * @param {Name} name
 * @param {object} fields
 * @returns {Promise<Routes[Name]>}
 */
export function call(name, fields = {}) {
  // With `keepalive`, a take is still ended by a tab that is closing.
  return send(`page/${name}`, JSON.stringify(fields), name === "cancel" || name === "finish");
}

/**
 * Like `call`, for a handler that takes a file.
 * @template {keyof Routes} Name
 * @param {Name} name
 * @param {object} fields
 * @param {Blob} file
 * @returns {Promise<Routes[Name]>}
 */
export async function upload(name, fields, file) {
  return send(`page/${name}?${new URLSearchParams({ fields: JSON.stringify(fields) })}`, await bytesOf(file));
}

/** @param {Blob} file */
function bytesOf(file) {
  return file.arrayBuffer().catch(() => {
    const what = file instanceof File ? file.name : "the picture";
    throw new Failure("InputError", `Cannot read ${what}; check that it is still there, and try again.`);
  });
}

/**
 * @param {string} address
 * @param {string | ArrayBuffer} body JSON, or a file.
 * @returns {Promise<any>} The reply's JSON, or else its bytes.
 */
async function send(address, body, keepalive = false) {
  const stopped = () => {
    throw new Failure(
      "Stopped",
      "Check that it is running, and that this network reaches it. What was taught is safe.",
    );
  };
  const headers = { "Content-Type": typeof body === "string" ? "application/json" : "application/octet-stream" };
  const response = await fetch(address, { method: "POST", headers, body, keepalive }).catch(stopped);
  if (response.status === 204) return null;
  const isJson = response.headers.get("content-type") === "application/json";
  const reply = await (isJson ? response.json() : response.blob()).catch(stopped);
  if (response.ok) return reply;
  throw new Failure(reply.error ?? "Refused", reply.message ?? `The request was refused (${response.status}).`);
}
