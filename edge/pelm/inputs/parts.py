"""The training, test and validation parts of a data set, and which of them a call takes."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from pelm.errors import Argument, InputError

_WORDS = {
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
    "eval": "test",
    "val": "valid",
    "valid": "valid",
    "validation": "valid",
    "dev": "valid",
}
_SPELLED = {"train": "training", "test": "test", "valid": "validation"}
_NEXT_BEST = {"train": ("train", "valid", "test"), "test": ("test", "valid", "train")}
_DECORATED = re.compile(rf"(?:.+[_-])?({'|'.join(_WORDS)})(?:[_ -]?(?:set|data|images|split|\d+))?")
_NAMED_AT_MOST = 8


def part_called(word: str) -> str:
    """Return `train`, `test` or `valid`, or an empty string if the word names no part."""
    return _WORDS.get(word.lower(), "")


def part_of_folder(name: str) -> str:
    """Like `part_called`, but also accept names such as `seg_train` and `test_set`."""
    return _WORDS[match[1]] if (match := _DECORATED.fullmatch(name.lower())) else ""


def parts_among(parts: Iterable[str]) -> tuple[str, ...]:
    return tuple(filter(set(parts).__contains__, _SPELLED))


@dataclass(frozen=True)
class Wanted:
    part: str
    insisted: bool
    """Whether the user named the part. If not, the next best part will do."""

    def choose(self, present: Collection[str], whole: object) -> list[str]:
        """Return the parts to use, out of those that are `present` in the data set `whole`."""
        if self.part == "all":
            return list(parts_among(present))
        for part in [self.part] if self.insisted else _NEXT_BEST[self.part]:
            if part in present:
                return [part]
        raise InputError(f"{whole} has no {_SPELLED[self.part]} part; leave out ", Argument("part"), ".")

    def told(self, taken: Sequence[str], whole: object, detail: str) -> list[str]:
        """Return a warning that says which part was used, unless the user asked for it."""
        if self.insisted:
            return []
        if self.part == "all":
            choice = f"Every part of {whole} is used"
        elif taken[0] == self.part:
            choice = f"Only the {_SPELLED[self.part]} part of {whole} is used"
        else:
            choice = f"{whole} has no labelled {_SPELLED[self.part]} part, so its {_SPELLED[taken[0]]} part is used"
        return [f"{choice}{detail}; --part chooses another."]

    def keep(self, parts: Sequence[str], lines: Sequence[int], whole: object) -> tuple[list[bool], list[str]]:
        """Return whether to use each row of a list, and a warning. A row with no part is for training."""
        if not any(parts):
            if self.insisted and self.part != "all":
                self.choose((), whole)
            return [True] * len(parts), []
        taken = self.choose({part or "train" for part in parts}, whole)
        kept = [(part or "train") in taken for part in parts]
        left = [line for line, keep in zip(lines, kept, strict=True) if line and not keep]
        rest = f", which leaves out {lines_named(left)}" if left else ""
        return kept, self.told(taken, whole, rest)


def some(items: Sequence[object]) -> str:
    """List the first few items, and say how many more there are."""
    more = len(items) - _NAMED_AT_MOST
    return ", ".join(map(str, items[:_NAMED_AT_MOST])) + (f" and {more:,} more" if more > 0 else "")


def lines_named(lines: Sequence[int]) -> str:
    return f"line{'s' if len(lines) > 1 else ''} {some(lines)}"
