// Whether a class has been shown enough, and what to show next.

/** @import { Standing } from "./types.js" */
/** @import { Entry } from "./roster.js" */
import { percent, quoted } from "./words.js";

// Rules of thumb, not measured limits. Four real photos of one kind of thing had a variety of 0.22 or more.
const ENOUGH_PICTURES = 10;
const GOOD_SEPARATION = 0.9;
const POOR_SEPARATION = 0.7;
const ENOUGH_VARIETY = 0.15;

const PURPOSES = {
  thing: "Put it in the frame, hold the button, and turn it slowly.",
  background: "Clear the frame and hold the button, so that “nothing there” differs from “unknown”.",
  not_this: "Show things that it mistakes for yours. They will be answered as unknown.",
};

/**
 * @param {Entry} entry
 * @param {Standing} [standing] Absent until the classes have been compared.
 * @returns {{ tone: "" | "good" | "fair" | "bad", verdict: string, next: string }}
 */
export function advise(entry, standing) {
  const separation = standing?.separation ?? null;
  const next = whatNext(entry, standing);
  if (separation === null) return { tone: "", verdict: "", next };
  const tone = separation >= GOOD_SEPARATION ? "good" : separation >= POOR_SEPARATION ? "fair" : "bad";
  return { tone, verdict: `${percent(separation)} distinct`, next };
}

/**
 * The most pressing thing first.
 * @param {Entry} entry
 * @param {Standing} [standing]
 */
function whatNext({ kind, count }, standing) {
  if (!count) return PURPOSES[kind];
  const { separation = null, confused_with: rival = null, variety = null } = standing ?? {};
  if (rival !== null && separation !== null) {
    return separation < GOOD_SEPARATION
      ? `Confused with ${quoted(rival)}. Show the sides that tell them apart, closer up.`
      : `A few of its pictures look like ${quoted(rival)}. Check them for mistakes.`;
  }
  if (kind === "background") return "Teach it again when the light or the place changes.";
  if (count < ENOUGH_PICTURES) return `Show it from more sides: ${ENOUGH_PICTURES} pictures or more.`;
  if (variety !== null && variety < ENOUGH_VARIETY) return "Its pictures are much alike. Vary the angle and the light.";
  if (!standing) return "";
  return separation === null
    ? "Teach another class to see how well it stands apart."
    : "Enough for now. Try it in other light.";
}
