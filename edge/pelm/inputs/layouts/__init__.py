"""The ways in which people and other tools lay out labelled pictures. Each has a small `entries.Reader`."""
