"""The largest inputs that pelm takes, which docs/inputs.md lists for users, and the portions in which it works."""

MAX_WIDTH = 16_384
"""Columns of a hidden row, and units of one layer. M then takes 1 GiB in memory."""
MAX_DIM = 65_536
"""Values in a vector. 127 times this stays below 2**24, so float32 projects an int8 vector exactly."""
MAX_WEIGHTS = 2**28
MAX_DEPTH = 8
MAX_GRID_SIDE = 1152
"""The inspect and find tasks see a picture with at most the area of a square of so many pixels."""
MAX_CLASSES = 10_000
MAX_LABEL_BYTES = 255
MAX_PIXELS = 300_000_000
MAX_PICTURE_BYTES = 2**30
MAX_NPZ_BYTES = 16 * 2**30
"""The inflated size of `x`. It is read a row at a time, so this bounds time, not memory."""
MAX_NPZ_HELD_BYTES = 2**30
"""What must be held whole: `y`, and an `x` saved in Fortran order."""
MAX_CSV_BYTES = 256 * 2**20
MAX_FOLDER_DEPTH = 32
MAX_BACKBONE_BYTES = 2**31
MAX_BACKUP_BYTES = 64 * 2**30
MAX_SAMPLE_BYTES = 15 * 2**20
"""The payload of one picture's grid."""
MAX_REGIONS = 256
MAX_CAMERA = 255
INBOX_FRAMES = 200
INBOX_BYTES = 16 * 2**20
INBOX_DAYS = 14

DEFAULT_PICTURE_ROOM = 256 * 2**20
"""Bytes that kept pictures may take, unless the store is told another number."""

BATCH_ROWS = 1024
"""Samples in one commit of `learn`."""
STAGED_IN_MEMORY_BYTES = 8 * 2**20
"""Past this, samples wait for their commit in a temporary file."""
PICTURES_AT_ONCE = 16
VECTORS_AT_ONCE = 512
"""In one batch of answers."""
BACKBONE_GIVES_WAY_BYTES = 4 * 2**20
"""Beside an M larger than this, the backbone is unloaded. Loading it again takes less time than adding up that M."""
