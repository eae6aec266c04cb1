// The Review tab: enrolments and samples that look wrong under their labels.

/** @import { Suspect } from "./types.js" */
import { operate } from "./api.js";
import { SAMPLE_ACTIONS } from "./corrections.js";
import { find, setText } from "./dom.js";
import { Gallery } from "./gallery.js";
import { thumbnail } from "./pictures.js";
import { may, mode, onRevision, singly, state, storedClasses } from "./state.js";
import { loadWhileOpen } from "./tabs.js";
import { plural, quoted, sampleCount, total } from "./words.js";

/** Answers and advice go first. */
const COUNT_AFTER_MS = 1500;
const SMALL_STORE_SAMPLES = 1000;
const gallery = new Gallery(find("suspects"), SAMPLE_ACTIONS, thumbnail);
const badge = find("suspect-count");
let isStale = true;

export function startReview() {
  onRevision(({ classes }) => {
    isStale = true;
    // For a small store on a host it is cheap enough to do unasked, which keeps the tab's count true.
    const isCheap = state.is_host && state.link === "folder" && total(classes) <= SMALL_STORE_SAMPLES;
    if (isCheap && !["find", "inspect"].includes(mode())) setTimeout(load, COUNT_AFTER_MS);
    else badge.hidden = true;
  });
  loadWhileOpen("review", load);
}

const load = singly(async () => {
  if (!isStale) return;
  isStale = false;
  await gallery.load(async () => {
    const suspects = storedClasses().length ? await operate("review") : [];
    badge.hidden = !suspects.length;
    setText(badge, String(suspects.length));
    const groups = Map.groupBy(suspects, ({ enrolment, whole }) => (whole ? enrolment : ""));
    const picture = Boolean(state.summary?.keeps_pictures) && may("share");
    const items = [...groups].flatMap(([id, own]) => {
      const title = id ? `A whole enrolment of ${sampleCount(own.length)}. ${remarkOn(own[0])}` : "Single pictures";
      const group = id || groups.size > 1 ? { id, title } : undefined;
      return own.map((one) => ({
        ...one,
        picture,
        group,
        suggestion: one.looks_like,
        remark: id ? "" : remarkOn(one),
      }));
    });
    const allClear = storedClasses().length
      ? "Nothing looks wrong. To see all of a class’s pictures, open it under Teach."
      : "Nothing has been taught yet.";
    return { items, note: items.length ? "" : allClear };
  });
});

/** @param {Suspect} suspect */
function remarkOn({ label, looks_like: rival, marks }) {
  if (marks.length) return `${plural(marks.length, "thing")} may be unmarked, such as ${quoted(marks[0].label)}`;
  return `In ${quoted(label)}, but ${rival === null ? "unlike the rest" : `like ${quoted(rival)}`}`;
}
