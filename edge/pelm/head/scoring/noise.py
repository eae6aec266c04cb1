"""How much of a class's distance from the others is only the noise of a mean of few samples."""

import numpy as np

from pelm.arrays import Array
from pelm.head.solver import Solver

# However noisy its mean, at least this share of a class's squared length is taken as real.
_LEAST_SIGNAL = 0.5


def sample_noise(solver: Solver) -> float:
    """q: the squared distance of a new sample from its class's true mean, in the metric A⁻¹ of a cosine readout.

    The samples that made A lie closer, at v, since A has fitted them. Leaving one out gives v/(1 − v).
    """
    freedom = sum(solver.classes.n.values()) - len(solver.classes.n)
    if freedom == 0:
        return 0.0
    fitted = min(max(solver.fitted_directions() / freedom, 0.0), 1 - 1e-9)
    return fitted / (1 - fitted)


def signal_shares(solver: Solver, numbers: list[int], squared_lengths: Array) -> Array:
    """(classes,) the share of each L² that is left without the noise of its mean, which is q/n."""
    n = np.array([solver.classes.n[number] for number in numbers])
    noise_share = sample_noise(solver) / (n * np.where(squared_lengths > 0, squared_lengths, np.inf))
    return np.asarray(np.maximum(1 - noise_share, _LEAST_SIGNAL))
