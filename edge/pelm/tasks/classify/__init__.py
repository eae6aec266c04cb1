"""The classify task: a picture is one row, and its answer is one label."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from pelm.arrays import Array
from pelm.backbone.description import Description
from pelm.backbone.embedder import Model, embed
from pelm.batches import Progress
from pelm.head.classifier import Classifier, solution_type
from pelm.head.hidden import to_rows
from pelm.head.recipe import HeadOptions, Recipe
from pelm.head.solution import Solution
from pelm.head.solver import MAX_UPDATE_ROWS
from pelm.limits import PICTURES_AT_ONCE, VECTORS_AT_ONCE
from pelm.quality import directions, held_out, review
from pelm.quality.evaluate import Tally
from pelm.quality.tune import Scores
from pelm.results import Feedback, Prediction, Standing, Summary, Suspect
from pelm.store import Change, Reading, State, Store
from pelm.store.rows import Entry
from pelm.tasks.classify import factor
from pelm.tasks.task import Encoded, Task, Workspace
from pelm.threads import blas_threads

# Classes cannot be told apart if their answers are less than this share of the way from chance to all right.
_LEAST_SKILL = 0.6
_FEWEST_TO_JUDGE = 20
# BLAS's threads gain nothing on a few rows, and when idle they spin on the cores that a backbone needs.
_ROWS_FOR_ONE_THREAD = 64


class Classify(Task[Classifier]):
    METHOD = Solution.METHOD

    @classmethod
    def recipe(cls, options: HeadOptions, dim: int, backbone: Description | None) -> Recipe:
        return options.recipe(dim)

    @classmethod
    def scorecard(cls, summary: Summary) -> Tally:
        return Tally(frozenset(summary.classes))

    @property
    def batch_size(self) -> int:
        return PICTURES_AT_ONCE if self.settings.intake.pictures else VECTORS_AT_ONCE

    def embed(self, model: Model, description: Description, pixels: Array) -> Array:
        return embed(model, description, pixels)

    def entries(self, samples: Sequence[Encoded], warn: Callable[[str], None]) -> Iterator[Entry]:
        recipe = self.settings.recipe
        rows = to_rows(recipe, np.array([sample.vector for sample in samples]))
        if directions.is_clipped(recipe, rows):
            warn("Some vectors are so sparse that int8 clips them badly; a store with --dtype float32 would not.")
        for sample, row in zip(samples, rows, strict=True):
            yield Entry(sample.label or "", sample.id, row.tobytes(), sample.name, sample.picture)

    def solve(self, store: Store, workspace: Workspace) -> tuple[State, dict[str, Array]]:
        return factor.update(store, workspace) or factor.solve_afresh(store, workspace)

    def method(self, state: State) -> int:
        kinds = list(factor.classes_by_kind(state).values())
        return self.METHOD + (zlib.crc32(repr(kinds).encode()) << 8 if kinds else 0)

    def predictor(self, state: State, solution: Mapping[str, Array]) -> Classifier:
        by_kind = {}
        for index, kind in enumerate(factor.classes_by_kind(state)):
            own = {name.partition("/")[2]: array for name, array in solution.items() if name.startswith(f"{index}/")}
            by_kind[kind] = _classifier(state, own, f"{kind}/")
        regions = {region.name: by_kind[region.kind] for region in state.regions.values() if region.kind in by_kind}
        return replace(_classifier(state, solution), regions=regions)

    def answer(
        self, predictor: Classifier, things: Sequence[Sequence[Encoded]], top: int, heat: bool
    ) -> list[Prediction]:
        def way_to_answer(thing: Sequence[Encoded]) -> tuple[int, Classifier | None]:
            return len(thing), predictor if thing[0].region is None else predictor.regions.get(thing[0].region)

        answers: list[Prediction] = []
        with blas_threads(1 if len(things) <= _ROWS_FOR_ONE_THREAD else None, load_scipy=False):
            for (views, classifier), alike in groupby(things, way_to_answer):
                samples = [sample for thing in alike for sample in thing]
                names, vectors = [sample.name for sample in samples], np.array([sample.vector for sample in samples])
                if classifier is None:
                    answers += [Prediction(name, None, "", 0.0, (), "unknown") for name in names[::views]]
                else:
                    answers += classifier.predict(vectors, names, top=top, views=views)
        return [
            answer if thing[0].region is None else replace(answer, region=thing[0].region)
            for answer, thing in zip(answers, things, strict=True)
        ]

    def admit(self, store: Change, first: Sequence[Encoded]) -> None:
        for label in sorted({sample.label or "" for sample in first}) if self.settings.intake.directions else ():
            if store.class_labelled(label) is None:
                directions.check_new_class(store, label, np.array([one.vector for one in first if one.label == label]))

    def warnings(self, store: Store, workspace: Workspace) -> list[str]:
        things = sum(entry.kind == "thing" for entry in store.state().live)
        if self.settings.intake.pictures or things < 2:
            return []
        with store.read() as reading:
            kept = held_out.KeptRows.read(reading, MAX_UPDATE_ROWS)
        if len(kept.rows) < _FEWEST_TO_JUDGE * things:
            return []
        with workspace.lock:
            right = np.mean(list(held_out.recalls(kept).values()) or [1])
        if right - 1 / things >= _LEAST_SKILL * (1 - 1 / things):
            return []
        return [
            f"These classes can hardly be told apart: about {right:.0%} of new rows would be answered rightly. If the "
            "rows are a raw signal, such as an accelerometer's, teach features of windows of it instead, such as each "
            "second's mean and deviation."
        ]

    def feedback(self, store: Reading, entries: Sequence[Entry]) -> Feedback | None:
        return review.feedback(store, entries)

    def review(self, store: Reading, enrolment: int | None = None) -> list[Suspect]:
        return review.Review.of_kept(store, enrolment).suspects()

    def standings(self, store: Reading) -> list[Standing]:
        return review.Review.of_kept(store).standings()

    def held_out_scores(self, store: Store, workspace: Workspace, progress: Progress | None) -> Scores:
        workspace.factor = None
        with store.read() as reading:
            kept = held_out.KeptRows.read(reading)
        with workspace.room(kept.recipe.width):
            return held_out.score(kept, progress)


def _classifier(state: State, solution: Mapping[str, Array], prefix: str = "") -> Classifier:
    recipe = state.settings.recipe
    classes = [state.classes[number] for number in solution["numbers"].tolist()]
    labels, kinds = [entry.label.removeprefix(prefix) for entry in classes], [entry.kind for entry in classes]
    return Classifier(recipe, labels, kinds, solution_type(recipe).load(solution), state.settings.strictness)
