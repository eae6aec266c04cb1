// The Review tab: samples that look wrong under their labels.

import { call } from "./api.js";
import { find, setText } from "./dom.js";
import { Gallery } from "./gallery.js";
import { onRevision, singly, state, storedClasses } from "./state.js";
import { loadWhileOpen } from "./tabs.js";
import { quoted, total } from "./words.js";

/** Answers and advice go first. */
const COUNT_AFTER_MS = 1500;
const SMALL_STORE_SAMPLES = 1000;
const gallery = new Gallery(find("suspects"));
const badge = find("suspect-count");
let loadedRevision = "";

export function startReview() {
  loadWhileOpen("review", load);
  onRevision(({ classes }) => {
    // On a small folder it is cheap enough to do unasked, which keeps the tab's count true.
    if (state.is_port || total(classes) > SMALL_STORE_SAMPLES) badge.hidden = true;
    else setTimeout(load, COUNT_AFTER_MS);
  });
}

const load = singly(async () => {
  const revision = state.summary?.revision ?? "";
  if (revision === loadedRevision) return;
  await gallery.load(async () => {
    const suspects = storedClasses().length ? await call("review") : [];
    loadedRevision = revision;
    badge.hidden = !suspects.length;
    setText(badge, String(suspects.length));
    const items = suspects.map(({ id, name, label, looks_like: suggestion }) => {
      const remark = `In ${quoted(label)}, but ${suggestion === null ? "unlike the rest" : `like ${quoted(suggestion)}`}`;
      return { id, name, label, suggestion, remark, picture: Boolean(state.summary?.keeps_pictures) };
    });
    const allClear = storedClasses().length
      ? "Nothing looks wrong. To see all of a class’s pictures, open it under Teach."
      : "Nothing has been taught yet.";
    return { items, note: items.length ? "" : allClear };
  });
});
