"""Small stores, and a plain account of what their digests must be."""

import hashlib
import struct
from dataclasses import replace

import numpy as np

from pelm import Learner
from pelm.store import Store

DIM, HIDDEN = 24, 16


def small(folder, *, every=16, keep=None, dim=DIM, hidden=HIDDEN, **options):
    """A store for vectors that writes a checkpoint every few rows, not every few thousand."""
    learner = Learner.create(folder, dim=dim, hidden=hidden, keep="all" if keep is None else keep, **options)
    checkpoint_every(folder, every)
    return learner


def checkpoint_every(folder, rows):
    with Store(folder) as store, store.write() as change:
        change.put_settings(replace(change.settings, checkpoint_rows=rows))


def digest(folder):
    with Learner.open(folder) as learner:
        return learner.info().digest


def reference_rows(x, hidden=HIDDEN, seed=0):
    """The default int8 hidden rows, in int64 arithmetic alone, as docs/store-format.md specifies them."""
    x = np.asarray(x, np.float32).astype(np.float64)
    dim = x.shape[1]
    scale = 127 * max(1, dim**0.5 / 8)
    q = np.rint(np.clip(x * (scale / np.linalg.norm(x, axis=1, keepdims=True)), -127, 127)).astype(np.int64)
    w = np.zeros((dim, hidden), np.int64)
    for unit in range(hidden):
        stream = hashlib.shake_256(b"pelm sign" + struct.pack("<QII", seed, 0, unit)).digest(dim)
        w[:, unit] = [1 if stream[i // 8] >> i % 8 & 1 else -1 for i in range(dim)]
    shift = int(np.ceil(np.log2(scale / 32)))
    z = np.maximum(q @ w, 0)
    half_to_even = (z + (1 << shift - 1) - 1 + (z >> shift & 1)) >> shift
    return np.hstack([q, np.minimum(half_to_even, 127)])


def reference_digest(samples, dim=DIM, hidden=HIDDEN):
    """For distinct (vector, label) pairs."""
    h = reference_rows(np.reshape([x for x, _ in samples], (-1, dim)), hidden)
    labels = np.array([label for _, label in samples], dtype=object)
    names = sorted(set(labels), key=str.encode)
    data = b"pelm digest 1\0" + struct.pack("<QQ", dim + hidden, len(names))
    for name in names:
        rows = h[labels == name]
        data += struct.pack("<Q", len(name.encode())) + name.encode() + struct.pack("<Q", len(rows))
        data += rows.sum(axis=0).astype("<i8").tobytes()
    return hashlib.sha256(data + (h.T @ h)[np.tril_indices(dim + hidden)].astype("<i8").tobytes()).hexdigest()
