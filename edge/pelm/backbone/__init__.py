"""The frozen network: the description inside a backbone file, and the runtimes that run it."""
