from pelm_host.research.datasets.finding import *  # noqa: F403
