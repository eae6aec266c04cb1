"""Labelled embeddings, split for training and validation."""

import hashlib
from dataclasses import dataclass

import numpy as np

from pelm import InputError
from pelm.arrays import Array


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
    """The indices of each class's samples, by sorted label. Repeats count once, as in a store."""
    members: dict[str, dict[bytes, int]] = {label: {} for label in sorted(set(labels))}
    for index, label in enumerate(labels):
        members[label].setdefault(hashlib.sha256(x[index].tobytes()).digest(), index)
    if len(members) < 2:
        raise InputError("DATA has one class, which every head gets right; give two or more.")
    return {label: list(unique.values()) for label, unique in members.items()}


def _numbered(labels: list[str], classes: list[str]) -> Array:
    """−1 for a label that is not among the classes."""
    numbers = {label: number for number, label in enumerate(classes)}
    return np.array([numbers.get(label, -1) for label in labels], np.intp)
