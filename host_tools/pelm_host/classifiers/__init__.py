"""The ELM family as scikit-learn classifiers, on the hidden layers, sums and solver that a store uses."""

from pelm.errors import require

require("sklearn", "sklearn", "pelm_host.classifiers")

from pelm_host.classifiers.estimators import ELMClassifier, GradientELMClassifier, OSELMClassifier, PELMClassifier  # noqa: E402  # noqa: E402

__all__ = ["ELMClassifier", "GradientELMClassifier", "OSELMClassifier", "PELMClassifier"]
