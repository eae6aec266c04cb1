"""Answering: the one owner of M and its factor, and what is worked out from the sums."""
