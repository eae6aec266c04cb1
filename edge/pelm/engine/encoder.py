"""Turns samples into embeddings, as a stream in which decoding and inference share the cores."""

import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from pelm import disk
from pelm.backbone.embedder import Embedder
from pelm.batches import map_ahead
from pelm.engine.regions import FramedSample
from pelm.errors import InputError, OnError, StoreDamagedError, StoreError
from pelm.inputs.samples import Loaded, Sample, refusal
from pelm.settings import Settings
from pelm.tasks import task_for
from pelm.tasks.task import Encoded

# Changing between the two kinds of session costs about as much as a few pictures.
_STREAM_FROM = 32
_LARGEST_STREAMED_SIDE = 448


class Encoder:
    def __init__(self, folder: Path, threads: int, backup: Path | None = None) -> None:
        """`folder` holds the backbone's file. If that folder is an unpacked backup, `backup` names the backup."""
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
        *,
        teaching: bool = False,
        mirror: bool = False,
        side_by_side: bool = False,
        is_known: Callable[[str, bytes], bool] | None = None,
    ) -> Iterator[Encoded]:
        """Yield one result for each sample, in order. One that cannot be used comes with its error.

        A picture for which `is_known(label, id)` holds is not decoded. With `side_by_side`, even a few pictures
        get a core each.
        """
        embedder, intake, task = self.embedder(settings), settings.intake, task_for(settings)
        # Looking ahead is for files and lists. A live source is answered as each picture comes.
        streaming = embedder is not None and (side_by_side or (getattr(samples, "total", None) or 0) >= _STREAM_FROM)
        # A picture on each core would take too much memory where pictures are seen large.
        streaming &= settings.recipe.grid is None or settings.recipe.grid.side <= _LARGEST_STREAMED_SIDE
        # Loaded for the first picture, since embeddings and known files need none.
        model = cache(partial(embedder.model, streaming)) if embedder else None

        def encode_loaded(loaded: Loaded) -> Encoded:
            sample, framing = loaded.sample, intake.framing
            if not intake.is_picture(sample):
                return Encoded(sample.name, sample.label, loaded.id, loaded.vector())
            # A picture that the store holds may come with new marks.
            if is_known is not None and sample.marks is None and is_known(sample.label or "", loaded.id):
                return Encoded(sample.name, sample.label, loaded.id)
            assert embedder is not None and model is not None and framing is not None
            if teaching and intake.keeps_pictures:
                pixels, jpeg = loaded.pixels_and_jpeg(framing)
            else:
                pixels, jpeg = (
                    np.asarray(sample.source) if isinstance(sample, FramedSample) else loaded.pixels(framing),
                    b"",
                )
            vector = task.embed(model(), embedder.description, pixels)
            if not np.isfinite(vector).all() or not vector.any():
                raise refusal(sample, "the backbone gave NaN or only zeros for it; check the backbone's preprocessing")
            return Encoded(
                sample.name, sample.label, loaded.id, vector, None, jpeg, sample.marks, sample.burst, sample.region
            )

        def attempt(sample: Sample) -> Encoded:
            try:
                encoded = encode_loaded(loaded := intake.load(sample))
                if not mirror:
                    return encoded
                marks = sample.marks and tuple(replace(mark, x=1 - mark.x) for mark in sample.marks)
                flipped = replace(loaded.detached(), name=f"{sample.name} (mirrored)", mirrored=True, marks=marks)
                # A picture must not vouch for its own mirror image, so the two are one burst.
                burst = sample.burst or encoded.id.hex()
                return replace(encoded, burst=burst, mirrored=replace(encode_loaded(intake.load(flipped)), burst=burst))
            except InputError as error:
                return Encoded(sample.name, sample.label, error=error)

        return map_ahead(attempt, samples, self._threads if streaming else 1)


def usable(samples: Iterable[Encoded], on_error: OnError | None = None) -> Iterator[Encoded]:
    """Yield the samples that have no error. Without `on_error`, the first error is raised."""
    for sample in samples:
        if sample.error is None:
            yield sample
        elif on_error is None:
            raise sample.error
        else:
            on_error(sample.name, sample.error)
