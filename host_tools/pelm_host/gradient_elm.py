"""The gradient-descent ELM, under its public path."""

from pelm_host.research.gradient_elm import GradientElm

__all__ = ["GradientElm"]
