"""A worker's task: embed a shard and sum it. It changes nothing, so running it twice is harmless."""

import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pelm.encoding import Encoded, Encoder
from pelm.head.hidden import hidden_layers, to_rows
from pelm.head.sums import Sums
from pelm.inputs.samples import Sample
from pelm.inputs.sources import Samples
from pelm.settings import Settings
from pelm.threads import blas_threads
from pelm_host.cluster.connection import check_version


@dataclass(frozen=True)
class Kit:
    """All that a worker needs to embed as the store does. It is sent once."""

    version: str
    settings: Settings
    backbone: bytes | None
    threads: int


@dataclass(frozen=True)
class Shard:
    samples: tuple[Sample, ...]
    """Each holds its content and id, so a worker needs none of the caller's files."""
    numbers: tuple[int, ...]
    """The number under which each one's class is summed."""


@dataclass(frozen=True)
class Summed:
    encoded: list[Encoded]
    """One for each sample, in order."""
    sums: Sums
    """Of those that have no error."""


class _Bench:
    """The kit's backbone in a folder, so that pictures take the very path that they take in `learn`."""

    def __init__(self, kit: Kit) -> None:
        from distributed import get_worker

        self._folder = tempfile.TemporaryDirectory(prefix="pelm-", dir=get_worker().local_directory)
        folder = Path(self._folder.name)
        if kit.backbone is not None and kit.settings.backbone_file is not None:
            (folder / kit.settings.backbone_file).write_bytes(kit.backbone)
        self.encoder = Encoder(folder, kit.threads)


_lock = threading.Lock()
_benches: dict[tuple[Settings, int], _Bench] = {}


def receive(kit: Kit) -> Kit:
    """As a task's result, a kit passes from worker to worker, and is made again if they all die."""
    check_version(kit.version)
    return kit


def sum_shard(kit: Kit, shard: Shard) -> Summed:
    check_version(kit.version)
    key, recipe = (kit.settings, kit.threads), kit.settings.recipe
    with _lock:
        if key not in _benches:
            _benches.clear()
            _benches[key] = _Bench(kit)
        bench = _benches[key]
    samples = Samples(shard.samples.__iter__, len(shard.samples))
    encoded = list(bench.encoder.encode(kit.settings, samples, keep_pictures=kit.settings.keep_pictures))
    sums, sound = Sums(recipe.width), [i for i, sample in enumerate(encoded) if sample.error is None]
    if sound:
        rows = to_rows(recipe, np.array([encoded[i].vector for i in sound]))
        with blas_threads(kit.threads):
            sums.add_rows(hidden_layers(recipe), rows, np.array(shard.numbers)[sound])
    return Summed(encoded, sums)
