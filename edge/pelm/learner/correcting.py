"""A learner's methods for corrections and settings."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

from pelm.answering import judging
from pelm.inputs.labels import clean_label
from pelm.inputs.sources import Data
from pelm.learner.opened import Opened
from pelm.results import Relabelling, Removal, Tuning
from pelm.store import Change, corrections, requests
from pelm.store.requests import Request, Result
from pelm.target import Progress


class Corrects(Opened):
    def undo(self, *, dry_run: bool = False, request_id: bytes | None = None) -> Removal:
        """Reverse the last `enroll`, or the whole of the last `learn`, that was made here."""
        if dry_run:
            with self._store.read() as store:
                return corrections.undo(store)
        return Removal(**self._change(Request.of(request_id, "undo"), lambda c: asdict(corrections.undo(c))))

    def remove(self, *ids: str, dry_run: bool = False, request_id: bytes | None = None) -> Removal:
        """Take out enrolments or single samples, by their ids or any start of those that no other has."""
        if dry_run:
            with self._store.read() as store:
                return corrections.remove(store, ids)
        request = Request.of(request_id, "remove", ids)
        return Removal(**self._change(request, lambda change: asdict(corrections.remove(change, ids))))

    def relabel(self, label: str, *ids: str, request_id: bytes | None = None) -> Relabelling:
        """Move enrolments or single samples to a class, which may be new."""
        label = clean_label(label)
        request = Request.of(request_id, "relabel", label, ids)
        result = self._change(request, lambda change: asdict(corrections.relabel(change, label, ids)))
        return Relabelling(result["moved"], tuple(result["warnings"]))

    def rename(self, old: str, new: str, *, join: bool = False, request_id: bytes | None = None) -> tuple[str, ...]:
        """With `join`, `new` may be a class already, and the two become one. Returns any warnings."""
        new = clean_label(new)
        request = Request.of(request_id, "rename", old, new, join)
        return tuple(self._change(request, lambda c: {"warnings": corrections.rename(c, old, new, join)})["warnings"])

    def forget(self, label: str, *, request_id: bytes | None = None) -> Removal:
        request = Request.of(request_id, "forget", label)
        return Removal(**self._change(request, lambda change: asdict(corrections.forget(change, label))))

    def config(self, *, request_id: bytes | None = None, **changes: Any) -> dict[str, Any]:
        """The settings that may change, after setting any that are given."""

        def action(change: Change) -> Result:
            change.put_settings(change.settings.changed(changes))
            return change.settings.changeable()

        if not changes:
            return self.settings().changeable()
        return self._change(Request.of(request_id, "config", sorted(changes.items())), action)

    def tune(
        self, data: Data | None = None, *, strangers: float | None = None, progress: Progress | None = None
    ) -> Tuning:
        """What each strictness costs, on `data` or else on the kept embeddings. A share of `strangers` sets it."""
        from pelm import tuning

        tuning.check_share(strangers)
        if data is not None:
            return tuning.conclude(self._target, tuning.score_data(self._target, data, progress), strangers)
        self._answering.drop_factor()
        kept = judging.kept_for_tuning(self._store)
        with self._answering.room(kept.recipe.width):
            scores = tuning.score_kept(kept, progress)
        return tuning.conclude(self._target, scores, strangers)

    def _change(self, request: Request | None, action: Callable[[Change], Result]) -> Result:
        with self._answering.changing() as change:
            return requests.once(change, request, partial(action, change))
