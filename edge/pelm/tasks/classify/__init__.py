"""The classify task: a picture is one row, and its answer is one label."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from pelm.arrays import Array
from pelm.backbone.description import Description
from pelm.backbone.embedder import Model, embed
from pelm.batches import Progress
from pelm.head.classifier import Classifier, solution_type
from pelm.head.hidden import to_rows
from pelm.head.solution import Solution
from pelm.quality import held_out, review
from pelm.quality.tune import Scores
from pelm.results import Feedback, Standing, Suspect
from pelm.store import Reading, State, Store
from pelm.store.rows import Entry
from pelm.tasks.classify import factor
from pelm.tasks.task import Encoded, Task, Workspace

# A row that clipping has left shorter than this share of its length has lost too much.
_WHOLE_LENGTH = 0.9


class Classify(Task):
    METHOD = Solution.METHOD

    def embed(self, model: Model, description: Description, pixels: Array) -> Array:
        return embed(model, description, pixels)

    def entries(self, samples: Sequence[Encoded], warn: Callable[[str], None]) -> Iterator[Entry]:
        recipe = self.settings.recipe
        rows = to_rows(recipe, np.array([sample.vector for sample in samples]))
        shortest = np.square(rows, dtype=np.float32).sum(axis=1).min()
        if recipe.exact and shortest < (_WHOLE_LENGTH * recipe.input_scale) ** 2:
            warn("Some vectors are so sparse that int8 clips them badly; a store with --dtype float32 would not.")
        for sample, row in zip(samples, rows, strict=True):
            yield Entry(sample.label or "", sample.id, row.tobytes(), sample.name, sample.picture)

    def solve(self, store: Store, workspace: Workspace) -> tuple[State, dict[str, Array]]:
        return factor.update(store, workspace) or factor.solve_afresh(store, workspace)

    def predictor(self, state: State, solution: Mapping[str, Array]) -> Classifier:
        recipe = state.settings.recipe
        classes = [state.classes[number] for number in solution["numbers"].tolist()]
        labels, kinds = [entry.label for entry in classes], [entry.kind for entry in classes]
        return Classifier(recipe, labels, kinds, solution_type(recipe).load(solution), state.settings.strictness)

    def feedback(self, store: Reading, entries: Sequence[Entry]) -> Feedback | None:
        return review.feedback(store, entries)

    def review(self, store: Reading, enrolment: int | None = None) -> list[Suspect]:
        return review.Review(store, enrolment).suspects()

    def standings(self, store: Reading) -> list[Standing]:
        return review.Review(store).standings()

    def held_out_scores(self, store: Store, workspace: Workspace, progress: Progress | None) -> Scores:
        workspace.factor = None
        with store.read() as reading:
            kept = held_out.KeptRows.read(reading)
        with workspace.room(kept.recipe.width):
            return held_out.score(kept, progress)
