"""A learner's methods for teaching."""

import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from pelm.batches import counted
from pelm.encoding import Encoded
from pelm.errors import Argument, InputError, check_cancelled
from pelm.gathering import gather, labelled, names_a_camera, until_cancelled
from pelm.inputs.labels import clean_label
from pelm.inputs.sources import Data, Samples, find_data, with_mirrored
from pelm.learner.opened import Opened
from pelm.results import Enrolment, Kind
from pelm.settings import Settings
from pelm.store import requests
from pelm.target import CropArgument, Pictures, Progress
from pelm.teaching import learning
from pelm.teaching.lesson import Lesson, to_enrolment


class Teaches(Opened):
    def enroll(
        self,
        label: str,
        images: Pictures,
        *,
        background: bool = False,
        not_this: bool = False,
        mirror: bool = False,
        crop: CropArgument = None,
        bgr: bool = False,
        feedback: bool = False,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
        request_id: bytes | None = None,
    ) -> Enrolment:
        """Teach a new class, or more examples of one. If one image is bad, none is learned.

        `images` are paths, folders, bytes, PIL images, arrays (RGB unless `bgr`), vectors or cameras. A
        `background` class is answered as empty, and a `not_this` class as unknown. `mirror` teaches each picture
        flipped too.
        """
        if background and not_this:
            raise InputError("A class cannot be both ", Argument("background"), " and ", Argument("not_this"), ".")
        kind: Kind = "background" if background else "not_this" if not_this else "thing"
        label, settings = clean_label(label), self.settings()
        samples = gather(images, settings, self._cameras, crop=crop, bgr=bgr, teaching=True, cancel=cancel)
        with Lesson(self._store, self._answering, self._encoder, settings, features=samples.features) as lesson:
            lesson.add_encoded(self._encode_lesson(settings, labelled(samples, label), mirror, progress, cancel))
            check_cancelled(cancel)
            result = lesson.commit(kind=kind, feedback=feedback, request_id=request_id, is_live=names_a_camera(images))
        return replace(result, warnings=samples.warnings + result.warnings)

    def learn(
        self,
        data: Data,
        *,
        strict: bool = False,
        mirror: bool = False,
        crop: CropArgument = None,
        bgr: bool = False,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Enrolment:
        """Teach many classes, from class folders, an export, a CSV, an `.npz` or (image, label) pairs.

        Bad pictures are named in the result and passed over. With `strict`, and always for vectors, one bad
        sample means that none is learned. If it is interrupted, running it again completes it.
        """
        settings = self.settings()
        samples = find_data(data, crop=crop, bgr=bgr, features=settings.features)
        result = learning.learn(
            partial(Lesson, self._store, self._answering, self._encoder, settings, features=samples.features),
            self._encode_lesson(settings, samples, mirror, progress, cancel, self.knows),
            strict=strict or settings.backbone is None,
            # Judging takes longer than learning a few vectors, which a program may do in a tight loop.
            suspects=settings.backbone is not None or isinstance(data, str | os.PathLike | Samples),
        )
        return replace(result, warnings=samples.warnings + result.warnings)

    def lesson(self, *, mirror: bool = False) -> Lesson:
        """An enrolment whose samples arrive in parts."""
        return Lesson(self._store, self._answering, self._encoder, self.settings(), mirror)

    def knows(self, label: str, sample_hash: bytes) -> bool:
        """Whether the class holds the file or vector of that hash."""
        with self._store.read() as store:
            return store.knows(label, sample_hash)

    def enrolled(self, request_id: bytes) -> Enrolment | None:
        """The result of the enrolment that was made under this id, if one was."""
        with self._store.read() as store:
            result = requests.result_of(store, request_id)
        return None if result is None else to_enrolment(result)

    def _encode_lesson(
        self,
        settings: Settings,
        samples: Samples,
        mirror: bool,
        progress: Progress | None,
        cancel: threading.Event | None,
        is_known: Callable[[str, bytes], bool] | None = None,
    ) -> Iterator[Encoded]:
        samples = until_cancelled(with_mirrored(samples) if mirror else samples, cancel)
        return counted(
            self._encoder.encode(settings, samples, is_known, settings.keep_pictures), samples.total, progress
        )
