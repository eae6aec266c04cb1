"""`Setup`: the options of `pelm init`, as one object."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pelm.backbone.description import Description
from pelm.errors import Argument, InputError, MissingExtraError
from pelm.head.recipe import DEFAULT_HIDDEN, HeadOptions
from pelm.inputs.pictures.framing import FITS
from pelm.limits import DEFAULT_PICTURE_ROOM
from pelm.settings import CHANGEABLE, TASKS, Settings, checkpoint_interval

# M grows with the square of the width, and random units add little to a wide embedding.
_USUAL_WIDTH = 2432


@dataclass(frozen=True)
class Setup(HeadOptions):
    """What a new store is made with. Each field is the flag of `pelm init` that has its name."""

    backbone: str | os.PathLike[str] | None = None
    """A backbone file, or None for vectors. `pelm_export.backbone_file` turns a hub name into a file."""
    dim: int | None = None
    task: str = "classify"
    keep: int | str = "all"
    fit: str | None = None
    """None is `whole`, except that a `rebuild` on the same backbone keeps the store's own."""
    keep_pictures: bool = False
    picture_room: int = DEFAULT_PICTURE_ROOM
    """The bytes that kept pictures may take."""

    @property
    def backbone_file(self) -> Path | None:
        if self.backbone is None or self.backbone == "none":
            return None
        return Path(self.backbone if os.path.lexists(self.backbone) else os.path.expanduser(self.backbone))

    def changed(self, options: Mapping[str, Any]) -> "Setup":
        """Return a copy with some options replaced."""
        for name in options.keys() - vars(self).keys():
            raise InputError(f"{name!r} is not an option of a store; those are {', '.join(vars(self))}.")
        return replace(self, **options)

    def with_preset(self, preset: "Setup") -> "Setup":
        """Return a copy with a preset's backbone and, to classify, its hidden units. It has no say in other options."""
        return replace(self, backbone=preset.backbone, hidden=preset.hidden if self.task == "classify" else self.hidden)

    def hidden_for(self, backbone_dim: int | None) -> int:
        """Return the hidden units. By default they fill the head up to its usual width behind a backbone."""
        if self.hidden is not None:
            return self.hidden
        return DEFAULT_HIDDEN if backbone_dim is None else min(max(_USUAL_WIDTH - backbone_dim, 0), DEFAULT_HIDDEN)

    def settings(self, backbone: Description | None) -> Settings:
        """Check every option, and return the settings of a store with that backbone."""
        from pelm.tasks import task_type

        if (fit := "whole" if self.fit is None else self.fit) not in FITS:
            raise InputError(Argument("fit"), f" must be {' or '.join(FITS)}, not {self.fit!r}.")
        if self.task not in TASKS:
            raise InputError(Argument("task"), f" must be {', '.join(TASKS)}, not {self.task!r}.")
        if backbone is None and self.task != "classify":
            raise InputError(f"The {self.task} task needs pictures; give a ", Argument("backbone"), ".")
        if backbone is not None and backbone.task != self.task:
            raise InputError(
                f"This backbone file is for the {backbone.task} task; make one with `pelm export backbone NAME --task "
                f"{self.task}`, or give its name in place of the file."
            )
        dim = self._dim(backbone)
        hidden = self.hidden_for(dim if backbone else None) if self.task == "classify" else self.hidden
        recipe = task_type(self.task).recipe(replace(self, hidden=hidden), dim, backbone)
        if backbone is not None and backbone.spread:
            recipe = replace(recipe, spread=backbone.spread)
        if recipe.grid is not None and fit != "whole":
            raise InputError(f"The {self.task} task sees the whole picture; leave out ", Argument("fit"), ".")
        settings = Settings(recipe, backbone, None, None, fit, None, checkpoint_interval(recipe), task=self.task)
        options = {name: value for name, value in vars(self).items() if name in CHANGEABLE}
        # Marks are corrected on their pictures, and another scale is rebuilt from them.
        return settings.changed(options | ({"keep_pictures": True} if settings.intake.marks else {}))

    def _dim(self, backbone: Description | None) -> int:
        if backbone is not None:
            if self.raw or self.scale is not None or self.dim not in (None, backbone.dim):
                raise InputError(
                    Argument("dim"),
                    " and ",
                    Argument("raw"),
                    " are for vectors; add ",
                    Argument("backbone", "none"),
                    ", or leave them out.",
                )
            return backbone.dim
        if self.dim is not None:
            return self.dim
        if self.scale is not None:
            return self.scale.dim
        raise InputError("A store with no backbone needs ", Argument("dim"), ", the number of values in each vector.")


def preset_provider() -> Any:
    """Load the package that has the presets: `preset(name)` and `backbone_file(name, task)`.

    It is a plug-in, because it downloads and converts networks, and a device may not have it.
    """
    from importlib.metadata import entry_points

    for entry in entry_points(group="pelm.presets"):
        return entry.load()
    raise MissingExtraError(
        "Presets need pelm's host tools; run `pip install .` in pelm's folder, or give a backbone file."
    )
