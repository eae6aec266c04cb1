"""`pelm demo`."""
