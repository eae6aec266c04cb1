from pelm_host.research.studies.baselines import *  # noqa: F403
