"""Labelled pictures → an `.npz` of embeddings, without holding them all."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from pelm import InputError, Learner, disk
from pelm.arrays import Array
from pelm.batches import counted
from pelm.inputs.data_source import PathName
from pelm.inputs.sources import Samples, find_data
from pelm.target import CropArgument, Progress
from pelm_host.files import replacing
from pelm_host.output import sentence, warn


def embed_data(
    learner: Learner, samples: Samples, failed: list[str], progress: Progress
) -> Iterator[tuple[Array, str, bytes]]:
    """Yield each sample's (dim,) embedding, label and id. `failed` gains a sentence for each bad one."""
    is_empty = True
    for each in counted(learner.embed_each(samples), samples.total, progress):
        if each.error is not None:
            failed.append(sentence(each.error))
        elif each.vector is not None:
            is_empty = False
            yield each.vector, each.label or "", each.id
    if is_empty:
        raise InputError(f"No sample could be embedded. {failed[0]}")


def save_embeddings(
    learner: Learner, data: PathName, output: Path, crop: CropArgument, progress: Progress
) -> tuple[tuple[int, int], list[str]]:
    """Returns the shape of `x`, and a sentence for each picture that was passed over.

    `id` holds each picture's own id, so that a store which is taught both it and its embedding counts it once.
    """
    samples = _in_path_order(find_data(data, crop=crop, part="all"))
    warn(samples.warnings)
    labels: list[str] = []
    failed: list[str] = []
    ids = bytearray()
    with replacing(output, disk.PRIVATE_FILE) as file, tempfile.TemporaryFile(dir=output.parent) as rows:
        for vector, label, sample_id in embed_data(learner, samples, failed, progress):
            rows.write(vector.astype("<f4").tobytes())
            labels.append(label)
            ids += sample_id
        shape = (len(labels), len(vector))
        rows.seek(0)
        with zipfile.ZipFile(file, "w") as archive:
            with archive.open("x.npy", "w", force_zip64=True) as member:
                npy.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": shape})
                shutil.copyfileobj(rows, member)
            for name, array in (("y", np.array(labels)), ("id", np.frombuffer(ids, np.uint8).reshape(len(labels), -1))):
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array(member, array)
    return shape, failed


def _in_path_order(samples: Samples) -> Samples:
    """Sort files by their paths. Rows, frames and an archive's members keep their order."""
    if not all(isinstance(sample.source, Path) for sample in samples):
        return samples
    return replace(samples, walk=sorted(samples, key=lambda sample: Path(sample.name)).__iter__)
