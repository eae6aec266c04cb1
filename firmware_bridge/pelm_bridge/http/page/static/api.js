// Every request to the server. Addresses are relative, so each carries the secret that the page's own does.

/** @import { Results } from "./types.js" */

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
 * @template {keyof Results} Route
 * @param {Route} route
 * @param {object} fields
 * @returns {Promise<Results[Route]>}
 */
export async function call(route, fields = {}) {
  // With `keepalive`, a take is still ended by a tab that is closing.
  const keepalive = route === "cancel" || route === "finish";
  return (await send(route, { method: "POST", body: JSON.stringify(fields), keepalive })).result;
}

/**
 * @template {keyof Results} Route
 * @param {Route} route
 * @param {Record<string, string>} query
 * @param {Blob} file
 * @returns {Promise<Results[Route]>}
 */
export async function upload(route, query, file) {
  const body = await file.arrayBuffer().catch(() => {
    throw new Failure("InputError", `Cannot read ${query.name}; check that it is still there, and try again.`);
  });
  return (await send(`${route}?${new URLSearchParams(query)}`, { method: "POST", body })).result;
}

/**
 * An empty file means that there is none.
 * @param {"preview" | "picture" | "backup" | "model"} route
 * @param {object} fields
 * @returns {Promise<Blob>}
 */
export function fetchFile(route, fields = {}) {
  return send(route, { method: "POST", body: JSON.stringify(fields) });
}

/**
 * @param {string} address
 * @param {RequestInit} options
 * @returns {Promise<any>} The reply's JSON, or else its bytes.
 */
async function send(address, options) {
  const stopped = () => {
    throw new Failure(
      "Stopped",
      "Run `pelm teach` again, and open the address that it prints. What was taught is safe.",
    );
  };
  const response = await fetch(`api/${address}`, options).catch(stopped);
  if (!response.ok) throw new Failure(response.status === 403 ? "Stopped" : "Refused", await response.text());
  if (response.headers.get("content-type") !== "application/json") return response.blob().catch(stopped);
  const reply = await response.json().catch(stopped);
  if (reply.failure) throw new Failure(reply.failure.kind, reply.failure.message);
  return reply;
}
