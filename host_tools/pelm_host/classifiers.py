"""The ELM family as scikit-learn classifiers, under their public path."""

from pelm_host.research.classifiers import ELMClassifier, GradientELMClassifier, OSELMClassifier, PELMClassifier

__all__ = ["ELMClassifier", "GradientELMClassifier", "OSELMClassifier", "PELMClassifier"]
