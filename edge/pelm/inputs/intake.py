"""What a store takes: pictures in a certain frame, or vectors of a certain length."""

from dataclasses import dataclass

import numpy as np

from pelm.inputs.pictures.framing import Framing
from pelm.inputs.samples import Loaded, Sample, load
from pelm.results import Region


@dataclass(frozen=True)
class Intake:
    dim: int
    """The number of values in a vector or an embedding."""
    framing: Framing | None = None
    """How a picture is fitted to the backbone. None if the store takes only vectors."""
    raw: bool = False
    """Whether a vector's length counts, and not only its direction."""
    features: tuple[str, ...] = ()
    """The headings by which a table's columns are put in order, if the store knows any."""
    is_scaled: bool = False
    """Whether the store standardises each feature."""
    keeps_pictures: bool = False
    task: str = "classify"
    exact: bool = True
    """Whether vectors are rounded to int8."""
    needs_scale: bool = False
    """Whether the first teaching has yet to fix the size at which pictures are seen."""
    regions: tuple[Region, ...] = ()

    @property
    def pictures(self) -> bool:
        return self.framing is not None

    @property
    def directions(self) -> bool:
        """Whether it takes vectors, and keeps only their directions."""
        return not (self.pictures or self.raw)

    @property
    def marks(self) -> bool:
        """Whether it is taught by marks on pictures, and not by labels."""
        return self.task == "find"

    @property
    def is_grid(self) -> bool:
        """Whether it sees a picture as a grid of cells, and not as one embedding."""
        return self.task != "classify"

    def is_picture(self, sample: Sample) -> bool:
        """A store that classifies pictures takes a flat array of its backbone's width as an embedding."""
        is_vector = isinstance(sample.source, np.ndarray) and sample.source.shape == (self.dim,)
        return self.is_grid or (self.pictures and not is_vector)

    def load(self, sample: Sample) -> Loaded:
        """Read a picture's file, or check a vector."""
        return load(sample) if self.is_picture(sample) else load(sample, self.dim, self.raw)
