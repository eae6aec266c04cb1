"""The papers' experiments, and rival methods to compare with."""
