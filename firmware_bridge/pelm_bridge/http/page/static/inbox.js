// The Inbox tab: frames that a watch was unsure of, to teach or dismiss.

/** @import { Item } from "./gallery.js" */
import { operate } from "./api.js";
import { attempt, change } from "./changes.js";
import { askLabel } from "./dialogs.js";
import { find, setText } from "./dom.js";
import { labelPictures } from "./editor.js";
import { Gallery, commonSuggestion } from "./gallery.js";
import { tell } from "./notices.js";
import { thumbnail } from "./pictures.js";
import { roster, subjectFor } from "./roster.js";
import { mode, onState, state } from "./state.js";
import { loadWhileOpen } from "./tabs.js";
import { report } from "./takes.js";
import { plural, quoted } from "./words.js";

const ACTIONS = [
  { name: "Teach as…", run: teach, applies: () => mode() !== "find" },
  { name: "Mark", run: mark, applies: () => mode() === "find" },
  { name: "Dismiss", run: dismiss },
];
const gallery = new Gallery(find("inbox-frames"), ACTIONS, (item) => thumbnail(item, "inbox_picture"));

export function startInbox() {
  onState(() => {
    find("inbox-count").hidden = !state.summary?.inbox;
    setText(find("inbox-count"), String(state.summary?.inbox));
  });
  loadWhileOpen("inbox", () => gallery.load(fetchFrames));
}

async function fetchFrames() {
  const items = (await operate("inbox")).map(({ id, time, best, region }) => {
    const remark = `${region ? `${region}: ` : ""}perhaps ${quoted(best)}`;
    const name = new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
    return { id, name, remark, suggestion: best, picture: true };
  });
  return { items, note: items.length ? "" : "The inbox is empty." };
}

/** @param {Item[]} items */
async function teach(items) {
  // A region's frame is taught by its bare label.
  const labels = roster().map(({ label }) => (mode() === "regions" ? label.slice(label.indexOf("/") + 1) : label));
  const hints = { value: commonSuggestion(items), known: [...new Set(labels)] };
  const typed = await askLabel({ title: `Teach ${plural(items.length, "frame")}`, action: "Teach" }, hints);
  if (!typed) return;
  const fields = { label: subjectFor(typed).label, ids: items.map(({ id }) => id) };
  await change("Nothing was taught.", async () => report(await operate("teach_inbox", fields)));
}

/** @param {Item[]} items */
function mark(items) {
  return attempt("The frame was not taught.", async () => {
    for (const { id } of items) {
      const picture = await operate("inbox_picture", { id });
      if (!(await labelPictures([picture]))) return;
      await operate("dismiss", { ids: [id] });
    }
  });
}

/** @param {Item[]} items */
function dismiss(items) {
  return attempt("Nothing was dismissed.", async () => {
    await operate("dismiss", { ids: items.map(({ id }) => id) });
    tell(`Dismissed ${plural(items.length, "frame")}.`);
  });
}
