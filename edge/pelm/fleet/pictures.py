"""Kept pictures → class folders."""

import hashlib
import re
from collections import Counter

from pelm import disk
from pelm.batches import counted
from pelm.errors import InputError
from pelm.inputs.sources import PathName
from pelm.opening import resolved
from pelm.target import Progress, Target

# What some file system refuses or drops, and the % that stands for those.
_UNSAFE = re.compile(r'[/\\:*?"<>|%]|^[.\s]|[.\s]$|^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)).', re.IGNORECASE)
_MAX_NAME_BYTES = 200


def save_pictures(target: Target, folder: PathName, progress: Progress | None = None) -> dict[str, int]:
    """Each is named by its sample's id, so running it again fetches only those that are new."""
    root = resolved(folder)
    samples = [one for record in target.history(samples=True) for one in record.samples or () if one.picture]
    if not samples:
        raise InputError(
            f"{target.name} has kept no pictures; turn that on with `pelm config TARGET keep_pictures=true`."
        )
    names = _folder_names({sample.label for sample in samples})
    saved: Counter[str] = Counter()
    for sample in counted(samples, len(samples), progress):
        path = root / names[sample.label] / f"{bytes.fromhex(sample.id).hex()}.jpg"
        if not path.exists() and (jpeg := target.picture(sample.id)):
            path.parent.mkdir(parents=True, exist_ok=True)
            disk.replace(path, [jpeg])
        saved[sample.label] += path.exists()
    return dict(sorted(saved.items()))


def _folder_names(labels: set[str]) -> dict[str, str]:
    """A label is text, never a path. Two that a disk would take for one, or one too long, get a hash after them."""
    names = {label: _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", label) for label in labels}
    alike = Counter(name.casefold() for name in names.values())
    for label, name in names.items():
        if alike[name.casefold()] > 1 or len(name.encode()) > _MAX_NAME_BYTES:
            start = name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
            names[label] = f"{start}~{hashlib.sha256(label.encode()).hexdigest()[:6]}"
    return names
