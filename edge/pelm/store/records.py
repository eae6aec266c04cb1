"""What was taught, as people read it: enrolments, samples and kept pictures."""

from collections import Counter, defaultdict
from datetime import datetime, timezone

from pelm.batches import batched
from pelm.errors import InputError
from pelm.results import EnrolmentRecord, SampleRecord
from pelm.store.corrections import find, find_class
from pelm.store.reading import Reading
from pelm.store.rows import SampleRow


def history(store: Reading, label: str | None, with_samples: bool) -> list[EnrolmentRecord]:
    """Newest first, in the order in which the store came to know them, since clocks cannot be trusted."""
    # Of several teachings of a file in a class, every device lists the same one.
    listed: dict[tuple[str, bytes], SampleRow] = {}
    for sample in store.teachings() if label is None else store.teachings_of(find_class(store, label)):
        key = store.label_of(sample) or "", sample.hash
        listed[key] = min(listed.get(key, sample), sample, key=lambda twin: (twin.x_hash, twin.id))
    by_enrolment: dict[int, list[tuple[str, SampleRow]]] = defaultdict(list)
    for (sample_label, _), sample in listed.items():
        by_enrolment[sample.enrolment].append((sample_label, sample))
    return [
        EnrolmentRecord(
            id=enrolment.id.hex(),
            time=_iso(enrolment.time) if enrolment.time else None,
            device=enrolment.device or None,
            classes=dict(sorted(Counter(label for label, _ in by_enrolment[number]).items())),
            samples=_sample_records(store, by_enrolment[number]) if with_samples else None,
        )
        for number, enrolment in reversed(store.enrolments().items())
        if number in by_enrolment
    ]


def _iso(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def _sample_records(store: Reading, samples: list[tuple[str, SampleRow]]) -> tuple[SampleRecord, ...]:
    """A sample's name goes when its embedding does."""
    logged = (slot for batch in batched((s for _, s in samples if s.slot), 256) for slot in store.logged(batch))
    names = {slot.id: slot.name for slot in logged}
    return tuple(SampleRecord(s.id.hex(), names.get(s.id, ""), label, bool(s.picture)) for label, s in samples)


def picture(store: Reading, id: str) -> bytes | None:
    sample = find(store, id)
    if not isinstance(sample, SampleRow):
        raise InputError(f"{id} is an enrolment; give the id of one of its samples.")
    twins = (twin for twin in store.twins([sample.hash])[sample.hash] if twin.picture)
    return store.picture(sample if sample.picture else next(twins, sample)) or None
