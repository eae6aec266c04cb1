"""The `pelm` command, and the tools behind it that run on a host."""
