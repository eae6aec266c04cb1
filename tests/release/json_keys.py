"""The keys that whichever pelm is imported prints with `--json`, with the types of their values."""

import json
import random
import shlex

import numpy as np
from typer.testing import CliRunner

from pelm_host.cli import build_app
from pelm_host.demo.drawing import draw_shape
from tests.helpers import clusters

# They run in this order, in one folder. `serve`, `ports` and `deploy` need more than a folder, and `demo` has no JSON.
COMMANDS = (
    "export backbone random-cnn --size 16 -o backbone.onnx",
    "init shelf --backbone backbone.onnx --hidden 8",
    "enroll shelf disc photos/disc",
    "learn shelf photos",
    "predict shelf photos/disc/0.jpg --top 2",
    "evaluate shelf photos",
    "embed shelf photos -o embeddings.npz",
    "snapshot shelf photos/disc/0.jpg -o seen.png",
    "export model shelf -o model.onnx",
    "solve shelf",
    "info shelf",
    "config shelf strictness=0.3",
    "backup shelf saved.pelm",
    "enroll shelf square photos/disc/0.jpg photos/star",
    "undo shelf",
    "rename shelf disc round",
    "forget shelf star",
    "merge shelf saved.pelm",
    "restore copy saved.pelm",
    "check shelf",
    "doctor shelf",
    "budget --boards",
    "budget --board pi-4",
    "budget --store shelf --board pi-4",
    "size vectors.npz --backbone none --widths 4,8",
    "size vectors.npz --backbone none --widths 4,8 --method slope --depth 1 --activation relu",
    "study continual vectors.npz --scenario nc --hidden 8 --methods p-elm,naive",
    "study thesis vectors.npz --only width,sequential --widths 8 --hidden 8 --batch-sizes 20",
)
# Their keys are labels or a model's own names.
_KEYED_BY_THE_USER = ("classes", "background", "per_class", "removed", "lost", "taps")


def make_inputs(folder):
    rng = random.Random(0)
    for shape in ("disc", "star", "square"):
        (folder / "photos" / shape).mkdir(parents=True)
        for i in range(4):
            draw_shape(shape, rng).save(folder / "photos" / shape / f"{i}.jpg")
    x, y = clusters(60)
    np.savez(folder / "vectors.npz", x=x, y=y)


def key_paths(value, path=""):
    """Such as `.top[].score: number`. A null says only that its key is there."""
    if isinstance(value, dict):
        yield f"{path}: object"
        for key, inner in value.items():
            yield from key_paths(inner, f"{path}.{'*' if path.endswith(_KEYED_BY_THE_USER) else key}")
    elif isinstance(value, list):
        yield f"{path}: list"
        for inner in value:
            yield from key_paths(inner, f"{path}[]")
    elif value is not None:
        yield f"{path}: {'boolean' if isinstance(value, bool) else 'text' if isinstance(value, str) else 'number'}"
    yield path


def printed_keys():
    """Run `COMMANDS` in the current folder, which `make_inputs` has filled."""
    keys, app = {}, build_app()
    for command in COMMANDS:
        done = CliRunner().invoke(app, [*shlex.split(command), "--json"], catch_exceptions=False)
        assert done.stdout, done.output
        keys[command] = {path for line in done.stdout.splitlines() for path in key_paths(json.loads(line))}
    return keys
