"""Match a table's headings to those that a store was made with, so that columns are never taken in the wrong order."""

import re
from collections.abc import Callable, Sequence

from pelm.errors import Argument, InputError
from pelm.inputs.parts import some

_UNIT = re.compile(r"\s*[(\[].*[)\]]\s*$")
_LEAST_SHARED_LETTERS = 3


def words_of(heading: str) -> list[str]:
    """Split a heading into small words, without a unit in brackets: `accelX (g)` gives `accel` and `x`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", _UNIT.sub("", heading) or heading)
    return re.findall(r"[^\W\d_]+|\d+", spaced.casefold())


def match_headings(headings: Sequence[str], features: Sequence[str]) -> dict[int, int]:
    """Return the index among `headings` of each feature that has just one heading of its name, or of one like it."""
    matched: dict[int, int] = {}
    spellings: list[Callable[[str], str]] = [str, str.casefold, lambda name: "".join(words_of(name))]
    for spelled in spellings:
        places: dict[str, list[int]] = {}
        taken = set(matched.values())
        for index, heading in enumerate(headings):
            if heading and index not in taken:
                places.setdefault(spelled(heading), []).append(index)
        for number, feature in enumerate(features):
            if number not in matched and len(places.get(spelled(feature), ())) == 1:
                matched[number] = places.pop(spelled(feature))[0]
    return matched


def order_of(name: str, headings: Sequence[str], features: Sequence[str]) -> list[int]:
    """Return the index among `headings` of each of the store's `features`, or refuse if that is in doubt.

    Columns that have no names on either side, or only their numbers, count by their order.
    """
    order = list(range(len(headings)))
    is_numbered = any(
        all(each in ("", str(n), str(n + 1)) for n, each in enumerate(side)) for side in (headings, features)
    )
    if len(headings) != len(features) or is_numbered or list(headings) == list(features):
        return order
    matched = match_headings(headings, features)
    spare = sorted(set(order) - set(matched.values()))
    for number in sorted(set(order) - set(matched)) if len(spare) < 100 else ():
        alike = [index for index in spare if _resembles(headings[index], features[number])]
        if len(alike) == 1 or len(spare) == 1:
            matched[number] = (alike or spare)[0]
            spare.remove(matched[number])
    missing = [number for number in order if number not in matched]
    if len(missing) > 1:
        raise InputError(
            f"This store takes {some([repr(features[number]) for number in missing])}, and {name} has "
            f"{some([repr(headings[index]) for index in spare])} in their place; give its columns in the store's "
            f"order ({some(features)}) with ",
            Argument("columns"),
            ", or rename them.",
        )
    return [matched[number] if number in matched else spare[0] for number in order]


def _resembles(heading: str, feature: str) -> bool:
    """Whether one is the other with more words, as `acc_x` is to `x`, or with more letters, as `temperature`."""
    shorter, longer = sorted((words_of(heading), words_of(feature)), key=lambda words: len("".join(words)))
    start = "".join(shorter)
    is_abbreviated = len(start) >= _LEAST_SHARED_LETTERS and start.isalpha() and "".join(longer).startswith(start)
    return bool(shorter) and (set(shorter) <= set(longer) or is_abbreviated)
