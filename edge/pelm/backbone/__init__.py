"""The frozen CNN: what a backbone file says of itself, and the runtimes that run it."""
