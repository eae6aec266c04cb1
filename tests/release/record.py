"""`python -m tests.release.record` asks the first release for the files in recorded/. They never change."""

import json
import os
import sys
import tempfile
from pathlib import Path

RECORDED = Path(__file__).with_name("recorded")


def recorded(name):
    return json.loads((RECORDED / f"{name}.json").read_text(encoding="utf-8"))


def _write(name, entries):
    lines = (f"{json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}" for key, value in entries.items())
    (RECORDED / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def record(work):
    """This runs in the release's Python."""
    from tests.release import answers, json_keys, surface

    _write("names", surface.public_names())
    _write("flags", surface.command_lines())
    _write(
        "answers",
        {
            f"{folder.name}: {form}": answers.answers(folder, form, work / f"{folder.name} {form}")
            for folder in answers.STORES
            for form in answers.FORMS
        },
    )
    os.chdir(work)
    json_keys.make_inputs(work)
    keys = {}
    for command, paths in json_keys.printed_keys().items():
        typed = {path.partition(":")[0] for path in paths if ":" in path}
        keys[command] = sorted(paths - typed)
    _write("json_keys", keys)


if __name__ == "__main__":
    if sys.argv[1:]:
        record(Path(sys.argv[1]))
    else:
        from tests.release.runner import the_release

        with tempfile.TemporaryDirectory() as folder:
            the_release().run(sys.executable, "-m", __spec__.name, folder)
