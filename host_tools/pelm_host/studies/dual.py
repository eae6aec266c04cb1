from pelm_host.research.dual import *  # noqa: F403
