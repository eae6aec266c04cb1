"""Turn labelled samples into the vectors that a store would learn from, split for training and validation."""

import hashlib
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pelm import InputError, Learner, Setup
from pelm.arrays import Array
from pelm.head.scale import swamping_warning
from pelm.inputs.sources import Samples
from pelm.target import Progress
from pelm_export import backbone_file
from pelm_host.budget.backbones import Backbone, find_backbone, known_backbones
from pelm_host.embeddings import embed_data


@dataclass(frozen=True)
class Split:
    labels: list[str]
    """The labels in sorted order. A class's number is its index here."""
    train_x: Array
    """(n, dim) float32"""
    train_y: Array
    """(n,) class numbers"""
    validation_x: Array
    validation_y: Array


def check_share(share: float) -> None:
    if not 0 < share < 1:
        raise InputError(f"--validation is the share of samples to hold out, between 0 and 1, not {share}.")


def split(x: Array, labels: list[str], share: float) -> Split:
    """Hold out the last `share` of each class.

    Neighbouring files are often frames of one burst. A random split would put near copies on both sides, and
    reward a head for remembering them.
    """
    check_share(share)
    members = _members(x, labels)
    trained: list[int] = []
    held_out: list[int] = []
    for indices in members.values():
        kept = max(len(indices) - max(round(share * len(indices)), 1), 1)
        trained += indices[:kept]
        held_out += indices[kept:]
    if not held_out:
        raise InputError("No class of DATA has two different samples, so none can be held out; give more.")
    y = _numbered(labels, list(members))
    train, validation = np.sort(trained), np.sort(held_out)
    return Split(list(members), x[train], y[train], x[validation], y[validation])


def against(x: Array, labels: list[str], test_x: Array, test_labels: list[str]) -> Split:
    """Train on all of one set, and validate on those samples of another whose labels it has."""
    members = _members(x, labels)
    train = np.sort(np.concatenate(list(members.values())))
    test_y = _numbered(test_labels, list(members))
    is_known = test_y >= 0
    if not is_known.any():
        raise InputError("No label of the test samples is among DATA's; give --test samples of the same classes.")
    return Split(list(members), x[train], _numbered(labels, list(members))[train], test_x[is_known], test_y[is_known])


def _members(x: Array, labels: list[str]) -> dict[str, list[int]]:
    """Return the indices of each class's samples, by sorted label. Repeats count once, as in a store."""
    members: dict[str, dict[bytes, int]] = {label: {} for label in sorted(set(labels))}
    for index, label in enumerate(labels):
        members[label].setdefault(hashlib.sha256(x[index].tobytes()).digest(), index)
    if len(members) < 2:
        raise InputError("DATA has one class, which every head gets right; give two or more.")
    return {label: list(unique.values()) for label, unique in members.items()}


def _numbered(labels: list[str], classes: list[str]) -> Array:
    """Return each label's class number, or −1 for a label that is not among the classes."""
    numbers = {label: number for number, label in enumerate(classes)}
    return np.array([numbers.get(label, -1) for label in labels], np.intp)


@contextmanager
def temporary_store(backbone: Path | None, setup: Setup | None = None, threads: int | None = None) -> Iterator[Learner]:
    """Make a store with the smallest head, of which only `embed` is used."""
    smallest = replace(setup or Setup(), backbone=backbone, hidden=1, depth=1, direct_link=False)
    with (
        tempfile.TemporaryDirectory(prefix="pelm-") as path,
        Learner.create(path, setup=smallest, threads=threads) as store,
    ):
        yield store


@dataclass(frozen=True)
class Source:
    """What turns a sample into `dim` values."""

    setup: Setup
    backbone: Backbone | None
    dim: int

    def read(
        self, taught: Samples, asked: Samples | None, share: float, threads: int | None, progress: Progress
    ) -> tuple[Split, list[str]]:
        """Return what to train on and what to score on, with any warnings. With no `asked`, `share` is held out."""
        x, labels, failed = self.embed(taught, threads, progress)
        warnings = [*taught.warnings, *failed]
        if self.backbone is None and self.setup.scale is None and (swamping := swamping_warning(x, taught.features)):
            warnings.append(swamping)
        if asked is None:
            return split(x, labels, share), warnings
        test_x, test_labels, failed = self.embed(asked, threads, progress)
        warnings = [f"For training: {warning}" for warning in warnings]
        warnings += [f"For scoring: {warning}" for warning in (*asked.warnings, *failed)]
        return against(x, labels, test_x, test_labels), warnings

    def embed(self, samples: Samples, threads: int | None, progress: Progress) -> tuple[Array, list[str], list[str]]:
        """Return (n, dim) vectors and their labels, with a sentence for each sample that was passed over."""
        file = None if self.backbone is None else backbone_file(str(self.setup.backbone))
        x = np.empty((samples.total or 0, self.dim), np.float32)
        labels: list[str] = []
        failed: list[str] = []
        with temporary_store(file, replace(self.setup, dim=self.dim), threads) as store:
            for vector, label, _ in embed_data(store, samples, failed, progress):
                x[len(labels)] = vector
                labels.append(label)
        # As in `learn`, a bad picture is passed over, and a bad vector stops everything.
        if failed and file is None:
            raise InputError(failed[0])
        return x[: len(labels)], labels, failed


def holds_vectors(samples: Samples) -> bool:
    """Whether they are a table's rows, or an array of anything but colour pictures."""
    return samples.shape is not None and len(samples.shape) != 3


def find_source(samples: Samples, setup: Setup) -> Source:
    """Work out what embeds the samples. A backbone that `budget` knows by name is not fetched yet."""
    if setup.backbone is not None:
        name = str(setup.backbone)
        try:
            file = name if name in known_backbones() else str(backbone_file(name))
        except InputError as error:
            raise InputError("--backbone: ", *error.args) from error
        found = find_backbone(file, None, setup.dim)
        return Source(setup, found, found.dim if found else 0)
    if samples.shape is None:
        raise InputError("--backbone none and --scale-from take vectors, and DATA has pictures; leave them out.")
    dim = math.prod(samples.shape)
    if setup.dim not in (None, dim):
        raise InputError(f"The vectors of DATA have {dim:,} values, not {setup.dim:,}; check --dim or --scale-from.")
    return Source(setup, None, dim)
