"""Data sets: the ways in which people and labelling tools lay out labelled pictures."""
