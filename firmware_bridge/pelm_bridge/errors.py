"""What can go wrong on a line that cannot on a local store."""

from pelm.errors import PelmError


class LineError(PelmError):
    """The port does not open, or the device does not answer. A change that was under way may have been made."""
