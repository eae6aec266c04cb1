"""`pelm doctor`: what on this machine stands in pelm's way, each with its fix."""

from pelm_host.doctor.examination import examine

__all__ = ["examine"]
