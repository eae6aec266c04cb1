"""The gradient-descent ELM, under its public path."""

from pelm_host.research.gradient_elm import DEFAULT_RATE as DEFAULT_RATE
from pelm_host.research.gradient_elm import GradientElm

__all__ = ["GradientElm"]
