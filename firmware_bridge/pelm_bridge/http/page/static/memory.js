// What the browser remembers between visits. A browser may refuse to, and the page then does without.

/**
 * @template Value
 * @param {"localStorage" | "sessionStorage"} where
 * @param {string} key
 * @param {Value} otherwise
 * @returns {Value}
 */
export function recall(where, key, otherwise) {
  try {
    return JSON.parse(window[where].getItem(`pelm ${key}`) ?? "null") ?? otherwise;
  } catch {
    return otherwise;
  }
}

/**
 * @param {"localStorage" | "sessionStorage"} where
 * @param {string} key
 * @param {unknown} value
 */
export function remember(where, key, value) {
  try {
    window[where].setItem(`pelm ${key}`, JSON.stringify(value));
  } catch {
    // Storage is blocked or full.
  }
}
