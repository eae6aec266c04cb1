// Making and finding elements. Strings only ever become text nodes, so no label can be markup.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {...(Node | string)} children
 */
export function make(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number>} attributes
 * @param {...(Node | string)} children
 */
export function draw(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @template {Element} Made
 * @param {Made} element
 * @param {Record<string, string | number>} attributes
 * @param {(Node | string)[]} children
 */
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** @param {string} name One of the symbols in index.html. */
export function icon(name) {
  return draw("svg", { class: "icon", "aria-hidden": "true" }, draw("use", { href: `#i-${name}` }));
}

/**
 * @param {Record<string, string>} attributes
 * @param {() => unknown} action
 * @param {...(Node | string)} children
 */
export function button(attributes, action, ...children) {
  const element = make("button", { type: "button", ...attributes }, ...children);
  element.addEventListener("click", action);
  return element;
}

/**
 * Finds an element of index.html.
 * @template {HTMLElement} [Found=HTMLElement]
 * @param {string} id
 * @param {new () => Found} [type]
 * @returns {Found}
 */
export function find(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof (type ?? HTMLElement))) throw new Error(`index.html has no such element as #${id}.`);
  return /** @type {Found} */ (element);
}

/**
 * Sets the text only if it differs, so that a screen reader does not say it again and a selection survives.
 * @param {Element} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Sets the children, moving only what is out of place, so that focus and a held button survive.
 * @param {Element} parent
 * @param {Element[]} children
 */
export function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  children.forEach((child, place) => {
    if (parent.children[place] !== child) parent.insertBefore(child, parent.children[place] ?? null);
  });
}

/**
 * Gives the keyboard's focus to `fallback` if what had it has just been removed or disabled.
 * @param {HTMLElement | null | undefined} fallback
 */
export function keepFocus(fallback) {
  const focused = document.activeElement;
  if (focused === document.body || focused?.matches(":disabled") || !focused?.checkVisibility()) fallback?.focus();
}

/**
 * Runs a button's work, and ignores further clicks until it is done.
 * @param {HTMLElement} pressed
 * @param {() => Promise<unknown>} work
 */
export async function whileBusy(pressed, work) {
  if (pressed.ariaBusy) return;
  pressed.ariaBusy = "true";
  await work().finally(() => (pressed.ariaBusy = null));
}

/**
 * @param {HTMLImageElement} image
 * @param {Blob} picture
 */
export function showPicture(image, picture) {
  const address = URL.createObjectURL(picture);
  image.onload = image.onerror = () => URL.revokeObjectURL(address);
  image.src = address;
  return image;
}

/**
 * Opens the system's file chooser. It gives no files if it is dismissed.
 * @param {Record<string, string>} attributes Those of an `<input type="file">`.
 * @returns {Promise<File[]>}
 */
export function chooseFiles(attributes) {
  const input = make("input", { type: "file", hidden: "", ...attributes });
  document.body.append(input);
  return new Promise((resolve) => {
    input.onchange = input.oncancel = () => {
      input.remove();
      resolve([...(input.files ?? [])]);
    };
    input.click();
  });
}

/**
 * Waits, but ends early if `signal` is aborted.
 * @param {number} ms
 * @param {AbortSignal} [signal]
 * @returns {Promise<void>}
 */
export function sleep(ms, signal) {
  return new Promise((resolve) => {
    const wake = () => {
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    signal?.addEventListener("abort", wake);
    setTimeout(wake, signal?.aborted ? 0 : ms);
  });
}
