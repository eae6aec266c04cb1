"""What a store was made with, and the few settings that may change afterwards."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pelm.backbone.description import Description
from pelm.errors import InputError, StoreDamagedError, StoreError
from pelm.head import packed
from pelm.head.recipe import Recipe
from pelm.inputs.framing import FITS, Framing

DEFAULT_STRICTNESS = 0.5
_CHECKPOINT_BYTES_A_SAMPLE = 3072
_MAX_TAIL_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Settings:
    recipe: Recipe
    backbone: Description | None
    backbone_file: str | None
    backbone_sha256: str | None
    fit: str
    keep: int | None
    """How many embeddings stay in the log after their checkpoint. None keeps all."""
    checkpoint_rows: int
    strictness: float = DEFAULT_STRICTNESS

    @property
    def framing(self) -> Framing | None:
        return Framing(self.backbone.width, self.backbone.height, self.fit) if self.backbone else None

    def identity(self) -> dict[str, Any]:
        """What must be equal for two stores' sums to add up, under the names that a user knows."""
        recipe, backbone = self.recipe, self.backbone
        return {
            "backbone": backbone and f"weights {backbone.source}",
            **(backbone.identity() if backbone else {}),
            "fit": backbone and self.fit,
            "dim": recipe.dim,
            "width": recipe.width,
            "seed": recipe.seed,
            "dtype": recipe.dtype,
            "raw": recipe.raw,
            "input scale": recipe.input_scale,
            "direct link": recipe.direct_link,
            "hidden layers": recipe.to_json()["layers"],
        }

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self.identity(), sort_keys=True).encode()).hexdigest()

    def changeable(self) -> dict[str, Any]:
        return {"strictness": self.strictness, "keep": "all" if self.keep is None else self.keep}

    def changed(self, changes: Mapping[str, Any]) -> "Settings":
        parsers = {"strictness": parse_strictness, "keep": parse_keep}
        for key in changes.keys() - parsers.keys():
            raise InputError(f"{key!r} is not a setting that can change; those are {' and '.join(parsers)}.")
        parsed: dict[str, Any] = {key: parsers[key](value) for key, value in changes.items()}
        return replace(self, **parsed)

    def to_rows(self) -> dict[str, str]:
        fields = {
            **{name: getattr(self, name) for name in self.__dataclass_fields__},
            "recipe": self.recipe.to_json(),
            "backbone": self.backbone and self.backbone.to_json(),
        }
        return {key: json.dumps(value) for key, value in fields.items()}

    @staticmethod
    def from_rows(rows: Mapping[str, str]) -> "Settings":
        try:
            fields = {key: json.loads(value) for key, value in rows.items()}
            fields["recipe"] = Recipe.from_json(fields["recipe"])
            fields["backbone"] = fields["backbone"] and Description.from_json(fields["backbone"])
            settings = Settings(**fields)
            settings = settings.changed(settings.changeable())
            if settings.backbone and not re.fullmatch(r"backbone-[0-9a-f]{16}\.[a-z]+", fields["backbone_file"]):
                raise ValueError("the backbone's name is not one of pelm's")
            if settings.backbone and settings.backbone.dim != settings.recipe.dim:
                raise ValueError("the backbone does not fit the head")
            if settings.fit not in FITS or not 0 < settings.checkpoint_rows <= _MAX_TAIL_BYTES:
                raise ValueError("a value is out of range")
        except InputError as error:
            raise StoreError(f"The store uses a setting that this pelm does not know. {error}") from error
        except (TypeError, ValueError, KeyError, RecursionError) as error:
            raise StoreDamagedError(f"its settings cannot be read ({error})") from error
        return settings


def checkpoint_interval(recipe: Recipe) -> int:
    """Rows between checkpoints: enough that one costs the card 3 KiB a sample, while the tail fits in RAM."""
    wanted = packed.size(recipe.width) * 4 // _CHECKPOINT_BYTES_A_SAMPLE
    return min(max(wanted, 1024), _MAX_TAIL_BYTES // recipe.row_bytes)


def parse_keep(value: object) -> int | None:
    text = re.sub(r"[,_](?=\d{3}\b)", "", str(value).strip().lower())
    if text != "all" and not re.fullmatch(r"[0-9]{1,15}", text):
        raise InputError(f"keep must be a whole number from 0 up, or `all`, not {value!r}.")
    return None if text == "all" else int(text)


def parse_strictness(value: object) -> float:
    try:
        if 0 <= (number := float(str(value))) <= 1:
            return number
    except ValueError:
        pass
    raise InputError(f"strictness must be from 0 (never say unknown) to 1 (always), not {value!r}.")
