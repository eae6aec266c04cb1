"""What can go wrong on a line that cannot on a local store."""

from pelm.errors import PelmError


class LineError(PelmError):
    """The port does not open, or the device does not answer. A change that was under way may have been made."""


class OlderDeviceError(LineError):
    """The device runs an older pelm, which lacks something that this one needs. Nothing was changed."""


class IncompleteError(LineError):
    """The device has lost the earlier parts of an enrolment or a file, as when it restarts."""
