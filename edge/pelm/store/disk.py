"""Moved to `pelm.disk`."""

import sys

from pelm import disk

sys.modules[__name__] = disk
