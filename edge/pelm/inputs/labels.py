"""Cleaning and comparing labels. A label is only ever text: never a path, markup or a formula."""

import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import astuple
from typing import Any

import numpy as np

from pelm import limits
from pelm.errors import InputError
from pelm.results import Mark

# Controls, surrogates, and line and paragraph separators. Joiners stay: scripts and emoji need them.
_REFUSED_CATEGORIES = {"Cc", "Cs", "Zl", "Zp"}
_DIRECTION_OVERRIDES = set("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")
# White space, of which U+3000 is the last, and the invisible marks that come along with pasted text.
_PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\ufeff\u200b\u200e\u200f"


def clean_label(label: str) -> str:
    """Return the label trimmed and in NFC. Cleaning it again changes nothing, so a stored label stays as it is."""
    if not isinstance(label, str):
        raise InputError(f"A label must be text, not {type(label).__name__}; pass str(label).")
    text = unicodedata.normalize("NFC", label.strip(_PADDING))
    if all(unicodedata.category(character) in ("Cf", "Zs") for character in text):
        raise InputError("The label is empty; give the class a name.")
    for character in text:
        if unicodedata.category(character) in _REFUSED_CATEGORIES or character in _DIRECTION_OVERRIDES:
            raise InputError(
                f"The label {text[:40]!r} holds a control character or a byte that is not UTF-8 "
                f"({character!a}); remove it."
            )
    if len(text.encode()) > limits.MAX_LABEL_BYTES:
        raise InputError(f"The label {text[:40]!r}... is over {limits.MAX_LABEL_BYTES} bytes; shorten it.")
    return text


def label_text(value: object) -> str:
    """Convert a label given as text, UTF-8 bytes or a whole number into clean text."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    elif isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, str | int):
        raise InputError(f"{value!r} is neither text nor a whole number; give class labels.")
    return clean_label(str(value))


def look_of(label: str) -> str:
    return " ".join(label.casefold().split())


def case_warnings(new_labels: Iterable[str], known_labels: Iterable[str]) -> list[str]:
    """Return a warning for each new label that differs from another only by case or spacing."""
    known = set(known_labels)
    seen = {look_of(label): label for label in known}
    warnings = []
    for label in dict.fromkeys(new_labels):
        twin = seen.setdefault(look_of(label), label)
        if twin != label and label not in known:
            warnings.append(f"{label!r} differs from {twin!r} only by case or spacing, and is a separate class.")
    return warnings


def clean_marks(marks: Iterable[Mark | Sequence[Any]]) -> tuple[Mark, ...]:
    """Check marks from a caller, who may give each as (label, x, y, w, h). A repeated mark counts once."""
    return tuple(dict.fromkeys(map(_clean_mark, marks)))


def _clean_mark(mark: Mark | Sequence[Any]) -> Mark:
    with suppress(TypeError, ValueError):
        label, *numbers = astuple(mark) if isinstance(mark, Mark) else mark
        x, y, w, h = map(float, numbers)
        if 0 <= x <= 1 and 0 <= y <= 1 and 0 < w <= 1 and 0 < h <= 1:
            return Mark(label_text(label), x, y, w, h)
    raise InputError(
        f"{mark!r} is not a mark; give Mark(label, x, y, w, h), with the centre and size as fractions of the picture."
    )
