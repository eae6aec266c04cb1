"""Writing M, P and n to a checkpoint, and adding them up from the checkpoint and the log after it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pelm import disk
from pelm.arrays import Array
from pelm.batches import batched
from pelm.errors import StoreDamagedError
from pelm.head import cells, packed
from pelm.head.hidden import BLOCK_ROWS, hidden_layers
from pelm.head.recipe import Recipe
from pelm.head.sums import ClassSums, Sums
from pelm.store import files
from pelm.store.files import sealed
from pelm.store.files.sealed import Sealed, Section

Block = tuple[Array, Array]
"""Logged rows (n, dim) and their class numbers (n,)."""
Payloads = Iterable[tuple[bytes, int]]
"""Each sample's embedding, of one row or of many, with its class's number."""


def write(folder: Path, sums: Sums, recipe: Recipe, seq: int) -> tuple[str, str]:
    """Write sums that cover the log up to `seq`. Returns the new file's name and SHA-256."""
    numbers = sorted(sums.classes.n)
    n = np.array([sums.classes.n[number] for number in numbers])
    # No entry of M exceeds the largest on its diagonal.
    largest = max(sums.m[packed.diagonal_index(sums.width)].max(), *(np.abs(p).max() for p in sums.classes.p.values()))
    dtype = "<f4" if not recipe.exact else "<i4" if largest < 2**31 else "<i8"
    columns = (sums.classes.p[number] for number in numbers)
    sections = {
        "classes": Section.of(np.array(numbers), "<i8"),
        "n": Section.of(n, "<i8"),
        "p": Section(dtype if recipe.exact else "<f8", (len(numbers), sums.width), columns),
        "m": Section(dtype, sums.m.shape, packed.columns(sums.m, sums.width)),
    }
    name, writer = f"checkpoint-{disk.token()}.bin", sealed.Writer("checkpoint", {"seq": seq}, sections)
    files.write_pending(folder, name, writer)
    return name, writer.sha256


def read(path: Path, sha256: str | None, width: int) -> Sealed:
    """Verify and map a checkpoint. With no `sha256`, any undamaged one of that width is accepted."""
    try:
        file = sealed.read(path, "checkpoint")
    except FileNotFoundError as error:
        raise StoreDamagedError(f"its checkpoint {path.name} is missing") from error
    except StoreDamagedError as error:
        raise StoreDamagedError(f"its checkpoint {path.name} fails its checksum") from error
    shapes = {name: array.shape for name, array in file.arrays.items()}
    count = shapes.get("classes", ())[:1]
    expected = {"classes": count, "n": count, "p": (*count, width), "m": (packed.size(width),)}
    if sha256 not in (None, file.sha256) or shapes != expected or not count:
        raise StoreDamagedError(f"{path.name} is not the checkpoint that the database names")
    return file


def counts(file: Sealed | None) -> dict[int, int]:
    return dict(zip(file.arrays["classes"].tolist(), file.arrays["n"].tolist(), strict=True)) if file else {}


def to_class_sums(file: Sealed | None, columns: int) -> ClassSums:
    sums = ClassSums(columns)
    for (number, count), column in zip(counts(file).items(), file.arrays["p"] if file else (), strict=True):
        sums.add_column(number, column[:columns], count)
    return sums


def to_sums(file: Sealed | None, width: int) -> Sums:
    sums = Sums(width)
    sums.classes = to_class_sums(file, width)
    if file is not None:
        for j, column in enumerate(packed.columns(sums.m, width)):
            column[:] = file.arrays["m"][packed.size(j) : packed.size(j + 1)]
    return sums


def to_blocks(recipe: Recipe, payloads: Payloads, height: int = BLOCK_ROWS) -> Iterator[Block]:
    """Stack samples of one row each."""
    for batch in batched(payloads, height):
        rows = np.frombuffer(b"".join(x for x, _ in batch), recipe.row_dtype).reshape(-1, recipe.dim)
        classes = np.array([number for _, number in batch])
        batch.clear()
        yield rows, classes


def add_payloads(sums: Sums, recipe: Recipe, payloads: Payloads, sign: int = 1) -> None:
    """Add samples to the sums, or with sign −1 take them out."""
    if recipe.grid is not None:
        cells.add_payloads(sums, recipe, payloads, sign)
        return
    for rows, classes in to_blocks(recipe, payloads):
        sums.add_rows(hidden_layers(recipe), rows, classes, sign)


def remove_mean(sums: Sums, number: int, exact: bool) -> None:
    """Take a class's mean out of M and P. M keeps only how its samples were scattered about that mean."""
    p, n = sums.classes.p[number], sums.classes.n[number]
    for j, column in enumerate(packed.columns(sums.m, sums.width)):
        share = p[: j + 1] * p[j] / n
        column -= np.rint(share) if exact else share
    p[:] = 0


def check_counts(sums: Sums, expected: dict[int, int]) -> Sums:
    if sums.classes.n != expected:
        raise StoreDamagedError("the checkpoint and the log do not hold the samples that the classes count")
    return sums


@dataclass
class Parts:
    """A checkpoint and the samples after it. They can be added up after the transaction, without holding a lock."""

    recipe: Recipe
    counts: dict[int, int]
    checkpoint: Sealed | None
    tail: Payloads

    def add_up(self) -> Sums:
        """Add up the sums. Call this only once, since it frees its parts as it goes."""
        sums = to_sums(self.checkpoint, self.recipe.width)
        self.checkpoint = None
        tail, self.tail = self.tail, ()
        add_payloads(sums, self.recipe, tail)
        return check_counts(sums, self.counts)
