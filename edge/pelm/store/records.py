"""What was taught, as people read it: enrolments, samples and kept pictures."""

from collections import Counter, defaultdict
from datetime import datetime, timezone

from pelm.batches import batched
from pelm.errors import InputError
from pelm.results import EnrolmentRecord, SampleRecord
from pelm.store.corrections import find, find_class
from pelm.store.reading import Reading
from pelm.store.rows import SampleRow

_ROWS_AT_ONCE = 256


def history(store: Reading, label: str | None, with_samples: bool) -> list[EnrolmentRecord]:
    """Newest first, in the order in which the store came to know them, since clocks cannot be trusted."""
    classes: dict[int, Counter[str]] = defaultdict(Counter)
    samples: dict[int, list[SampleRecord]] = defaultdict(list)
    for seqs in batched(_listed(store, label), _ROWS_AT_ONCE):
        batch = sorted(store.samples_numbered(seqs))
        # A sample's name goes when its embedding does.
        names = {slot.id: slot.name for slot in store.logged([s for s in batch if s.slot and with_samples])}
        for sample in batch:
            own = store.label_of(sample) or ""
            classes[sample.enrolment][own] += 1
            if with_samples:
                record = SampleRecord(sample.id.hex(), names.get(sample.id, ""), own, bool(sample.picture))
                samples[sample.enrolment].append(record)
    return [
        EnrolmentRecord(
            id=enrolment.id.hex(),
            time=_iso(enrolment.time) if enrolment.time else None,
            device=enrolment.device or None,
            classes=dict(sorted(classes[number].items())),
            samples=tuple(samples[number]) if with_samples else None,
        )
        for number, enrolment in reversed(store.enrolments().items())
        if number in classes
    ]


def _listed(store: Reading, label: str | None) -> list[int]:
    """The samples to list, by `seq`. Of several teachings of a file in a class, every device lists the same one."""
    lowest: dict[tuple[str | None, bytes], tuple[int, bytes, int]] = {}
    for sample in store.teachings() if label is None else store.teachings_of(find_class(store, label)):
        key, rank = (store.label_of(sample), sample.hash), (sample.x_hash, sample.id, sample.seq)
        lowest[key] = min(lowest.get(key, rank), rank)
    return sorted(seq for _, _, seq in lowest.values())


def _iso(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def picture(store: Reading, id: str) -> bytes | None:
    sample = find(store, id)
    if not isinstance(sample, SampleRow):
        raise InputError(f"{id} is an enrolment; give the id of one of its samples.")
    twins = (twin for twin in store.twins([sample.hash])[sample.hash] if twin.picture)
    return store.picture(sample if sample.picture else next(twins, sample)) or None
