"""Samples that wait for their commit. Past a few megabytes they wait in a temporary file."""

import struct
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress

import cbor2

from pelm.errors import StoreError
from pelm.limits import STAGED_IN_MEMORY_BYTES
from pelm.store.rows import Entry

_LENGTH = struct.Struct("<I")


class Staging:
    def __init__(self) -> None:
        self.count = 0
        self._end = 0
        self._file = tempfile.SpooledTemporaryFile(STAGED_IN_MEMORY_BYTES)  # noqa: SIM115

    def add(self, entries: Iterable[Entry]) -> None:
        """If `entries` raises, none of them is added."""
        count = self.count
        self._file.seek(self._end)
        for entry in entries:
            # A file's name need not be UTF-8.
            record = cbor2.dumps(entry._replace(name=entry.name.encode(errors="replace").decode()))
            try:
                self._file.write(_LENGTH.pack(len(record)) + record)
            except OSError as error:
                raise _no_room(error) from error
            count += 1
        try:
            self._file.flush()
        except OSError as error:
            raise _no_room(error) from error
        self.count, self._end = count, self._file.tell()

    def __iter__(self) -> Iterator[Entry]:
        self._file.seek(0)
        for _ in range(self.count):
            (length,) = _LENGTH.unpack(self._file.read(_LENGTH.size))
            yield Entry(*cbor2.loads(self._file.read(length)))

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()


def _no_room(error: OSError) -> StoreError:
    return StoreError(f"The temporary folder failed ({error}); set TMPDIR to one with room.")
