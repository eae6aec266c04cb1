"""`pelm doctor`: checks of this machine, each of which says how to mend what it finds."""
