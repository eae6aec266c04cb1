// Whether a class has been shown enough, and what to show next.

/** @import { Standing } from "./types.js" */
/** @import { Entry } from "./roster.js" */
import { percent, quoted } from "./words.js";

// Rules of thumb, not measured limits.
const ENOUGH_PICTURES = 10;
const GOOD_SEPARATION = 0.9;
const POOR_SEPARATION = 0.7;
const ENOUGH_VARIETY = 0.3;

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
export function advise({ kind, count }, standing) {
  if (!count) return { tone: "", verdict: "", next: PURPOSES[kind] };
  const { separation = null, confused_with: rival = null, variety = null } = standing ?? {};
  const verdict = separation === null ? "" : `${percent(separation)} distinct`;
  if (separation !== null && separation < GOOD_SEPARATION) {
    const next =
      rival === null
        ? "Look through its pictures for mistakes."
        : `Confused with ${quoted(rival)}. Show the sides that tell them apart, closer up.`;
    return { tone: separation < POOR_SEPARATION ? "bad" : "fair", verdict, next };
  }
  if (kind === "background")
    return { tone: "good", verdict, next: "Teach it again when the light or the place changes." };
  if (count < ENOUGH_PICTURES)
    return {
      tone: "fair",
      verdict: verdict || "Few pictures",
      next: `Show it from more sides: ${ENOUGH_PICTURES} pictures or more.`,
    };
  if (variety !== null && variety < ENOUGH_VARIETY)
    return { tone: "fair", verdict, next: "Its pictures are much alike. Change the angle, distance and light." };
  if (separation === null)
    return { tone: "", verdict, next: standing ? "Teach another class to see how well it stands apart." : "" };
  return {
    tone: "good",
    verdict,
    next:
      rival === null
        ? "Enough for now. Try it in other light."
        : `Enough for now. Its nearest rival is ${quoted(rival)}.`,
  };
}
