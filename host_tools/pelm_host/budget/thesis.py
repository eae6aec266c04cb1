"""The thesis's account of storage and cost (Di Febbo 2019, section 3.1.3), as it is printed.

wb is the network's parameters, hn the hidden units, c the classes and bs the samples in a batch.
"""

import math

ELEMENT_BYTES = 4
"""The thesis counts elements. They are float32 in its implementation."""


def pelm_elements(wb: int, hn: int, c: int) -> int:
    return wb + hn * hn + 2 * c * hn


def ar1_elements(wb: int, hn: int, c: int) -> int | None:
    """Return AR1's side of Eq. 3.2, or None if the network is smaller than the output layer that it subtracts."""
    return 2 * (wb - c * hn) + c * hn if wb >= c * hn else None


def crossing(wb: int, ar1: int, c: int) -> int:
    """Return the largest hn at which P-ELM stores no more than AR1's `ar1` elements."""
    return math.isqrt(c * c + ar1 - wb) - c


def permanent_elements(wb: int, hn: int, c: int, inputs: int) -> dict[str, int]:
    """Eq. 3.2 is the sum of these without the input weights and the biases."""
    return {"cnn": wb, "input_weights": hn * inputs, "biases": hn, "beta": c * hn, "m": hn * hn, "p": hn * c}


def temporary_elements(hn: int, c: int, bs: int, sample_values: int) -> dict[str, int]:
    return {"x": bs * sample_values, "t": bs * c, "h": bs * hn}


def operations(hn: int, c: int, bs: int) -> dict[str, int]:
    """Table 3.5. The first four are done for each batch, the last two for each solve."""
    return {
        "hth": hn * hn * bs,
        "add_to_m": hn * hn,
        "htt": hn * bs * c,
        "add_to_p": hn * c,
        "inverse": hn**3,
        "inverse_times_p": hn * hn * c,
    }
