// What the server sends. The results are those of pelm/results.py, field for field.

export type Kind = "thing" | "background" | "not_this";
export type Verdict = "kept" | "blurred" | "repeat";
export type Counts = Record<string, number>;
export type Permission = "private" | "change" | "share" | "camera";
/** The left, top, width and height, as fractions of a frame. */
export type Box = [number, number, number, number];

export interface Subject {
  label: string;
  kind: Kind;
}

/** `x` and `y` are its centre. */
export interface Mark {
  label: string;
  x: number;
  y: number;
  w: number;
  h: number;
}

export interface Region {
  name: string;
  kind: string;
  camera: number;
  box: Box;
}

export interface Summary {
  task: "classify" | "inspect" | "find";
  regions: Region[];
  squares: Record<string, Box | undefined>;
  inbox: number;
  classes: Counts;
  background: Counts;
  not_this: Counts;
  revision: string;
  fingerprint: string;
  input_size: [number, number] | null;
  fit: string;
  strictness: number;
  keeps_pictures: boolean;
  cameras: number[];
}

export interface Activity {
  what: string;
  done: number;
  total: number | null;
  /** Set if it can be cancelled. */
  id: string | null;
  is_cancelled: boolean;
  elapsed_s: number;
}

export interface State {
  /** `stopped` is the page's own: the server does not answer. */
  phase: "opening" | "absent" | "making" | "ready" | "lost" | "stopped";
  summary: Summary | null;
  failure: string | null;
  name: string;
  link: "folder" | "serial" | "network";
  allowed: Permission[];
  /** Whether `pelm teach` serves the page, and not a device. */
  is_host: boolean;
  max_upload_bytes: number;
  activities: Activity[];
}

export interface HeatMap {
  columns: number;
  rows: number;
  /** One byte for each cell, row by row, in base64. */
  values: string;
}

export interface Prediction {
  label: string | null;
  best: string;
  score: number;
  top: { label: string; score: number }[];
  state: "known" | "unknown" | "empty" | "defective";
  region?: string;
  things?: Mark[];
  counts?: Counts;
  spots?: Omit<Mark, "label">[];
  heat?: HeatMap;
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
  moved?: Counts;
  action: string;
  samples: SampleRecord[];
  token: string;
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
  enrolment: string;
  whole: boolean;
  marks: Mark[];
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
  known_accepted: number | null;
  unknown_rejected: number | null;
  accepted_and_right: number | null;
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
  command: string;
}

export interface InboxFrame {
  id: string;
  time: string;
  best: string;
  region: string | null;
}

/** The operations of pelm/operations.py that the page uses, with their results. */
export interface Operations {
  history: { samples: SampleRecord[] }[];
  standings: Standing[];
  review: Suspect[];
  preview: Blob;
  picture: Blob | null;
  remove: Removal;
  relabel: { moved: Counts; warnings: string[] };
  rename: string[];
  forget: Removal;
  undo: Removal;
  tune: Tuning;
  config: unknown;
  set_square: unknown;
  set_region: unknown;
  remove_region: unknown;
  inbox: InboxFrame[];
  inbox_picture: Blob;
  teach_inbox: Enrolment;
  dismiss: unknown;
  marks: Mark[];
  set_marks: Enrolment;
}

/** The handlers of routes.py, and of the host's exports.py, with their results. */
export interface Routes {
  state: State;
  check_label: string;
  begin_hold: string;
  begin_drop: string;
  add: Verdict;
  finish: Enrolment | null;
  cancel: null;
  enroll_drop: Enrolment;
  read_drop: { classes: Counts; warnings: string[] };
  learn_drop: Enrolment;
  tune_on_drop: Tuning;
  mark_picture: Enrolment;
  teach_regions: Enrolment;
  backup: Blob;
  make: null;
  model: Blob;
  boards: BoardFit[];
}
