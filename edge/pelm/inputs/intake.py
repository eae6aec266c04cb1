"""What a store takes: pictures in a certain frame, or vectors of a certain length."""

from dataclasses import dataclass

import numpy as np

from pelm.inputs.pictures.framing import Framing
from pelm.inputs.samples import Loaded, Sample, load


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

    @property
    def pictures(self) -> bool:
        return self.framing is not None

    def is_picture(self, sample: Sample) -> bool:
        """A store of pictures takes a flat array of its backbone's width as an embedding."""
        return self.pictures and not (isinstance(sample.source, np.ndarray) and sample.source.shape == (self.dim,))

    def load(self, sample: Sample) -> Loaded:
        """Read a picture's file, or check a vector."""
        return load(sample) if self.is_picture(sample) else load(sample, self.dim, self.raw)
