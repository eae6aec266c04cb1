"""What a store was made with, and the few settings that may change afterwards."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from pelm.backbone.description import MAPS_STEP, Description
from pelm.errors import Argument, InputError, StoreDamagedError, StoreError
from pelm.head import packed
from pelm.head.recipe import Recipe
from pelm.inputs.intake import Intake
from pelm.inputs.pictures.framing import FITS, Framing
from pelm.limits import DEFAULT_PICTURE_ROOM

TASKS = ("classify", "inspect", "find")
DEFAULT_STRICTNESS = 0.5
_CHECKPOINT_BYTES_A_SAMPLE = 3072
_UNFIXED_SIDE = 448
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
    keep_pictures: bool = False
    picture_room: int = DEFAULT_PICTURE_ROOM
    task: str = "classify"
    usual_length: float | None = None
    """In a store of directions, the length of the first vectors taught, by which later ones are checked."""

    @property
    def framing(self) -> Framing | None:
        backbone, grid = self.backbone, self.recipe.grid
        if grid is not None:
            # Until the first marks fix the side, a snapshot still needs one.
            return Framing(grid.side or _UNFIXED_SIDE, grid.side or _UNFIXED_SIDE, "whole", MAPS_STEP)
        return Framing(backbone.width, backbone.height, self.fit, backbone.step) if backbone else None

    @cached_property
    def intake(self) -> Intake:
        recipe = self.recipe
        return Intake(
            recipe.dim,
            self.framing,
            recipe.raw,
            self.features,
            recipe.scale is not None,
            self.keep_pictures,
            self.task,
            recipe.exact,
            needs_scale=recipe.grid is not None and not recipe.grid.side,
        )

    @property
    def features(self) -> tuple[str, ...]:
        """The headings of a scaled store's columns, if they are known."""
        return self.recipe.scale.features if self.recipe.scale else ()

    def identity(self) -> dict[str, Any]:
        """Return what must be equal for two stores' sums to add up, under the names that a user knows."""
        recipe, backbone = self.recipe, self.backbone
        return {
            **({"task": self.task} if self.task != "classify" else {}),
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
            **({"scale": recipe.scale.identity()} if recipe.scale else {}),
            **({"side in pixels": recipe.grid.side} if recipe.grid else {}),
        }

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self.identity(), sort_keys=True).encode()).hexdigest()

    def difference_from(self, other: "Settings") -> str | None:
        """Say in a clause why the other store's samples cannot join this one's, if they cannot."""
        ours, theirs = self.identity(), other.identity()
        if ours.get("scale") != theirs.get("scale"):
            return "it does not scale its features as this store does"
        if self.task != other.task:
            return f"its task is {other.task} and this store's is {self.task}"
        for key, value in ours.items():
            if theirs.get(key) != value:
                there, here = ("none" if side is None else side for side in (theirs.get(key), value))
                return f"its {key} is {there} and this store's is {here}"
        return None

    def with_side(self, side: int) -> "Settings":
        """Return these settings with another scale for the grid, if there is one."""
        grid = self.recipe.grid
        return replace(self, recipe=replace(self.recipe, grid=replace(grid, side=side))) if grid else self

    def changeable(self) -> dict[str, Any]:
        return {**{key: getattr(self, key) for key in CHANGEABLE}, "keep": "all" if self.keep is None else self.keep}

    def changed(self, changes: Mapping[str, Any]) -> "Settings":
        for key in changes.keys() - CHANGEABLE.keys():
            raise InputError(f"{key!r} is not a setting that can change; those are {', '.join(CHANGEABLE)}.")
        settings = replace(self, **{key: CHANGEABLE[key](value) for key, value in changes.items()})
        if settings.keep is not None and settings.recipe.grid is not None:
            raise InputError("This task needs all its samples to set its limits; leave out ", Argument("keep"), ".")
        if settings.keep_pictures and settings.backbone is None:
            raise InputError("A store of vectors has no pictures to keep; leave out ", Argument("keep_pictures"), ".")
        return settings

    def to_rows(self) -> dict[str, str]:
        values = {
            **{field.name: getattr(self, field.name) for field in fields(self)},
            "recipe": self.recipe.to_json(),
            "backbone": self.backbone and self.backbone.to_json(),
        }
        return {key: json.dumps(value) for key, value in values.items()}

    @staticmethod
    def from_rows(rows: Mapping[str, str]) -> "Settings":
        try:
            # Stores of format 2 name a scoring rule, but every store is scored alike.
            values = {key: json.loads(value) for key, value in rows.items() if key != "scoring"}
            values["recipe"] = Recipe.from_json(values["recipe"])
            values["backbone"] = values["backbone"] and Description.from_json(values["backbone"])
            settings = Settings(**values)
            settings = settings.changed(settings.changeable())
            if settings.backbone and not re.fullmatch(r"backbone-[0-9a-f]{16}\.[a-z]+", values["backbone_file"]):
                raise ValueError("the backbone's name is not one of pelm's")
            if settings.backbone and settings.backbone.dim != settings.recipe.dim:
                raise ValueError("the backbone does not fit the head")
            if (
                settings.fit not in FITS
                or settings.task not in TASKS
                or not 0 < settings.checkpoint_rows <= _MAX_TAIL_BYTES
            ):
                raise ValueError("a value is out of range")
        except InputError as error:
            raise StoreError(f"The store uses a setting that this pelm does not know. {error}") from error
        except (TypeError, ValueError, KeyError, RecursionError) as error:
            raise StoreDamagedError(f"its settings cannot be read ({error})") from error
        return settings


def checkpoint_interval(recipe: Recipe) -> int:
    """Return the rows between checkpoints: enough that one costs 3 KiB a sample, so long as they fit in RAM."""
    wanted = packed.size(recipe.width) * 4 // _CHECKPOINT_BYTES_A_SAMPLE
    return min(max(wanted, 1024), _MAX_TAIL_BYTES // recipe.row_bytes)


def _whole_number(value: object) -> int | None:
    """Parse a whole number, which may have commas between the thousands."""
    text = re.sub(r"[,_](?=\d{3}\b)", "", str(value).strip())
    return int(text) if re.fullmatch(r"[0-9]{1,15}", text) else None


def parse_keep(value: object) -> int | None:
    if str(value).strip().lower() == "all":
        return None
    if (count := _whole_number(value)) is None:
        raise InputError(Argument("keep"), f" must be a whole number from 0 up, or `all`, not {value!r}.")
    return count


def parse_strictness(value: object) -> float:
    try:
        if 0 <= (number := float(str(value))) <= 1:
            return number
    except ValueError:
        pass
    raise InputError(Argument("strictness"), f" must be from 0 (never say unknown) to 1 (always), not {value!r}.")


def _parse_keep_pictures(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise InputError(Argument("keep_pictures"), f" must be true or false, not {value!r}.")
    return word in ("true", "yes", "on", "1")


def _parse_picture_room(value: object) -> int:
    if (room := _whole_number(value)) is None:
        raise InputError(Argument("picture_room"), f" must be a whole number of bytes, not {value!r}.")
    return room


CHANGEABLE: dict[str, Callable[[object], Any]] = {
    "strictness": parse_strictness,
    "keep": parse_keep,
    "keep_pictures": _parse_keep_pictures,
    "picture_room": _parse_picture_room,
}
"""The settings that `config` may change, each with the function that checks a value for it."""
