"""Moved to `pelm_host.research`."""
