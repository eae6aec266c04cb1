// Labelled boxes over a picture, which may be drawn, moved and sized by pointer or keys.

/** @import { Box, Mark } from "./types.js" */
import { arrange, make, setText } from "./dom.js";

/**
 * @typedef {object} Shape
 * @property {Box} box
 * @property {string} text
 * @property {string} [colour] A value for `data-colour`.
 * @property {string} [tone] A value for `data-tone`.
 *
 * @typedef {object} Edits What the person may do. Each is called once they have done it.
 * @property {(box: Box) => void} [drawn]
 * @property {(index: number, box: Box) => void} [moved]
 * @property {(index: number) => void} [picked] By a click, Enter or Space.
 * @property {(index: number) => void} [removed] By the Delete key.
 */

/** A pointer that travels less than this has clicked. It is also the least side of a box. */
const LEAST_DRAG_PX = 6;
const KEY_STEP = 0.03;
/** @type {Record<string, number[] | undefined>} Steps to the right, down, in width and in height. */
const KEYS = {
  ArrowLeft: [-1, 0, 0, 0],
  ArrowRight: [1, 0, 0, 0],
  ArrowUp: [0, -1, 0, 0],
  ArrowDown: [0, 1, 0, 0],
  "+": [0, 0, 1, 1],
  "=": [0, 0, 1, 1],
  "-": [0, 0, -1, -1],
};

export class Boxes {
  /** Whether the picture is shown as in a mirror. Boxes are always given in the picture's own coordinates. */
  mirrored = false;
  /** The width over height that boxes must keep, in fractions of the picture. With 0 they may have any shape. */
  aspect = 0;
  #layer;
  /** @type {Edits} */
  #edits = {};
  /** @type {HTMLElement[]} */
  #elements = [];
  /** @type {Box[]} As they are on the screen. */
  #boxes = [];
  #isDragged = false;

  /** @param {HTMLElement} layer An empty element that covers the picture. */
  constructor(layer) {
    this.#layer = layer;
    layer.classList.add("boxes");
    layer.addEventListener("pointerdown", (event) => this.#drag(event));
    layer.addEventListener("keydown", (event) => this.#pressKey(event));
  }

  /**
   * Replaces the boxes, unless one is being dragged.
   * @param {Shape[]} shapes
   * @param {Edits} edits
   */
  show(shapes, edits = {}) {
    if (this.#isDragged) return;
    this.#edits = edits;
    this.#layer.classList.toggle("drawable", Boolean(edits.drawn));
    this.#layer.classList.toggle("movable", Boolean(edits.moved));
    this.#boxes = shapes.map(({ box }) => this.#flip(box));
    this.#elements = shapes.map(({ text, colour = "", tone = "" }, index) => {
      const element = this.#elements[index] ?? newBox();
      setText(element.children[0], text);
      Object.assign(element.dataset, { colour, tone });
      if (edits.moved || edits.picked) Object.assign(element, { tabIndex: 0, role: "application", ariaLabel: text });
      else for (const name of ["tabindex", "role", "aria-label"]) element.removeAttribute(name);
      place(element, this.#boxes[index]);
      return element;
    });
    arrange(this.#layer, this.#elements);
  }

  /** @param {number} index */
  focus(index) {
    this.#elements[index]?.focus({ preventScroll: true });
  }

  /** @param {PointerEvent} press */
  #drag(press) {
    const { drawn, moved, picked } = this.#edits;
    const index = this.#indexAt(press);
    if (press.button !== 0 || this.#isDragged || (index < 0 && !drawn)) return;
    const area = this.#layer.getBoundingClientRect();
    const [fromX, fromY] = [(press.clientX - area.x) / area.width, (press.clientY - area.y) / area.height];
    const isSized = press.target instanceof Element && press.target.matches(".handle");
    const element = this.#elements[index] ?? newBox();
    /** @type {Box | null} */
    let box = null;
    this.#isDragged = true;
    this.#layer.setPointerCapture(press.pointerId);
    this.#layer.onpointermove = ({ clientX, clientY }) => {
      const isClick = !box && Math.hypot(clientX - press.clientX, clientY - press.clientY) < LEAST_DRAG_PX;
      if (isClick || (index >= 0 && !moved)) return;
      const [right, down] = [(clientX - press.clientX) / area.width, (clientY - press.clientY) / area.height];
      if (index < 0) {
        const [toX, toY] = [clamp(fromX + right, 0, 1), clamp(fromY + down, 0, 1)];
        const corner = [Math.min(fromX, toX), Math.min(fromY, toY)];
        box = this.#adjust([corner[0], corner[1], 0, 0], [0, 0, Math.abs(toX - fromX), Math.abs(toY - fromY)]);
        this.#layer.append(element);
      } else {
        box = this.#adjust(this.#boxes[index], isSized ? [0, 0, right, down] : [right, down, 0, 0]);
      }
      place(element, box);
    };
    this.#layer.onlostpointercapture = () => {
      this.#layer.onpointermove = this.#layer.onlostpointercapture = null;
      this.#isDragged = false;
      if (index < 0) element.remove();
      if (box && index < 0) drawn?.(this.#flip(box));
      else if (box) moved?.(index, this.#flip(box));
      else if (index >= 0) picked?.(index);
    };
  }

  /** @param {KeyboardEvent} event */
  #pressKey(event) {
    const { moved, picked, removed } = this.#edits;
    const index = this.#indexAt(event);
    if (index < 0 || event.ctrlKey || event.metaKey || event.altKey) return;
    const signs = KEYS[event.key];
    if (signs && moved) {
      const sized = event.shiftKey && event.key.startsWith("Arrow") ? [0, 0, signs[0], signs[1]] : signs;
      const steps = sized.map((sign) => sign * KEY_STEP);
      moved(index, this.#flip(this.#adjust(this.#boxes[index], steps)));
    } else if (["Enter", " "].includes(event.key)) picked?.(index);
    else if (["Delete", "Backspace"].includes(event.key)) removed?.(index);
    else return;
    event.preventDefault();
  }

  /**
   * Moves and sizes a box, keeping it inside the picture.
   * @param {Box} box
   * @param {number[]} steps To the right, down, in width and in height.
   * @returns {Box}
   */
  #adjust([x, y, oldWidth, oldHeight], [right, down, wider, taller]) {
    let width = clamp(oldWidth + wider, LEAST_DRAG_PX / this.#layer.clientWidth, 1);
    let height = clamp(oldHeight + taller, LEAST_DRAG_PX / this.#layer.clientHeight, 1);
    if (this.aspect) {
      height = Math.min((height + width / this.aspect) / 2, 1, 1 / this.aspect);
      width = height * this.aspect;
    }
    return [clamp(x + right, 0, 1 - width), clamp(y + down, 0, 1 - height), width, height];
  }

  /** @param {Event} event */
  #indexAt({ target }) {
    return this.#elements.findIndex((element) => target instanceof Node && element.contains(target));
  }

  /**
   * @param {Box} box
   * @returns {Box}
   */
  #flip([x, y, width, height]) {
    return [this.mirrored ? Math.max(0, 1 - x - width) : x, y, width, height];
  }
}

/**
 * Marks, things and spots are given by their centres, and boxes by their top left corners.
 * @param {Omit<Mark, "label">} centred
 * @returns {Box}
 */
export function boxAround({ x, y, w, h }) {
  return [x - w / 2, y - h / 2, w, h];
}

/**
 * Rounds down, so that a box at the picture's edge is not refused for lying outside it.
 * @param {Box} box
 */
export function rounded(box) {
  return box.map((share) => Math.floor(10_000 * share) / 10_000);
}

function newBox() {
  return make("div", { class: "box" }, make("bdi"), make("span", { class: "handle" }));
}

/**
 * @param {HTMLElement} element
 * @param {Box} box
 */
function place(element, box) {
  const [left, top, width, height] = box.map((share) => `${100 * share}%`);
  Object.assign(element.style, { left, top, width, height });
  element.classList.toggle("at-top", box[1] < 0.08);
}

/**
 * @param {number} value
 * @param {number} least
 * @param {number} most
 */
function clamp(value, least, most) {
  return Math.min(Math.max(value, least), most);
}
