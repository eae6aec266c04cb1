"""What was taught, as people read it: enrolments, samples and kept pictures."""

import hashlib
import re
from collections import Counter, defaultdict
from datetime import datetime, timezone
from typing import Protocol

from pelm import disk
from pelm.batches import Progress, batched, counted
from pelm.disk import resolved
from pelm.errors import InputError
from pelm.inputs.sources import PathName
from pelm.results import EnrolmentRecord, SampleRecord
from pelm.store.corrections import find, find_class, records
from pelm.store.reader import Reading
from pelm.store.rows import SampleRow

_ROWS_AT_ONCE = 256


def history(store: Reading, label: str | None, with_samples: bool) -> list[EnrolmentRecord]:
    """List the enrolments, newest first. The order is that in which the store got them, as clocks cannot be trusted."""
    classes: dict[int, Counter[str]] = defaultdict(Counter)
    samples: dict[int, list[SampleRecord]] = defaultdict(list)
    for seqs in batched(_listed(store, label), _ROWS_AT_ONCE):
        batch = sorted(store.samples_numbered(seqs))
        for sample in batch:
            classes[sample.enrolment][store.label_of(sample) or ""] += 1
        for sample, record in zip(batch, records(store, batch) if with_samples else (), strict=False):
            samples[sample.enrolment].append(record)
    return [
        EnrolmentRecord(
            id=enrolment.id.hex(),
            time=iso_time(enrolment.time) if enrolment.time else None,
            device=enrolment.device or None,
            classes=dict(sorted(classes[number].items())),
            samples=tuple(samples[number]) if with_samples else None,
        )
        for number, enrolment in reversed(store.enrolments().items())
        if number in classes
    ]


def _listed(store: Reading, label: str | None) -> list[int]:
    """Pick the samples to list. Of several teachings of a file in a class, every device lists the same one."""
    lowest: dict[tuple[str | None, bytes], tuple[int, bytes, int]] = {}
    for sample in store.all_samples() if label is None else store.teachings_of(find_class(store, label)):
        key, rank = (store.label_of(sample), sample.hash), (sample.x_hash, sample.id, sample.seq)
        lowest[key] = min(lowest.get(key, rank), rank)
    return sorted(seq for _, _, seq in lowest.values())


def iso_time(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def picture(store: Reading, id: str) -> bytes | None:
    sample = find(store, id)
    if not isinstance(sample, SampleRow):
        raise InputError(f"{id} is an enrolment; give the id of one of its samples.")
    twins = (twin for twin in store.twins([sample.hash])[sample.hash] if twin.picture)
    return store.picture(sample if sample.picture else next(twins, sample)) or None


# What some file system refuses or drops in a name, and the % with which those are escaped.
_UNSAFE = re.compile(r'[/\\:*?"<>|%]|^[.\s]|[.\s]$|^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)).', re.IGNORECASE)
_MAX_NAME_BYTES = 200


class Gallery(Protocol):
    """A store or a device whose pictures can be listed and fetched."""

    @property
    def name(self) -> str: ...

    def history(self, *, samples: bool = ...) -> list[EnrolmentRecord]: ...

    def picture(self, id: str) -> bytes | None: ...


def save_pictures(target: Gallery, folder: PathName, progress: Progress | None = None) -> dict[str, int]:
    """Write the kept pictures as class folders, named by their ids, so that a second run fetches only new ones."""
    root = resolved(folder)
    samples = [one for record in target.history(samples=True) for one in record.samples or () if one.picture]
    if not samples:
        raise InputError(
            f"{target.name} has kept no pictures; turn that on with `pelm config TARGET keep_pictures=true`."
        )
    names = _folder_names({sample.label for sample in samples})
    paths = {sample.id: root / names[sample.label] / f"{bytes.fromhex(sample.id).hex()}.jpg" for sample in samples}
    earlier = [path for path in root.glob("*/*.jpg") if re.fullmatch("[0-9a-f]{16}", path.stem)]
    if strays := [path for path in earlier if path.stem not in paths]:
        raise InputError(
            f"{root} holds {len(strays):,} saved pictures that {target.name} does not have now, such as {strays[0]}; "
            "delete them, or choose a new folder."
        )
    disk.make_folder(root, disk.PRIVATE_FOLDER)
    for path in earlier:
        # Its sample has been relabelled, or its class renamed.
        if path.parent.name != paths[path.stem].parent.name:
            paths[path.stem].parent.mkdir(disk.PRIVATE_FOLDER, exist_ok=True)
            path.replace(paths[path.stem])
            if not any(path.parent.iterdir()):
                path.parent.rmdir()
    saved: Counter[str] = Counter()
    for sample in counted(samples, len(samples), progress):
        path = paths[sample.id]
        if not path.exists() and (jpeg := target.picture(sample.id)):
            path.parent.mkdir(disk.PRIVATE_FOLDER, exist_ok=True)
            disk.replace(path, [jpeg], disk.PRIVATE_FILE)
        saved[sample.label] += path.exists()
    return dict(sorted(saved.items()))


def _folder_names(labels: set[str]) -> dict[str, str]:
    """Make a safe folder name for each label. A hash is added where two would collide, or one is too long."""
    names = {label: _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", label) for label in labels}
    alike = Counter(name.casefold() for name in names.values())
    for label, name in names.items():
        if alike[name.casefold()] > 1 or len(name.encode()) > _MAX_NAME_BYTES:
            start = name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
            names[label] = f"{start}~{hashlib.sha256(label.encode()).hexdigest()[:6]}"
    return names
