"""Failures that a user can mend. Each message is one sentence with the cause and the fix."""


class PelmError(Exception):
    """The base of every error that pelm raises on purpose."""


class InputError(PelmError):
    """A picture, vector, label, list or setting cannot be used. Nothing was changed by it."""


class EmptyStoreError(PelmError):
    """An answer was asked of a store that has learned nothing."""


class StoreError(PelmError):
    """The store cannot be opened or cannot do what was asked. It is as it was before the call."""


class StoreBusyError(StoreError):
    """Another process held the store for too long."""


class StoreDamagedError(StoreError):
    """A checksum failed. `pelm check --repair` mends what can be mended."""


class MissingExtraError(PelmError):
    """An optional package is not installed."""
