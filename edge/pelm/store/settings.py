"""Moved to `pelm.settings`."""

import sys

from pelm import settings

sys.modules[__name__] = settings
