"""Every command, under the user's job that it serves. `pelm --help` prints this without importing any of them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Entry:
    name: str
    module: str
    """Of `pelm_host.commands`. Its `register(app)` adds the command."""
    summary: str


JOBS: dict[str, tuple[Entry, ...]] = {
    "Start": (
        Entry("demo", "demo", "Show a new class being learned without forgetting."),
        Entry("init", "init", "Make a new, empty store."),
        Entry("info", "manage", "Show what a store knows, and how it is set up."),
        Entry("config", "manage", "Show or change a store's settings."),
    ),
    "Teach": (
        Entry("teach", "teach", "Teach and try things on a page in the browser."),
        Entry("enroll", "enroll", "Teach a new class, or more examples of one."),
        Entry("learn", "learn", "Teach many classes at once."),
        Entry("solve", "manage", "Solve now, so that the next prediction need not."),
    ),
    "Recognise": (
        Entry("predict", "predict", "Recognise pictures, a line each."),
        Entry("watch", "watch", "Report each change of scene before a camera."),
        Entry("evaluate", "evaluate", "Score the answers against the labels."),
        Entry("tune", "tune", "Choose how readily the answer is unknown."),
    ),
    "Correct a mistake": (
        Entry("history", "looking", "List the enrolments, newest first."),
        Entry("review", "looking", "List the samples that look wrong."),
        Entry("undo", "correcting", "Reverse the last enrolment."),
        Entry("remove", "correcting", "Remove any enrolments or samples."),
        Entry("relabel", "correcting", "Move enrolments or samples to another class."),
        Entry("rename", "correcting", "Give a class another label, or join two."),
        Entry("forget", "correcting", "Remove a class."),
    ),
    "Keep and share what was learned": (
        Entry("backup", "safekeeping", "Copy a store to one checksummed file."),
        Entry("restore", "safekeeping", "Make a store from a backup, or replace one with it."),
        Entry("check", "safekeeping", "Verify every checksum, and mend or report any damage."),
        Entry("merge", "fleet", "Bring in what other stores have learned."),
        Entry("sync", "fleet", "Make stores agree, corrections included."),
        Entry("rebuild", "rebuild", "Make a store again, with another head or backbone."),
        Entry("save-pictures", "looking", "Save the kept pictures as class folders."),
    ),
    "Run a device": (
        Entry("budget", "budget", "Work out whether a store fits a board."),
        Entry("size", "size", "Find the smallest head that is accurate enough."),
        Entry("deploy", "deploy", "Put pelm and a store on a Raspberry Pi or a Jetson."),
        Entry("doctor", "deploy", "Check this device, and say how to mend what is wrong."),
        Entry("serve", "serial", "Answer a host or a microcontroller on a serial port."),
        Entry("ports", "serial", "List serial ports, and what stands in their way."),
        Entry("snapshot", "serial", "Save a camera's picture as the backbone sees it."),
    ),
    "Models and research": (
        Entry("export", "export", "Write a backbone or a learned model as ONNX or TFLite."),
        Entry("embed", "evaluate", "Save the embeddings of labelled pictures."),
        Entry("study", "study", "Run the papers' experiments on any data."),
    ),
}
COMMANDS = {entry.name: entry for entries in JOBS.values() for entry in entries}
