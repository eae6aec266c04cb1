"""How much of a class's distance from the others is only the noise of a mean of few samples."""

import math
from dataclasses import dataclass

import numpy as np

from pelm.arrays import Array
from pelm.head.solver import Solver

# However noisy its mean, at least this share of a class's squared length is taken as real.
_LEAST_SIGNAL = 0.5


@dataclass(frozen=True)
class Noise:
    """In the metric A⁻¹ of a cosine readout."""

    directions: float
    """In how many the samples have been seen to scatter."""
    of_sample: float
    """q: the squared distance of a new sample from its class's true mean. 0 if each class has one sample."""

    @staticmethod
    def of(solver: Solver) -> "Noise":
        freedom = sum(solver.classes.n.values()) - len(solver.classes.n)
        if freedom == 0:
            return Noise(0.0, 0.0)
        # The samples that made A lie at v, which is closer, since A has fitted them. Leaving one out gives v/(1 − v).
        fitted = min(max(solver.fitted_directions() / freedom, 0.0), 1 - 1e-9)
        return Noise(fitted * freedom, fitted / (1 - fitted))

    def signal_shares(self, squared_lengths: Array, n: Array) -> Array:
        """(classes,) the share of each L² that is left without the noise of a mean of n samples, which is q/n."""
        noise_share = self.of_sample / (n * np.where(squared_lengths > 0, squared_lengths, np.inf))
        return np.asarray(np.maximum(1 - noise_share, _LEAST_SIGNAL))

    def blur(self, squared_lengths: Array) -> float:
        """A sample's noise over a usual class's L², which counts more as the classes span more of its directions."""
        usual = float(np.median(squared_lengths))
        if usual <= 0 or self.directions <= 0:
            return math.inf
        return self.of_sample / usual * math.sqrt((len(squared_lengths) - 1) / self.directions)
