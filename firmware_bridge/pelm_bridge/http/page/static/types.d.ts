// What the server sends. The results are those of pelm/results.py, field for field.

export type Kind = "thing" | "background" | "not_this";
export type Verdict = "kept" | "blurred" | "repeat";
export type Counts = Record<string, number>;
/** X, Y, W and H, as fractions of a frame. */
export type Crop = [number, number, number, number];

export interface Lesson {
  label: string;
  kind: Kind;
}

export interface Summary {
  classes: Counts;
  background: Counts;
  not_this: Counts;
  revision: string;
  fingerprint: string;
  input_size: [number, number] | null;
  fit: "crop" | "pad";
  strictness: number;
  keeps_pictures: boolean;
  cameras: number[];
}

export interface Activity {
  what: string;
  done: number;
  total: number | null;
  take: string | null;
  elapsed_s: number;
}

export interface State {
  /** `stopped` is the page's own: the server does not answer. */
  phase: "opening" | "absent" | "making" | "ready" | "lost" | "stopped";
  summary: Summary | null;
  failure: { kind: string; message: string } | null;
  name: string;
  is_port: boolean;
  max_upload_bytes: number;
  activities: Activity[];
}

export interface Prediction {
  best: string;
  score: number;
  top: [string, number][];
  state: "known" | "unknown" | "empty";
}

export interface Enrolment {
  added: number;
  skipped: number;
  failed: string[];
  warnings: string[];
  classes: Counts;
}

export interface Removal {
  removed: Counts;
  residue: number;
}

export interface SampleRecord {
  id: string;
  name: string;
  label: string;
  picture: boolean;
}

export interface Suspect {
  id: string;
  name: string;
  label: string;
  looks_like: string | null;
}

export interface Standing {
  label: string;
  count: number;
  separation: number | null;
  confused_with: string | null;
  variety: number | null;
}

export interface TradeOff {
  strictness: number;
  known_accepted: number;
  unknown_rejected: number;
  accepted_and_right: number;
}

export interface Tuning {
  strictness: number;
  curve: TradeOff[];
  known: number;
  strangers: number;
  warnings: string[];
}

export interface BoardFit {
  name: string;
  title: string;
  fits: boolean;
  message: string;
  ram_needed_bytes: number;
  ram_bytes: number;
  commands: string[];
}

/** Each route of routes.py that gives JSON, with its result. */
export interface Results {
  state: State;
  make: null;
  answer: Prediction;
  answer_camera: Prediction;
  check_label: string;
  begin: string;
  add: Verdict;
  finish: Enrolment;
  cancel: null;
  learn_archive: Enrolment;
  standings: Standing[];
  samples: { samples: SampleRecord[] }[];
  review: Suspect[];
  remove: Removal;
  relabel: { moved: Counts; warnings: string[] };
  rename: string[];
  forget: Removal;
  undo: Removal;
  tune: Tuning;
  config: object;
  boards: BoardFit[];
}
