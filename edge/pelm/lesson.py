"""Samples that are taught together: embedded as they come, and committed whole or not at all."""

from collections.abc import Iterable
from dataclasses import replace

from pelm import enrolling
from pelm.encoding import Encoder, sound
from pelm.inputs.samples import Sample
from pelm.inputs.sources import Samples, with_mirrored
from pelm.results import Enrolment, Kind
from pelm.store.folder import Store


class Lesson:
    def __init__(self, store: Store, encoder: Encoder, mirror: bool) -> None:
        self._store, self._encoder, self._mirror = store, encoder, mirror
        self.settings = store.state().settings
        self._staging = enrolling.Staging(self.settings)
        self.labels: set[str] = set()

    @property
    def count(self) -> int:
        return self._staging.count

    def add(self, samples: Iterable[Sample]) -> None:
        stream = Samples(lambda: iter(samples), None)
        encoded = list(sound(self._encoder.encode(self.settings, with_mirrored(stream) if self._mirror else stream)))
        self._staging.add(encoded)
        self.labels |= {sample.label or "" for sample in encoded}

    def commit(
        self,
        *,
        kind: Kind = "thing",
        group: bytes | None = None,
        last: bool = True,
        feedback: bool = False,
        request_id: bytes | None = None,
    ) -> Enrolment:
        result = enrolling.commit(
            self._store, self._staging, group=group, last=last, background=kind != "thing", request_id=request_id
        )
        if feedback and len(self.labels) == 1:
            return replace(result, feedback=enrolling.give_feedback(self._store, min(self.labels), self._staging))
        return result

    def close(self) -> None:
        self._staging.close()

    def __enter__(self) -> "Lesson":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
