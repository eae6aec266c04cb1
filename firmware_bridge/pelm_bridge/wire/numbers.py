"""The protocol's fixed numbers. Firmware depends on them for good; docs/protocol.md explains each."""

from enum import IntEnum

from pelm.operations import OPERATIONS

PROTOCOL = 1
GROUP = 77
OS_GROUP, OS_ECHO, OS_PARAMETERS = 0, 0, 6

CALL_PATH, PEER_HEADER = "/line", "Pelm-Peer"
"""Where the same commands are posted over HTTP, and the header by which a client keeps its jobs and batch apart."""

MAX_MESSAGE_BYTES = 16_384
MAX_UPLOAD_BYTES = 17 * 2**20
"""One step of a sync may take 16 MiB."""
MAX_DEPTH = 8
MAX_ITEMS = 8192
"""CBOR items in one message, which bounds the memory that decoding it takes."""
MAX_UPLOAD_ITEMS = 2**17
"""The same for a request that is uploaded, which may hold thousands of marks."""
MAX_SAMPLES = 256
"""The most samples in one request."""
MAX_FRAMES = 1000
MAX_FILMING_MS = 600_000
MIN_PAGE_BYTES, DEFAULT_PAGE_BYTES = 128, 1024
DEFAULT_WAIT_MS, MAX_WAIT_MS = 1500, 2000
"""How long a reply may wait for its job. Stock clients give up after 2.5 s."""
BLOCK_BYTES = 2**16
"""How much of a file crosses in one request or reply."""
MAX_NAME_BYTES = 1024


class Command(IntEnum):
    """The commands that are not rows of `pelm.operations`, which gives the others their numbers."""

    HELLO = 0
    ERROR = 1
    JOB = 2
    CANCEL = 3
    UPLOAD = 4
    ENROLL = 5
    STAGE = 6
    PREDICT = 7
    SNAPSHOT = 16
    KNOWN = 17
    EVENTS = 18
    CHALLENGE = 19
    EXCHANGE = 29
    BACKUP = 30
    RESTORE = 31


NAMES = {command.value: command.name.lower() for command in Command} | {
    operation.number: operation.name for operation in OPERATIONS.values()
}
QUICK = frozenset(operation.number for operation in OPERATIONS.values() if operation.is_quick)
"""These have a queue of their own. The other commands that use the store are done one at a time."""


class Rc(IntEnum):
    FAILED = 1
    MALFORMED = 2
    UNKNOWN_COMMAND = 3
    TOO_LARGE = 4
    BUSY = 5
    READ_ONLY = 6
    NOT_PERMITTED = 7
    BAD_UPLOAD = 8
    NO_JOB = 9
    NO_BATCH = 10
    CANCELLED = 11
    BAD_INPUT = 12
    EMPTY_STORE = 13
    STORE_FAILED = 14
    STORE_BUSY = 15
    STORE_DAMAGED = 16
    MISSING_EXTRA = 17
    NO_CAMERA = 18
    CAMERA_FAILED = 19
    NO_MEMORY = 20
    NEEDS_KEY = 21
    BAD_KEY = 22
    NOT_SHARED = 23
    BACKBONE_FAILED = 24


SMP_UNKNOWN, SMP_NOT_SUPPORTED, SMP_TOO_NEW = 1, 8, 13
SMP_RC = {
    Rc.NO_MEMORY: 2,
    **dict.fromkeys([Rc.MALFORMED, Rc.BAD_INPUT], 3),
    **dict.fromkeys([Rc.NO_JOB, Rc.NO_BATCH, Rc.NO_CAMERA], 5),
    Rc.EMPTY_STORE: 6,
    Rc.TOO_LARGE: 7,
    Rc.UNKNOWN_COMMAND: SMP_NOT_SUPPORTED,
    **dict.fromkeys([Rc.BAD_UPLOAD, Rc.STORE_DAMAGED], 9),
    **dict.fromkeys([Rc.BUSY, Rc.STORE_BUSY], 10),
    **dict.fromkeys([Rc.READ_ONLY, Rc.NOT_PERMITTED, Rc.NEEDS_KEY, Rc.BAD_KEY, Rc.NOT_SHARED], 11),
}
"""SMP's own nearest numbers, for its first version, which has no errors by group."""


class Refusal(Exception):
    """A numbered error. Its `args` are the parts of its sentence, as a PelmError's are."""

    def __init__(self, rc: int, *parts: object) -> None:
        super().__init__(*parts)
        self.rc = rc

    def __str__(self) -> str:
        return "".join(map(str, self.args))
