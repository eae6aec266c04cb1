"""The inspect task: it learns good parts alone, and shows where a bad one differs."""

import re
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pelm.arrays import Array
from pelm.backbone.description import MAPS_STEP, Description
from pelm.backbone.embedder import Model, run
from pelm.batches import Progress
from pelm.errors import InputError
from pelm.head.cells import Cells, Payload
from pelm.head.recipe import FOURIER, CellGrid, HeadOptions, Layer, Recipe
from pelm.quality.tune import Scores
from pelm.results import Prediction, Summary, Suspect
from pelm.store import Reading, State, Store
from pelm.store.rows import Entry, SampleRow
from pelm.tasks.grid import grid_options, kept_payload, logged, on_grid, payload_of, sigmoid, unit
from pelm.tasks.inspect.fit import FEWEST_BURSTS, fit, hold_out
from pelm.tasks.inspect.inspector import Inspector
from pelm.tasks.inspect.scorecard import InspectionTally
from pelm.tasks.kept import Kept, from_kept
from pelm.tasks.task import Encoded, Task, Workspace
from pelm.threads import blas_threads

SIDE = 384
HIDDEN = 768
FREQUENCY = 1.7
"""h holds the cosine and the sine of this times xW, for x of unit length. Higher tells finer differences apart."""
OWN_WEIGHT = 3.6
"""Each map is summed over 3 × 3 cells, and the middle cell is added this many times more."""
_MOST_TUNED = 300
# A good picture is listed for review if it would fail by this many deviations, had it not been taught.
_SUSPECT_MARGIN = -2.0
_NAME_OF_DEFECTS = re.compile(r"bad|ng|nok|defect(s|ive)?|anomal(y|ies|ous)|broken|damaged|faulty|rejects?", re.I)


class Inspect(Task[Inspector]):
    METHOD = 1

    @classmethod
    def recipe(cls, options: HeadOptions, dim: int, backbone: Description | None) -> Recipe:
        recipe = grid_options(options, "inspect", HIDDEN).recipe(dim)
        layer = Layer(recipe.hidden + recipe.hidden % 2, FOURIER, "sign", FREQUENCY, 0)
        return replace(recipe, layers=(layer,), direct_link=False, gain=1.0, grid=CellGrid(SIDE))

    @classmethod
    def scorecard(cls, summary: Summary) -> InspectionTally:
        return InspectionTally(frozenset(summary.classes), frozenset(summary.background))

    def embed(self, model: Model, description: Description, pixels: Array) -> Array:
        recipe, shape = self.settings.recipe, (len(pixels) // MAPS_STEP, pixels.shape[1] // MAPS_STEP)
        maps = zip(run(model, description, pixels), description.parts, strict=True)
        length = recipe.input_scale / len(description.parts) ** 0.5
        parts = [unit(_smoothed(on_grid(values, part.stride, shape)), length) for values, part in maps]
        fine, ones = logged(recipe, np.concatenate(parts, axis=2)), np.ones(shape, np.uint8)
        return np.frombuffer(Payload(Cells(fine, fine[::2, ::2, :0]), ones, ones).to_bytes(), np.uint8)

    def check_label(self, label: str) -> None:
        if _NAME_OF_DEFECTS.fullmatch(label):
            raise InputError(
                f"This store takes every label for a good product, so parts like those in {label!r} would pass; "
                "teach good parts only, and `pelm remove` any bad ones, or give them to `pelm evaluate`."
            )

    def entries(self, samples: Sequence[Encoded], warn: Callable[[str], None]) -> Iterator[Entry]:
        for sample in samples:
            self.check_label(label := sample.label or "")
            payload = payload_of(self.settings.recipe, sample)
            yield Entry(label, sample.id, payload.to_bytes(), sample.name, sample.picture)

    def reembedded(self, old: Reading, sample: SampleRow, picture: Encoded) -> Iterator[tuple[SampleRow, bytes]]:
        yield sample, replace(payload_of(self.settings.recipe, picture), note=kept_payload(old, sample).note).to_bytes()

    def warnings(self, store: Store, workspace: Workspace) -> list[str]:
        with store.read() as reading:
            bursts = {entry.number: set[bytes]() for entry in reading.state.live if entry.kind == "thing"}
            for sample in reading.kept_samples():
                if sample.counted_in in bursts and len(bursts[sample.counted_in]) < FEWEST_BURSTS:
                    bursts[sample.counted_in].add(kept_payload(reading, sample).note)
        return [
            f"No {reading.classes[number].label!r} will pass yet: it has {len(found)} of the {FEWEST_BURSTS} separate "
            "pictures that a limit needs, and a camera's take or a video counts as one. Teach more good parts."
            for number, found in bursts.items()
            if len(found) < FEWEST_BURSTS
        ]

    def solve(self, store: Store, workspace: Workspace) -> tuple[State, dict[str, Array]]:
        return from_kept(store, workspace, lambda kept: (kept.state, fit(kept)))

    def predictor(self, state: State, solution: Mapping[str, Array]) -> Inspector:
        settings, classes = state.settings, [state.classes[number] for number in solution["numbers"].tolist()]
        arrays = solution["whitening"], solution["means"], solution["norms"]
        return Inspector(settings.recipe, classes, settings.strictness, *arrays)

    def answer(
        self, predictor: Inspector, things: Sequence[Sequence[Encoded]], top: int, heat: bool
    ) -> list[Prediction]:
        with blas_threads(1):
            return [predictor.answer(one.name, payload_of(predictor.recipe, one).cells, heat) for (one,) in things]

    def review_all(self, store: Store, workspace: Workspace) -> list[Suspect]:
        def odd_pictures(kept: Kept) -> list[Suspect]:
            margins = _margins(kept, None)
            odd = [sample for sample in margins if margins[sample] < _SUSPECT_MARGIN]
            return [kept.suspect(sample) for sample in sorted(odd, key=margins.__getitem__)]

        return from_kept(store, workspace, odd_pictures)

    def held_out_scores(self, store: Store, workspace: Workspace, progress: Progress | None) -> Scores:
        margins = from_kept(store, workspace, lambda kept: _margins(kept, _MOST_TUNED))
        if not margins:
            raise InputError(f"A limit needs {FEWEST_BURSTS} separate pictures of a good part; teach more first.")
        scores = array("d", sigmoid(np.array(list(margins.values()))).tolist())
        return Scores(known=scores, right=scores)


def _margins(kept: Kept, most: int | None) -> dict[SampleRow, float]:
    return {sample: value for product in hold_out(kept, most).values() for sample, value in product.margins.items()}


def _smoothed(values: Array) -> Array:
    """Mix each cell of a (rows, columns, n) map with its eight neighbours. The edge is repeated."""
    edged = np.pad(values, ((1, 1), (1, 1), (0, 0)), mode="edge")
    across = edged[:-2] + edged[1:-1] + edged[2:]
    return np.asarray(across[:, :-2] + across[:, 1:-1] + across[:, 2:] + OWN_WEIGHT * values)
