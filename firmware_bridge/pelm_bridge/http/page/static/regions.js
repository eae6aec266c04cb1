// Named regions: drawn on the live view, listed in their tab, and each shown with its own answer.

/** @import { Box, Prediction, Region } from "./types.js" */
import { operate } from "./api.js";
import { Boxes, rounded } from "./boxes.js";
import { attempt } from "./changes.js";
import { confirm } from "./dialogs.js";
import { arrange, button, find, icon, keepFocus, make, setText } from "./dom.js";
import { colourOf } from "./roster.js";
import { cameraNumber } from "./stage.js";
import { may, onRevision, state, storedClasses } from "./state.js";
import { isOpen, onTab } from "./tabs.js";
import { answerWords, quoted } from "./words.js";

const layer = new Boxes(find("regions"));
/** @type {Map<string, Prediction>} By region. */
let answers = new Map();
/** @type {Map<string, Box>} Where regions were moved to, until the store has that. */
const unsaved = new Map();
/** @type {Map<string, HTMLElement>} */
let rows = new Map();

export function startRegions() {
  onRevision(draw);
  onTab(draw);
  find("source").addEventListener("change", draw);
  find("add-region").addEventListener("click", () => add([0.35, 0.35, 0.3, 0.3]));
}

/** Those of the chosen camera. The browser's camera and a tried picture stand in for camera 0. */
export function regionsInView() {
  const regions = (state.summary?.regions ?? []).filter(({ camera }) => camera === (cameraNumber() ?? 0));
  return regions.map((region) => ({ ...region, box: unsaved.get(region.name) ?? region.box }));
}

/**
 * The labels that regions of this kind have been taught.
 * @param {string} kind
 */
export function labelsOfKind(kind) {
  const prefix = `${kind}/`;
  return storedClasses().flatMap(({ label }) => (label.startsWith(prefix) ? label.slice(prefix.length) : []));
}

/** @param {Prediction[]} latest */
export function showRegionAnswers(latest) {
  answers = new Map(latest.map((answer) => [answer.region ?? "", answer]));
  draw();
}

function draw() {
  const regions = regionsInView();
  const shapes = regions.map(({ name, kind, box }) => {
    const answer = answers.get(name);
    const text = answer ? `${name}: ${answerWords(answer)}` : name;
    return { box, text, colour: colourOf(`${kind}/${answer?.label}`), tone: answer?.label ? "" : "proposed" };
  });
  /** @type {import("./boxes.js").Edits} */
  const edits = {
    drawn: add,
    moved: (index, box) => save({ ...regions[index], box }),
    removed: (index) => remove(regions[index].name),
  };
  layer.show(shapes, isOpen("regions") && may("change") ? edits : {});
  const old = rows;
  rows = new Map();
  for (const region of regions) {
    const key = JSON.stringify([region.name, region.kind]);
    const row = old.get(key) ?? newRow(region);
    const answer = answers.get(region.name);
    setText(row.children[1], answer ? answerWords(answer) : "");
    rows.set(key, row);
  }
  arrange(find("region-list"), [...rows.values()]);
}

/** @param {Region} region */
function newRow({ name, kind }) {
  const removeButton = button(
    { class: "plain changes", "aria-label": `Remove ${name}` },
    () => remove(name),
    icon("close"),
  );
  const kindNote = make("span", { class: "muted small" }, kind === name ? "" : kind);
  return make("li", {}, make("p", {}, make("strong", { dir: "auto" }, name), " ", kindNote), make("bdi"), removeButton);
}

/** @param {Box} box */
async function add(box) {
  const regions = state.summary?.regions ?? [];
  const name = make("input", { required: "", placeholder: "door", autocapitalize: "none", dir: "auto" });
  const kind = make("input", { list: "kinds", placeholder: "Its own", autocapitalize: "none", dir: "auto" });
  const kinds = [...new Set(regions.map((region) => region.kind))].map((value) => make("option", { value }));
  name.addEventListener("input", () => {
    const isTaken = regions.some((region) => region.name === name.value.trim());
    name.setCustomValidity(isTaken ? "Another region has this name." : "");
  });
  const text = "Regions of one kind share what they learn, as the spaces of a car park should.";
  const isAgreed = await confirm(
    { title: "Name the region", text, action: "Add" },
    make("label", { class: "field" }, "Name", name),
    make("label", { class: "field" }, "Kind", kind),
    make("datalist", { id: "kinds" }, ...kinds),
  );
  if (isAgreed) await save({ name: name.value, kind: kind.value || null, camera: cameraNumber() ?? 0, box });
}

/** @param {{ name: string, kind: string | null, camera: number, box: Box }} region */
async function save(region) {
  const { name, box } = region;
  unsaved.set(name, box);
  draw();
  await attempt(`${quoted(name)} was not saved.`, () => operate("set_region", { ...region, box: rounded(box) }));
  if (unsaved.get(name) === box) unsaved.delete(name);
  draw();
}

/** @param {string} name */
async function remove(name) {
  const text = "What its kind has learned stays.";
  if (!(await confirm({ title: `Remove the region ${quoted(name)}?`, text, action: "Remove", isDanger: true }))) return;
  await attempt(`${quoted(name)} was not removed.`, () => operate("remove_region", { name }));
  keepFocus(find("add-region"));
}
