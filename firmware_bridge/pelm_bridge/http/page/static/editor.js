// A still picture in a dialog, to teach a whole scene: its things are marked, or its regions are given their labels.

/** @import { Box, Mark, Prediction } from "./types.js" */
import { Failure, asFailure, operate, upload } from "./api.js";
import { Boxes, boxAround } from "./boxes.js";
import { attempt, change } from "./changes.js";
import { askLabel, confirm } from "./dialogs.js";
import { button, chooseFiles, find, make, setText, showPicture, whileBusy } from "./dom.js";
import { answerPicture } from "./questions.js";
import { labelsOfKind, regionsInView } from "./regions.js";
import { addDraft, colourOf, roster, updateRoster } from "./roster.js";
import { freeze } from "./stage.js";
import { mode } from "./state.js";
import { frameName, report } from "./takes.js";
import { plural } from "./words.js";

/** @typedef {{ label: string, box: Box, isProposed: boolean }} Draft A mark that is being edited. */

/** The class that a new mark gets. */
let brush = "";

export function startEditor() {
  const freezeButton = find("freeze");
  const labelFrame = async () => {
    const frame = await freeze();
    if (!frame) throw new Failure("InputError", "There is no frame in view; choose a camera, or use files.");
    await labelPictures([frame]);
  };
  freezeButton.addEventListener("click", () =>
    whileBusy(freezeButton, () => attempt("Nothing was taught.", labelFrame)),
  );
  find("label-files").addEventListener("click", async () => {
    await labelPictures(await chooseFiles({ multiple: "", accept: "image/*" }));
  });
}

/**
 * Opens each picture in turn, starting from the store's own answer, until the person cancels.
 * @param {Blob[]} pictures
 * @returns {Promise<boolean>} Whether all were taught.
 */
export async function labelPictures(pictures) {
  for (const picture of pictures) {
    const name = picture instanceof File ? picture.name : frameName("frame at");
    const answers = await answerPicture(picture).catch((error) => asFailure(error) && []);
    /** @type {() => Promise<import("./types.js").Enrolment>} */
    let teach;
    if (mode() === "find") {
      const marks = await editMarks(picture, [], answers[0]?.things ?? []);
      if (!marks) return false;
      teach = () => upload("mark_picture", { name, marks }, picture);
    } else {
      const labels = await labelRegions(picture, answers);
      if (!labels) return false;
      teach = () => upload("teach_regions", { name, labels }, picture);
    }
    /** @type {() => Promise<boolean | undefined>} */
    const save = () => change(`${name} was not taught.`, async () => report(await teach()), save);
    if (!(await save())) return false;
  }
  return true;
}

/**
 * Opens a picture that was taught before, so that its marks can be corrected.
 * @param {string} id
 * @param {Mark[]} proposals
 * @returns Whether they were saved.
 */
export function correctMarks(id, proposals = []) {
  return change("The marks were not changed.", async () => {
    const [picture, kept] = await Promise.all([operate("picture", { id }), operate("marks", { id })]);
    if (!picture) throw new Failure("InputError", "This picture is not kept, so it cannot be shown.");
    const marks = await editMarks(picture, kept, proposals);
    return marks && report(await operate("set_marks", { id, marks }));
  });
}

/**
 * @param {Blob} picture
 * @param {Mark[]} marks
 * @param {Mark[]} proposals
 * @returns {Promise<Mark[] | null>} Null if it was cancelled.
 */
async function editMarks(picture, marks, proposals) {
  const { figure, boxes } = stillOf(picture);
  /** @type {Draft[]} */
  const drafts = [...marks, ...proposals].map((mark, index) => {
    return { label: mark.label, box: boxAround(mark), isProposed: index >= marks.length };
  });
  /** @type {Draft | undefined} */
  let selected;
  const chips = make("div", { class: "row", role: "group", "aria-label": "Class of the next or the selected mark" });
  const tally = make("span", { class: "muted small", role: "status" });
  const removeButton = button({ class: "danger" }, () => remove(selected), "Remove mark");
  const addButton = button({}, () => add([0.4, 0.4, 0.2, 0.2]), "Add mark");

  /** @param {Box} box */
  async function add(box) {
    if (!thingLabels().includes(brush) && !(await nameClass())) return;
    drafts.push({ label: brush, box, isProposed: false });
    select(undefined);
    boxes.focus(drafts.length - 1);
  }

  /** @param {Draft | undefined} draft */
  function remove(draft) {
    if (draft) drafts.splice(drafts.indexOf(draft), 1);
    select(undefined);
    addButton.focus({ preventScroll: true });
  }

  /** @param {string} label */
  function choose(label) {
    brush = label;
    if (selected) Object.assign(selected, { label, isProposed: false });
    select(undefined);
  }

  async function nameClass() {
    const label = await askLabel({ title: "What is this thing?", action: "Use this name" });
    if (!label) return false;
    addDraft({ label, kind: "thing" });
    updateRoster();
    choose(label);
    return true;
  }

  /** @param {Draft | undefined} draft */
  function select(draft) {
    selected = draft;
    const shapes = drafts.map((each) => {
      const tone = each === selected ? "selected" : each.isProposed ? "proposed" : "";
      return { box: each.box, text: each.label, colour: colourOf(each.label), tone };
    });
    boxes.show(shapes, {
      drawn: add,
      moved: (index, box) => {
        Object.assign(drafts[index], { box, isProposed: false });
        select(selected);
      },
      picked: (index) => select(drafts[index] === selected ? undefined : drafts[index]),
      removed: (index) => remove(drafts[index]),
    });
    const classes = thingLabels().map((label) => {
      const isOn = String(label === (selected?.label ?? brush));
      const attributes = { class: "chip", "data-colour": colourOf(label), "aria-pressed": isOn };
      return button(attributes, () => choose(label), make("bdi", {}, label));
    });
    chips.replaceChildren(...classes, button({ class: "chip" }, nameClass, "New class…"));
    removeButton.disabled = !selected;
    setText(tally, plural(drafts.length, "mark"));
  }

  if (!thingLabels().includes(brush)) brush = thingLabels()[0] ?? "";
  select(undefined);
  const text = proposals.length
    ? "The dashed marks are proposals. Move or remove any that are wrong, and drag over what is missing."
    : "Drag over each thing. Whatever you leave unmarked is learned as background.";
  const question = { title: "Mark every thing", text, action: "Teach", isLarge: true };
  if (!(await confirm(question, chips, figure, make("div", { class: "row" }, addButton, removeButton, tally))))
    return null;
  return drafts.map(({ label, box: [x, y, w, h] }) => ({ label, x: x + w / 2, y: y + h / 2, w, h }));
}

/**
 * @param {Blob} picture
 * @param {Prediction[]} answers
 * @returns {Promise<Record<string, string> | null>} The label of each region that has one. Null if it was cancelled.
 */
async function labelRegions(picture, answers) {
  const { figure, boxes } = stillOf(picture);
  const regions = regionsInView().map((region) => {
    const value = answers.find((answer) => answer.region === region.name)?.label ?? "";
    const input = make("input", { value, placeholder: "Not taught", autocapitalize: "none", dir: "auto" });
    input.addEventListener("input", draw);
    return { ...region, input };
  });

  /** @param {number} index Gives that region the next of its kind's labels, including those just typed. */
  function cycle(index) {
    const { kind, input } = regions[index];
    const typed = regions.filter((region) => region.kind === kind).map((region) => region.input.value.trim());
    const labels = [...new Set([...labelsOfKind(kind), ...typed, ""])].sort();
    if (labels.length === 1) input.focus();
    input.value = labels[(labels.indexOf(input.value.trim()) + 1) % labels.length];
    draw();
  }

  function draw() {
    const shapes = regions.map(({ name, kind, box, input: { value } }) => {
      return {
        box,
        text: value ? `${name}: ${value}` : name,
        colour: colourOf(`${kind}/${value}`),
        tone: value ? "" : "proposed",
      };
    });
    boxes.show(shapes, { picked: cycle });
  }

  draw();
  const fields = regions.map(({ name, input }) => make("label", { class: "field" }, make("bdi", {}, name), input));
  const text = "Type what each region shows now, such as open or shut. Clicking a region gives it the next label.";
  const question = { title: "Label the regions", text, action: "Teach", isLarge: true };
  if (!(await confirm(question, figure, make("div", { class: "fields" }, ...fields)))) return null;
  return Object.fromEntries(regions.map(({ name, input }) => [name, input.value.trim()]).filter(([, label]) => label));
}

/** @param {Blob} picture */
function stillOf(picture) {
  const layer = make("div");
  const image = showPicture(make("img", { alt: "The frozen picture", draggable: "false" }), picture);
  const figure = make("div", { class: "still" }, image, layer);
  image.addEventListener("load", () =>
    figure.style.setProperty("--aspect", String(image.naturalWidth / image.naturalHeight)),
  );
  return { figure, boxes: new Boxes(layer) };
}

function thingLabels() {
  return roster().flatMap(({ label, kind }) => (kind === "thing" ? label : []));
}
