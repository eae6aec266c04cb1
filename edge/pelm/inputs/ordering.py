"""A table's columns → the order in which a store takes them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pelm.inputs.samples import Sample, Samples


def order_of(headings: Sequence[str], features: Sequence[str]) -> list[int]:
    """Where each of the store's `features` stands among `headings`. As they come, unless they are the same names."""
    given, wanted = [each.casefold() for each in headings], [each.casefold() for each in features]
    if len(set(given)) == len(given) and sorted(given) == sorted(wanted):
        return [given.index(name) for name in wanted]
    return list(range(len(given)))


def in_order(samples: Samples, features: Sequence[str]) -> Samples:
    order = order_of(samples.features, features)
    if order == sorted(order):
        return samples

    def walk() -> Iterator[Sample]:
        for sample in samples:
            yield replace(sample, source=sample.source[order]) if isinstance(sample.source, np.ndarray) else sample

    return replace(samples, walk=walk, features=tuple(features))
