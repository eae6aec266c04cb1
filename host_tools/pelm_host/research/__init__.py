"""The tools for research: the papers' experiments, their data sets and the ELM family. No device needs them."""
