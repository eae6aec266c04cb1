"""A learner's methods for asking."""

import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from pelm.answering import predicting
from pelm.arrays import Array
from pelm.batches import batched
from pelm.cameras import DeviceCamera
from pelm.encoding import Encoded, sound
from pelm.errors import InputError
from pelm.gathering import gather
from pelm.head.classifier import Classifier
from pelm.inputs.samples import load
from pelm.learner.opened import Opened
from pelm.limits import PICTURES_AT_ONCE, VECTORS_AT_ONCE
from pelm.results import Prediction, Solved
from pelm.target import CropArgument, OnError, Pictures, Progress

if TYPE_CHECKING:
    from pelm.events import Event


class Answers(Opened):
    def predict(
        self, images: Pictures, *, top: int = 1, views: int = 1, crop: CropArgument = None, bgr: bool = False
    ) -> list[Prediction]:
        """An answer for each image, in order, or for each `views` images in a row, which show one thing."""
        return list(self.predict_each(images, top=top, views=views, crop=crop, bgr=bgr))

    def predict_each(
        self,
        images: Pictures,
        *,
        top: int = 1,
        views: int = 1,
        crop: CropArgument = None,
        bgr: bool = False,
        on_error: OnError | None = None,
    ) -> Iterator[Prediction]:
        """`predict` as a stream. With `on_error`, it gets each bad image's name and error, and the rest go on."""
        state = self._store.state()
        settings = state.settings
        samples = gather(images, settings, self._cameras, crop=crop, bgr=bgr)
        predicting.check_arguments(top, views, samples.total)
        # First, so that a camera's frame does not go stale during a solve.
        self._answering.classifier(state)
        if settings.backbone and not self._encoder.has_run:
            # A command that answers once would hold the factor beside the backbone for nothing.
            self._answering.drop_factor()
        size = 1 if samples.total is None else PICTURES_AT_ONCE if settings.backbone else VECTORS_AT_ONCE
        for batch in batched(predicting.things(self._encoder.encode(settings, samples), views, on_error), size):
            yield from predicting.answer(self._store, self._answering, settings, batch, top, self._threads)

    def watch(
        self,
        camera: str | DeviceCamera = "camera:0",
        *,
        crop: CropArgument = None,
        settle_s: float | None = None,
        views: int | None = None,
        cancel: threading.Event | None = None,
        progress: Progress | None = None,
    ) -> "Iterator[Event]":
        """An event for each change of scene, until a video ends or `cancel` is set."""
        from pelm.watching.monitor import follow

        source = self._cameras.named(camera)
        return follow(self._target, source, crop=crop, settle_s=settle_s, views=views, cancel=cancel, progress=progress)

    def embed(
        self, images: Pictures, *, crop: CropArgument = None, bgr: bool = False, on_error: OnError | None = None
    ) -> Array:
        """(n, dim) float32 embeddings, ready for a store that has no backbone."""
        vectors = [sample.vector for sample in sound(self.embed_each(images, crop=crop, bgr=bgr), on_error)]
        return np.array(vectors, np.float32).reshape(-1, self.settings().recipe.dim)

    def embed_each(self, images: Pictures, *, crop: CropArgument = None, bgr: bool = False) -> Iterator[Encoded]:
        """`embed` as a stream, each with its name and hash, or with its error."""
        settings = self.settings()
        return self._encoder.encode(settings, gather(images, settings, self._cameras, crop=crop, bgr=bgr))

    def snapshot(self, image: Pictures, *, crop: CropArgument = None) -> Array:
        """(height, width, 3) uint8 RGB: the first picture, as the backbone sees it."""
        settings = self.settings()
        if settings.framing is None:
            raise InputError("This store has no backbone, so it sees no pictures; use one that has.")
        for sample in gather(image, settings, self._cameras, crop=crop):
            return load(sample).pixels(settings.framing)
        raise InputError("No picture was given; give one.")

    def preview(self, camera: int = 0, *, side: int = 320) -> bytes:
        """A JPEG of a camera's whole frame, at most `side` pixels each way."""
        return self._cameras.preview(camera, side)

    def solve(self) -> Solved:
        """Do now what the next prediction would have to do, and write the solution."""
        return self._answering.solve()

    def rest(self) -> None:
        """Write the solution, and free the factor and the backbone until they are needed again."""
        self._answering.rest()
        self._encoder.release()

    def classifier(self) -> Classifier:
        """The solved head, as it stands now."""
        return self._answering.classifier(self._store.state())
