"""`Setup`: the options of `pelm init`, as one object."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pelm.errors import Argument, InputError
from pelm.head.recipe import DEFAULT_HIDDEN, Recipe, make_recipe
from pelm.limits import DEFAULT_KEEP, DEFAULT_PICTURE_ROOM

if TYPE_CHECKING:
    from pelm.backbone.description import Description
    from pelm.head.scale import Scale
    from pelm.settings import Settings


@dataclass(frozen=True)
class Setup:
    """What a new store is made with. Each field is the flag of `pelm init` that has its name."""

    backbone: str | os.PathLike[str] | None = None
    """A backbone file, or None for vectors. `pelm_export.backbone_file` turns a hub name into a file."""
    dim: int | None = None
    hidden: int = DEFAULT_HIDDEN
    dtype: str | None = None
    readout: str = "cosine"
    seed: int = 0
    keep: int | str = DEFAULT_KEEP
    fit: str = "crop"
    depth: int = 1
    activation: str = "relu"
    weights: str = "sign"
    direct_link: bool = True
    raw: bool = False
    divide_by: float = 1.0
    c: float | None = None
    keep_pictures: bool = False
    picture_room: int = DEFAULT_PICTURE_ROOM
    """The bytes that kept pictures may take."""
    scale: "Scale | None" = None
    """Each feature's centre and scale, as `--scale-from` finds them."""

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

    def recipe(self, dim: int) -> Recipe:
        """Return the head for embeddings or vectors of `dim` values."""
        return make_recipe(
            dim,
            hidden=self.hidden,
            depth=self.depth,
            activation=self.activation,
            weights=self.weights,
            direct_link=self.direct_link,
            raw=self.raw,
            divide_by=self.divide_by,
            dtype=self.dtype,
            readout=self.readout,
            c=self.c,
            seed=self.seed,
            scale=self.scale,
        )

    def settings(self, backbone: "Description | None") -> "Settings":
        """Check every option, and return the settings of a store with that backbone."""
        from pelm.inputs.pictures.framing import FITS
        from pelm.settings import Settings, checkpoint_interval

        if self.fit not in FITS:
            raise InputError(Argument("fit"), f" must be {' or '.join(FITS)}, not {self.fit!r}.")
        recipe = self.recipe(self._dim(backbone))
        settings = Settings(recipe, backbone, None, None, self.fit, None, checkpoint_interval(recipe))
        return settings.changed(
            {
                "keep": self.keep,
                "keep_pictures": self.keep_pictures,
                "picture_room": self.picture_room,
            }
        )

    def _dim(self, backbone: "Description | None") -> int:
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
