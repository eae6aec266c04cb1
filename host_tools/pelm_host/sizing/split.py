"""Labelled data → embeddings, split for training and validation."""

import hashlib
import math
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pelm import InputError, Learner
from pelm.arrays import Array
from pelm.inputs.npz import npz_shape
from pelm.inputs.sources import find_data
from pelm.target import CropArgument, Progress
from pelm_export import DEFAULT_BACKBONE, backbone_file
from pelm_host.budget.backbones import Backbone, find_backbone, known_backbones
from pelm_host.embeddings import embed_data


@dataclass(frozen=True)
class Split:
    labels: list[str]
    """Sorted. A class's number is its place here."""
    train_x: Array
    """(n, dim) float32"""
    train_y: Array
    """(n,) class numbers"""
    validation_x: Array
    validation_y: Array


@dataclass(frozen=True)
class Source:
    """What turns a sample into `dim` values."""

    name: str
    backbone: Backbone | None
    dim: int

    @property
    def flags(self) -> list[str]:
        """As `init` takes it."""
        if self.backbone is None:
            return ["--backbone", "none", "--dim", str(self.dim)]
        return [] if self.name == DEFAULT_BACKBONE else ["--backbone", self.name]


def find_source(data: str, backbone: str | None, dim: int | None) -> Source:
    """Unless a backbone is named, an `.npz` of anything but colour pictures is taken as vectors."""
    path = Path(os.path.expanduser(data))
    shape = npz_shape(path)[1:] if path.suffix.lower() == ".npz" and path.is_file() else None
    if backbone is None:
        backbone = DEFAULT_BACKBONE if shape is None or len(shape) == 3 else "none"
    if backbone != "none":
        try:
            file = backbone if backbone in known_backbones() else str(backbone_file(backbone))
        except InputError as error:
            raise InputError(f"--backbone: {error}") from error
        found = find_backbone(file, None, dim)
        return Source(backbone, found, found.dim if found else 0)
    if shape is None:
        find_data(data)
        raise InputError(f"--backbone none takes an .npz of vectors, and {data} has pictures; leave it out.")
    if dim not in (None, math.prod(shape)):
        raise InputError(f"The vectors of {data} have {math.prod(shape):,} values, not {dim}; leave out --dim.")
    return Source(backbone, None, math.prod(shape))


def embed(
    data: str, source: Source, raw: bool, fit: str, crop: CropArgument, threads: int | None, progress: Progress
) -> tuple[Array, list[str], list[str]]:
    """What a store would learn from: (n, dim) vectors and their labels, with a sentence for each warning."""
    samples, dim = find_data(data, crop=crop), source.dim
    file = None if source.backbone is None else backbone_file(source.name)
    x = np.empty((samples.total or 0, dim), np.float32)
    labels: list[str] = []
    failed: list[str] = []
    with (
        tempfile.TemporaryDirectory(prefix="pelm-") as folder,
        Learner.create(folder, file, dim=dim, hidden=1, direct_link=False, raw=raw, fit=fit, threads=threads) as store,
    ):
        for vectors, names in embed_data(store, samples, failed):
            # As in `learn`, a bad picture is passed over, and a bad vector stops everything.
            if failed and file is None:
                raise InputError(failed[0])
            x[len(labels) : len(labels) + len(names)] = vectors
            labels += names
            progress(len(labels), samples.total)
    if not labels:
        raise InputError(f"No sample could be embedded. {failed[0]}")
    return x[: len(labels)], labels, [*samples.warnings, *failed]


def check_share(share: float) -> None:
    if not 0 < share < 1:
        raise InputError(f"--validation is the share of samples to hold out, between 0 and 1, not {share}.")


def split(x: Array, labels: list[str], share: float) -> Split:
    """Hold out the last `share` of each class. Repeats count once, as in a store.

    Neighbouring files are often frames of one burst. A random split would put near copies on both sides, and
    reward a head for remembering them.
    """
    check_share(share)
    members: dict[str, dict[bytes, int]] = {label: {} for label in sorted(set(labels))}
    for index, label in enumerate(labels):
        members[label].setdefault(hashlib.sha256(x[index].tobytes()).digest(), index)
    if len(members) < 2:
        raise InputError("DATA has one class, which every head gets right; give two or more.")
    y, held_out, trained = np.empty(len(labels), np.intp), [], []
    for number, unique in enumerate(members.values()):
        indices = list(unique.values())
        kept = max(len(indices) - max(round(share * len(indices)), 1), 1)
        y[indices] = number
        trained += indices[:kept]
        held_out += indices[kept:]
    if not held_out:
        raise InputError("No class of DATA has two different samples, so none can be held out; give more.")
    train, validation = np.sort(trained), np.sort(held_out)
    return Split(list(members), x[train], y[train], x[validation], y[validation])
