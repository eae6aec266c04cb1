"""A store as one transaction sees it: its settings, its classes, and the sums of checkpoint plus log."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from pelm.arrays import Array
from pelm.batches import batched
from pelm.errors import InputError, StoreDamagedError
from pelm.head.hidden import BLOCK_ROWS, HiddenLayers
from pelm.head.recipe import Recipe
from pelm.head.sums import ClassSums, Sums
from pelm.inputs.labels import clean_label
from pelm.store import checkpoint, disk
from pelm.store.sealed import Sealed
from pelm.store.settings import Settings
from pelm.store.tables import Row, Tables

Block = tuple[Array, Array]
"""Logged rows (n, dim) and their class numbers (n,)."""


@lru_cache(maxsize=2)
def hidden_layers(recipe: Recipe) -> HiddenLayers:
    """Shared, so that a process generates the weights once."""
    return HiddenLayers(recipe)


@dataclass(frozen=True)
class Class:
    number: int
    label: str | None
    """None once it is forgotten, while its share of M cannot be removed."""
    count: int
    background: bool = False
    origins: frozenset[int] = frozenset()
    """The stores on which its samples without ids were taught."""


@dataclass(frozen=True)
class State:
    revision: str
    settings: Settings
    classes: dict[int, Class]

    @property
    def live(self) -> list[Class]:
        """The classes that have labels, in the UTF-8 order of those, which is the order of code points."""
        return sorted((c for c in self.classes.values() if c.label is not None), key=lambda c: c.label or "")

    @property
    def counts(self) -> dict[int, int]:
        return {number: entry.count for number, entry in self.classes.items()}


def read_state(tables: Tables) -> State:
    settings = Settings.from_rows(dict(tables.everything("settings")))
    try:
        classes = {
            number: Class(number, label, count, bool(background), frozenset(json.loads(origins)))
            for number, label, count, background, origins in tables.everything("classes")
        }
        labels = [entry.label for entry in classes.values() if entry.label is not None]
        if len(set(map(clean_label, labels))) != len(labels) or any(c.count < 1 for c in classes.values()):
            raise ValueError("a label or a count is wrong")
        if tables.head.checkpoint is not None and not re.fullmatch(r"checkpoint-\w{16}\.bin", tables.head.checkpoint):
            raise ValueError("the checkpoint's name is not one of pelm's")
    except (TypeError, ValueError, RecursionError, InputError) as error:
        raise StoreDamagedError(f"its classes cannot be read ({error})") from error
    return State(tables.head.revision, settings, classes)


@dataclass
class Parts:
    """What the sums are made of. It outlives its transaction, so the slow adding up holds no lock."""

    recipe: Recipe
    counts: dict[int, int]
    checkpoint: Sealed | None
    tail: Iterable[Block]

    def add_up(self) -> Sums:
        """Call it once: it lets go of the map and the tail as it goes, to keep the peak of memory low."""
        sums, self.checkpoint = checkpoint.to_sums(self.checkpoint, self.recipe.width), None
        tail, self.tail = self.tail, ()
        for rows, classes in tail:
            sums.add_rows(hidden_layers(self.recipe), rows, classes)
        if sums.classes.n != self.counts:
            raise StoreDamagedError("the checkpoint and the log do not hold the samples that the classes count")
        return sums

    def class_sums(self, columns: int) -> ClassSums:
        """P's leading columns and n. Within the embedding's width, that takes no hidden layer."""
        sums = ClassSums(columns)
        if self.checkpoint is not None:
            checkpoint.add_classes(self.checkpoint, sums)
        for rows, classes in self.tail:
            sums.add(rows if columns == self.recipe.linked else hidden_layers(self.recipe)(rows), classes)
        return sums


class Transaction:
    def __init__(
        self, folder: Path, tables: Tables, state: State, make_room: Callable[[], None] = lambda: None
    ) -> None:
        self.folder, self.tables, self.head, self._make_room = folder, tables, tables.head, make_room
        self.state = replace(state, classes=dict(state.classes))
        self.recipe = state.settings.recipe
        self.layers = hidden_layers(self.recipe)
        self.scrub = False
        """Set when embeddings were deleted on purpose, so that no trace of them may stay."""

    def put_class(self, entry: Class) -> None:
        """Write a class, or delete it if it has no samples."""
        if entry.count:
            origins = json.dumps(sorted(entry.origins))
            self.tables.put("classes", entry.number, entry.label, entry.count, int(entry.background), origins)
            self.state.classes[entry.number] = entry
        else:
            self.tables.delete("classes", "number = ?", entry.number)
            self.state.classes.pop(entry.number, None)

    def put_settings(self, settings: Settings) -> None:
        for key, value in settings.to_rows().items():
            self.tables.put("settings", key, value)
        self.state = replace(self.state, settings=settings)

    def append(self, number: int, enrolment: int, sample_id: bytes, x: bytes) -> None:
        self.head.last_seq += 1
        self.tables.insert("log", self.head.last_seq, number, enrolment, sample_id, x)

    def sums_changed(self, appended: bool = False) -> None:
        self.head.sums, self.tables.changed = disk.token(), True
        if not appended:
            self.head.epoch = disk.token()

    def log(self, where: str = "1", *values: object) -> Iterator[Row]:
        """Rows of (seq, class, enrolment, id, x), oldest first."""
        last, size = 0, self.recipe.row_bytes
        for row in self.tables.select("log", f"{where} ORDER BY seq", *values):
            if row[0] <= last or not isinstance(row[4], bytes) or len(row[4]) != size:
                raise StoreDamagedError("the log is out of order, or holds a row of the wrong size")
            last = row[0]
            yield row

    def blocks(self, log_rows: Iterable[Row]) -> Iterator[Block]:
        for batch in batched(log_rows, BLOCK_ROWS):
            rows = np.frombuffer(b"".join(row[4] for row in batch), self.recipe.row_dtype)
            yield rows.reshape(len(batch), -1), np.array([row[1] for row in batch])

    def add_to(self, sums: Sums, log_rows: Iterable[Row], sign: int = 1) -> None:
        for rows, classes in self.blocks(log_rows):
            sums.add_rows(self.layers, rows, classes, sign)

    @property
    def log_is_whole(self) -> bool:
        return self.tables.count("log") == sum(self.state.counts.values())

    def open_checkpoint(self) -> Sealed | None:
        if self.head.checkpoint is None:
            return None
        return checkpoint.read(self.folder / self.head.checkpoint, self.head.checkpoint_sha256, self.recipe.width)

    def tail(self) -> Iterator[Block]:
        return self.blocks(self.log("seq > ?", self.head.checkpoint_seq))

    def parts(self) -> Parts:
        return Parts(self.recipe, self.state.counts, self.open_checkpoint(), list(self.tail()))

    def sums(self) -> Sums:
        self._make_room()
        return Parts(self.recipe, self.state.counts, self.open_checkpoint(), self.tail()).add_up()

    def sums_from_log(self) -> Sums:
        self._make_room()
        return Parts(self.recipe, self.state.counts, None, self.blocks(self.log())).add_up()

    def write_checkpoint(self, sums: Sums) -> None:
        """Make `sums`, which must cover the whole log, the checkpoint, and let the oldest embeddings go."""
        if sums.classes.n != self.state.counts:
            raise StoreDamagedError("the sums do not hold the samples that the classes count")
        head, keep = self.head, self.state.settings.keep
        head.checkpoint, head.checkpoint_sha256 = (
            checkpoint.write(self.folder, sums, self.recipe) if sums.classes.n else (None, None)
        )
        head.checkpoint_seq, self.tables.changed = head.last_seq, True
        if keep is not None and self.tables.count("log") > keep:
            (newest_gone, *_) = next(
                self.tables.unchecked("log", "1 ORDER BY seq LIMIT 1 OFFSET ?", self.tables.count("log") - keep - 1)
            )
            self.tables.delete("log", "seq <= ?", newest_gone)
            # The newest that can no longer be undone stays, so that `undo` can say why.
            lost = self.tables.first("enrolments", "first_seq <= ? ORDER BY number DESC", newest_gone)
            self.tables.delete("enrolments", "number < ?", lost[0] if lost else 0)

    def drop_spent_ids(self) -> None:
        """With `keep` 0, ids go when their embeddings have gone. Their classes remember the origins."""
        if self.state.settings.keep != 0 or self.tables.count("ids") <= self.tables.count("log"):
            return
        where = "(class, id) NOT IN (SELECT class, id FROM log)"
        for number, origin in {(row[0], row[2]) for row in self.tables.select("ids", where)}:
            entry = self.state.classes[number]
            self.put_class(replace(entry, origins=entry.origins | {origin}))
        self.tables.delete("ids", where)
