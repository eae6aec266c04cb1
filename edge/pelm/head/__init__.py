"""The P-ELM head: embedding → hidden row → sums → readout. Mathematics only, with no I/O."""
