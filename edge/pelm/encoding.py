"""Samples → embeddings, as a stream in which decoding and inference share the cores."""

import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from pelm import disk
from pelm.arrays import Array
from pelm.backbone.embedder import Embedder, embed
from pelm.batches import map_ahead
from pelm.errors import InputError, StoreDamagedError, StoreError
from pelm.inputs.samples import Loaded, Sample, is_embedding, load, refusal
from pelm.settings import Settings

# Changing between the two kinds of session costs about as much as a few pictures.
_STREAM_FROM = 32


@dataclass(frozen=True)
class Encoded:
    name: str
    label: str | None
    id: bytes = b""
    """The hash of its file or vector."""
    vector: Array | None = None
    """(dim,) float32. None for a sample that failed, or that its class holds already."""
    error: InputError | None = None
    picture: bytes = b""
    """The JPEG to keep, if one was asked for."""

    @property
    def is_known(self) -> bool:
        return self.vector is None and self.error is None


def takes_as_picture(settings: Settings, sample: Sample) -> bool:
    """A store with a backbone takes an embedding too, as a vector."""
    return settings.backbone is not None and not is_embedding(sample, settings.recipe.dim)


def load_for(settings: Settings, sample: Sample) -> Loaded:
    """Read a picture's file, or check a vector."""
    return (
        load(sample) if takes_as_picture(settings, sample) else load(sample, settings.recipe.dim, settings.recipe.raw)
    )


class Encoder:
    def __init__(self, folder: Path, threads: int, backup: Path | None = None) -> None:
        """`folder` holds the backbone's file. `backup` is the file that it was unpacked from, if it was."""
        self._folder = folder
        self._backup = backup
        self._threads = threads
        self._embedder: Embedder | None = None
        self._lock = threading.Lock()

    @property
    def has_run(self) -> bool:
        return self._embedder is not None

    def embedder(self, settings: Settings) -> Embedder | None:
        if settings.backbone is None or settings.backbone_file is None:
            return None
        path, sha256 = self._folder / settings.backbone_file, settings.backbone_sha256
        with self._lock:
            if self._embedder is None or self._embedder.path != path:
                if self._backup is not None and not path.exists():
                    raise StoreError(f"{self._backup} was made without its backbone; `pelm restore` it with that.")
                if not disk.matches(path, sha256):
                    raise StoreDamagedError(
                        f"{self._folder} is damaged: its backbone is missing, or is not the one it was made with; "
                        "run `pelm check --repair` on it."
                    )
                self._embedder = Embedder(path, settings.backbone, self._threads, sha256=sha256)
            return self._embedder

    def release(self) -> None:
        """Give back the backbone's memory. The next picture loads it again."""
        if (embedder := self._embedder) is not None:
            embedder.release()

    def encode(
        self,
        settings: Settings,
        samples: Iterable[Sample],
        is_known: Callable[[str, bytes], bool] | None = None,
        keep_pictures: bool = False,
    ) -> Iterator[Encoded]:
        """In order. A sample that cannot be used comes back with its error, for the caller to raise or report."""
        embedder, framing = self.embedder(settings), settings.framing
        # Looking ahead is for files and lists. A live source is answered as each picture comes.
        streaming = embedder is not None and (getattr(samples, "total", None) or 0) >= _STREAM_FROM
        # Loaded for the first picture, since embeddings and known files need none.
        model = cache(partial(embedder.model, streaming)) if embedder else None

        def one(sample: Sample) -> Encoded:
            loaded = load_for(settings, sample)
            if not takes_as_picture(settings, sample):
                return Encoded(sample.name, sample.label, loaded.id, loaded.vector())
            if is_known is not None and is_known(sample.label or "", loaded.id):
                return Encoded(sample.name, sample.label, loaded.id)
            assert embedder is not None and model is not None and framing is not None
            pixels, jpeg = loaded.pixels_and_jpeg(framing) if keep_pictures else (loaded.pixels(framing), b"")
            vector = embed(model(), embedder.description, pixels)
            if not np.isfinite(vector).all() or not vector.any():
                raise refusal(sample, "the backbone gave NaN or only zeros for it; check the backbone's preprocessing")
            return Encoded(sample.name, sample.label, loaded.id, vector, picture=jpeg)

        def attempt(sample: Sample) -> Encoded:
            try:
                return one(sample)
            except InputError as error:
                return Encoded(sample.name, sample.label, error=error)

        return map_ahead(attempt, samples, self._threads if streaming else 1)


def sound(samples: Iterable[Encoded], on_error: Callable[[str, Exception], None] | None = None) -> Iterator[Encoded]:
    """The samples that have no error. Without `on_error`, the first error is raised."""
    for sample in samples:
        if sample.error is None:
            yield sample
        elif on_error is None:
            raise sample.error
        else:
            on_error(sample.name, sample.error)
