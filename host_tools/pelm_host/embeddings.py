"""Labelled pictures → an `.npz` of embeddings, without holding them all."""

import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from pelm import InputError, Learner
from pelm.arrays import Array
from pelm.batches import batched
from pelm.inputs.samples import Sample
from pelm.inputs.sources import find_data
from pelm.target import CropArgument, Progress
from pelm_host.files import replacing


def embed_data(learner: Learner, samples: Iterable[Sample], failed: list[str]) -> Iterator[tuple[Array, list[str]]]:
    """Batches of (n, dim) embeddings with their labels. `failed` gains a sentence for each bad picture."""
    for batch in batched(samples, 64):
        bad: dict[str, str] = {}
        x = learner.embed(batch, on_error=lambda name, error: bad.update({name: str(error)}))  # noqa: B023
        failed += bad.values()
        yield x, [sample.label or "" for sample in batch if sample.name not in bad]


def save_embeddings(
    learner: Learner, data: str, output: Path, crop: CropArgument, progress: Progress
) -> tuple[tuple[int, int], list[str]]:
    """Returns the shape of `x`, and a sentence for each picture that was passed over."""
    found = find_data(data, crop=crop)
    is_list = os.path.isfile(data) and not data.lower().endswith(".npz")
    samples = sorted(found, key=lambda sample: Path(sample.name)) if is_list else found
    labels: list[str] = []
    failed: list[str] = []
    dim = 0
    with replacing(output) as file, tempfile.TemporaryFile(dir=output.parent) as rows:
        for x, y in embed_data(learner, samples, failed):
            rows.write(x.astype("<f4").tobytes())
            labels += y
            dim = x.shape[1]
            progress(len(labels), found.total)
        if not labels:
            raise InputError(f"No sample could be embedded. {failed[0]}")
        rows.seek(0)
        with zipfile.ZipFile(file, "w") as archive:
            with archive.open("x.npy", "w", force_zip64=True) as member:
                header = {"descr": "<f4", "fortran_order": False, "shape": (len(labels), dim)}
                npy.write_array_header_1_0(member, header)
                shutil.copyfileobj(rows, member)
            with archive.open("y.npy", "w", force_zip64=True) as member:
                npy.write_array(member, np.array(labels))
    return (len(labels), dim), failed
