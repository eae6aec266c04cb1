"""Will it fit? Flash, RAM, wear and serial time, worked out with no model, network or device."""

from pelm_host.budget.fit import Verdict, check_store

__all__ = ["Verdict", "check_store"]
