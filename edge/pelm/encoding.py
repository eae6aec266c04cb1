"""Samples → embeddings, as a stream in which decoding and inference share the cores."""

import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from pelm.arrays import Array
from pelm.backbone.embedder import Embedder, embed
from pelm.batches import map_ahead
from pelm.errors import InputError
from pelm.inputs.samples import Sample, is_embedding, load, refusal
from pelm.store import disk
from pelm.store.database import Damage
from pelm.store.folder import Store
from pelm.store.settings import Settings

# Changing between the two kinds of session costs about as much as a few pictures.
_STREAM_FROM = 32


@dataclass(frozen=True)
class Encoded:
    name: str
    label: str | None
    id: bytes = b""
    vector: Array | None = None
    """(dim,) float32. None for a sample that failed, or was known already."""
    error: InputError | None = None


class Encoder:
    def __init__(self, store: Store, threads: int) -> None:
        self._store, self._threads = store, threads
        self._embedder: Embedder | None = None
        self._lock = threading.Lock()
        self.has_run = False

    def embedder(self, settings: Settings) -> Embedder | None:
        if settings.backbone is None or settings.backbone_file is None:
            return None
        path = self._store.folder / settings.backbone_file
        with self._lock:
            if self._embedder is None or self._embedder.path != path:
                if not disk.matches(path, settings.backbone_sha256):
                    raise Damage(self._store.folder, "its backbone is missing, or is not the one it was made with")
                self._embedder = Embedder(path, settings.backbone, self._threads, sha256=settings.backbone_sha256)
            return self._embedder

    def encode(
        self,
        settings: Settings,
        samples: Iterable[Sample],
        is_known: Callable[[str, bytes], bool] | None = None,
    ) -> Iterator[Encoded]:
        """In order. A sample that cannot be used comes back with its error, for the caller to raise or report."""
        embedder, framing, recipe = self.embedder(settings), settings.framing, settings.recipe
        model, workers, self.has_run = None, 1, True
        if embedder is not None:
            # Looking ahead is for files and lists. A live source is answered as each picture comes.
            streaming = (getattr(samples, "total", None) or 0) >= _STREAM_FROM
            model, workers = embedder.model(streaming), self._threads if streaming else 1

        def one(sample: Sample) -> Encoded:
            try:
                if embedder is None or framing is None or model is None or is_embedding(sample, recipe.dim):
                    loaded = load(sample, recipe.dim, recipe.raw)
                    return Encoded(sample.name, sample.label, loaded.id, loaded.vector())
                loaded = load(sample)
                if is_known is not None and is_known(sample.label or "", loaded.id):
                    return Encoded(sample.name, sample.label, loaded.id)
                vector = embed(model, embedder.description, loaded.pixels(framing))
                if not np.isfinite(vector).all() or not vector.any():
                    raise refusal(
                        sample,
                        "the backbone gave NaN or only zeros for it; check the backbone's preprocessing",
                    )
                return Encoded(sample.name, sample.label, loaded.id, vector)
            except InputError as error:
                return Encoded(sample.name, sample.label, error=error)

        return map_ahead(one, samples, workers)


def sound(samples: Iterable[Encoded], on_error: Callable[[str, Exception], None] | None = None) -> Iterator[Encoded]:
    """The samples that have no error. Without `on_error`, the first error is raised."""
    for sample in samples:
        if sample.error is None:
            yield sample
        elif on_error is None:
            raise sample.error
        else:
            on_error(sample.name, sample.error)
