"""What is small in a store: its settings and its classes."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from pelm.errors import InputError, StoreDamagedError
from pelm.inputs.labels import clean_label
from pelm.settings import Settings
from pelm.store.rows import KINDS, Class, Identity, Residue
from pelm.store.schema import Header
from pelm.store.tables import Row, Tables


@dataclass(frozen=True)
class State:
    revision: str
    sums: str
    """A token that is new whenever M, P or n change."""
    format_version: int
    settings: Settings
    classes: dict[int, Class]
    residues: dict[int, Residue]
    identities: dict[bytes, Identity] = field(default_factory=dict, compare=False)
    """Empty until a transaction needs them, which an answer never does."""

    @cached_property
    def live(self) -> list[Class]:
        """In the UTF-8 order of their labels, which is the order of code points."""
        return sorted(self.classes.values(), key=lambda entry: entry.label)

    @cached_property
    def counts(self) -> dict[int, int]:
        """n, residues included."""
        return {number: entry.count for number, entry in (self.classes | self.residues).items()}


def read_state(tables: Tables, header: Header) -> State:
    settings = Settings.from_rows(dict(tables.everything("settings")))
    classes, residues = parse_classes(tables.everything("classes"))
    return State(header.revision, header.sums, tables.layout.version, settings, classes, residues)


def parse_classes(rows: Iterable[Row]) -> tuple[dict[int, Class], dict[int, Residue]]:
    classes: dict[int, Class] = {}
    residues: dict[int, Residue] = {}
    try:
        for number, label, count, kind, origins in rows:
            if number < 1 or count < 1 or kind not in KINDS:
                raise ValueError("a number, a count or a kind is wrong")
            if label is None:
                residues[number] = Residue(number, count, frozenset(map(int, json.loads(origins))))
                continue
            # A label is checked, and then kept as it was stored: cleaned again, two of them could become one.
            clean_label(label)
            classes[number] = Class(number, label, count, kind, frozenset(map(int, json.loads(origins))))
        if len({entry.label for entry in classes.values()}) != len(classes):
            raise ValueError("two have one label")
    except (TypeError, ValueError, RecursionError, InputError) as error:
        raise StoreDamagedError(f"its classes cannot be read ({error})") from error
    return classes, residues


def class_row(entry: Class | Residue) -> Row:
    label, kind = (entry.label, entry.kind) if isinstance(entry, Class) else (None, "thing")
    return entry.number, label, entry.count, kind, json.dumps(sorted(entry.origins))
