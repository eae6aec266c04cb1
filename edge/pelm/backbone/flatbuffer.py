"""Just enough FlatBuffers to read a TFLite file's metadata, since `tflite-runtime` comes with no schema."""

import mmap
import struct
from pathlib import Path

# Field numbers in TFLite's schema.
_MODEL_BUFFERS, _MODEL_METADATA = 4, 6
_METADATA_NAME, _METADATA_BUFFER = 0, 1
_BUFFER_DATA = 0


def is_tflite(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(8)[4:] == b"TFL3"


def read_metadata(path: Path, key: str) -> str | None:
    """Raises ValueError if the file is cut short or malformed."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:

        def number(at: int, kind: str = "<I") -> int:
            return int(struct.unpack_from(kind, data, at)[0])

        def field(table: int, index: int) -> int | None:
            slots, slot = table - number(table, "<i"), 4 + 2 * index
            offset = number(slots + slot, "<H") if slot < number(slots, "<H") else 0
            return table + offset if offset else None

        def vector(table: int, index: int, item_bytes: int) -> range:
            """Where each item starts."""
            if (at := field(table, index)) is None:
                return range(0)
            at += number(at)
            return range(at + 4, at + 4 + item_bytes * number(at), item_bytes)

        def content(table: int, index: int) -> bytes:
            span = vector(table, index, 1)
            return data[span.start : span.stop]

        try:
            for pointer in vector(number(0), _MODEL_METADATA, 4):
                entry = pointer + number(pointer)
                if content(entry, _METADATA_NAME) == key.encode():
                    index = field(entry, _METADATA_BUFFER)
                    buffer = vector(number(0), _MODEL_BUFFERS, 4)[number(index) if index else 0]
                    return content(buffer + number(buffer), _BUFFER_DATA).decode()
        except (struct.error, IndexError) as error:
            raise ValueError("it is cut short or malformed") from error
    return None
