"""The `pelm` command, and the tools behind it that run on a host.

`commands` parse and print. Below them, `research` and `sizing` run experiments, and all the others serve a device.
"""
