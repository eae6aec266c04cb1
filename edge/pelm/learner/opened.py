"""What all of a learner's methods work on: its store, its backbone, its factor and its cameras."""

import operator
import os
from collections.abc import Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, cast

from pelm.answering.solving import Answering
from pelm.backbone.embedder import available_threads
from pelm.cameras import Cameras
from pelm.encoding import Encoder
from pelm.errors import Argument, InputError
from pelm.inputs.sources import PathName
from pelm.opening import open_store, resolved
from pelm.settings import Settings
from pelm.target import Target

if TYPE_CHECKING:
    from pelm.cameras import Camera

_MAX_THREADS = 1024


class Opened:
    def __init__(
        self, store: PathName, threads: int | None = None, cameras: "Mapping[int, Camera] | None" = None
    ) -> None:
        self._threads = checked_threads(threads)
        path = resolved(store)
        self._backup = path if path.is_file() else None
        self._name = os.fspath(store)
        self._resources = ExitStack()
        self._store = open_store(path, self._resources)
        self._encoder = Encoder(self._store.folder, self._threads or available_threads(), self._backup)
        self._answering = Answering(self._store, self._encoder, self._threads)
        self._cameras = Cameras(cameras)
        self._resources.callback(self._cameras.close)
        self._resources.callback(self._answering.rest)

    @property
    def name(self) -> str:
        """The path, as it was given."""
        return self._name

    @property
    def _target(self) -> Target:
        """Itself, with the methods of all the groups."""
        return cast(Target, self)

    def close(self) -> None:
        self._resources.close()

    def settings(self) -> Settings:
        return self._store.state().settings


def checked_threads(threads: int | None) -> int | None:
    if threads is not None and not 0 < threads <= _MAX_THREADS:
        raise InputError(Argument("threads"), f" must be from 1 to {_MAX_THREADS}, not {threads}.")
    return None if threads is None else operator.index(threads)
