"""The training sets on which accuracy is reported, as indices into labels in sorted path order."""

from collections.abc import Iterable

import numpy as np

from pelm.arrays import Array


def _spaced(indices: Array, count: int) -> Array:
    return indices[np.linspace(0, len(indices) - 1, count).round().astype(int)]


def training_sets(y: Array) -> dict[str, Array]:
    """5-shot takes 5 evenly spaced files a class. Uneven takes 3 from every fourth class, and all of the rest."""
    classes = [np.flatnonzero(y == label) for label in np.unique(y)]
    return {
        "all": np.arange(len(y)),
        "5-shot": np.concatenate([_spaced(own, 5) for own in classes]),
        "uneven": np.concatenate([own if i % 4 else _spaced(own, 3) for i, own in enumerate(classes)]),
    }


def few_classes(y: Array, classes: int, draws: int) -> Iterable[Array]:
    """Seeded draws of 10 pictures from each of a few classes."""
    rng, labels = np.random.default_rng(classes), np.unique(y)
    for _ in range(draws):
        chosen = rng.choice(labels, classes, replace=False)
        yield np.concatenate([rng.permutation(np.flatnonzero(y == label))[:10] for label in chosen])
