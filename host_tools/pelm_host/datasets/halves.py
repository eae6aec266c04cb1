from pelm_host.research.datasets.halves import *  # noqa: F403
