"""Working out what each target must take in for all of them to agree. The targets are asked only about what differs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pelm.errors import StoreError
from pelm.inputs.labels import case_warnings
from pelm.results import Kind
from pelm.store.rows import KIND_NAMES, NOWHERE, PICTURES, UNSTAMPED, Identity, Placement, fact_key, later, parent_of
from pelm.sync.facts import Facts, Held
from pelm.sync.peer import Peer

_LABELS_NAMED = 5


@dataclass
class Holdings:
    """What one target holds of the facts that differ."""

    peer: Peer
    identities: dict[bytes, Identity] = field(default_factory=dict)
    counts: Counter[bytes] = field(default_factory=Counter)
    """How many samples count under each identity, including those that do not differ."""
    samples: dict[bytes, Held] = field(default_factory=dict)
    tombstones: dict[bytes, Placement] = field(default_factory=dict)

    def add(self, pages: Iterable[Facts]) -> None:
        for facts in pages:
            self.identities.update((identity.id, identity) for identity in facts.identities)
            self.samples.update((sample.placement.id, sample) for sample in facts.samples)
            self.tombstones.update((tombstone.id, tombstone) for tombstone in facts.tombstones)

    def label_of(self, sample: Held) -> str:
        return self.identities[sample.placement.identity].label or ""


@dataclass(frozen=True)
class Supplier:
    """The target from which a teaching is to be fetched."""

    peer: Peer
    sample: Held


@dataclass
class Workload:
    """What one target is to take in, and what that comes to."""

    peer: Peer
    identities: list[Identity] = field(default_factory=list)
    placements: list[Placement] = field(default_factory=list)
    teachings: list[Supplier] = field(default_factory=list)
    donors: set[Peer] = field(default_factory=set)
    """The targets that hold samples which this one lacks, but only in their sums."""
    added: Counter[str] = field(default_factory=Counter)
    removed: Counter[str] = field(default_factory=Counter)
    renamed: Counter[str] = field(default_factory=Counter)
    """These three count samples by label: the new label for `added`, and the old one for the others."""
    new_marks: int = 0
    """How many of `added` are marks of pictures that it is also given. Users count those as one sample."""
    two_labels: Counter[tuple[str, str]] = field(default_factory=Counter)
    needs_sums: bool = False
    """Whether some correction needs an embedding that the target no longer keeps."""

    @property
    def size(self) -> int:
        return len(self.identities) + len(self.placements) + len(self.teachings)


class SyncPlan:
    def __init__(self, peers: Sequence[Peer]) -> None:
        views, self._differing = _look(peers)
        self.identities: dict[bytes, Identity] = {}
        self.placements: dict[bytes, Placement] = {}
        """The identities and the placements as they will be on every target."""
        self._holders: dict[bytes, list[Supplier]] = defaultdict(list)
        for view in views:
            for identity in view.identities.values():
                self.identities[identity.id] = later(self.identities.get(identity.id), identity)
            for placement in (*view.tombstones.values(), *(sample.placement for sample in view.samples.values())):
                self.placements[placement.id] = later(self.placements.get(placement.id), placement)
            for id, sample in view.samples.items():
                self._holders[id].append(Supplier(view.peer, sample))
        self.unseen = self._unseen(views) + self._drop_orphans(views)
        """Samples that go although whoever removed them never saw them, or their latest label. By label."""
        self._check_kinds(views)
        self.workloads = [self._workload(view) for view in views]
        self.case_warnings = self._case_warnings(views)

    def label(self, id: bytes) -> str | None:
        """Return the label that a teaching will have, or None if it will be removed."""
        identity = self.placements[id].identity
        return None if identity == NOWHERE else self.identities[identity].label

    def _check_kinds(self, views: list[Holdings]) -> None:
        used = {id for view in views for id in +view.counts} | {p.identity for p in self.placements.values()}
        kinds: dict[str, Kind] = {}
        for view in views:
            for old in (identity for identity in view.identities.values() if identity.id in used):
                _, label, kind, _ = self.identities[old.id]
                if label is not None and kinds.setdefault(label, kind) != kind:
                    raise StoreError(
                        f"Cannot sync: {label!r} is {KIND_NAMES[kind]} on {view.peer.name} and "
                        f"{KIND_NAMES[kinds[label]]} elsewhere; rename it on one side."
                    )

    def _case_warnings(self, views: list[Holdings]) -> list[str]:
        """Name each label that arrives at a target beside one that differs from it only by case."""
        final = {self.identities[id].label or "" for view in views for id in +view.counts} - {""}
        everywhere = final.intersection(*({view.identities[id].label for id in +view.counts} for view in views))
        return case_warnings(sorted(final - everywhere), everywhere)

    def _workload(self, view: Holdings) -> Workload:
        work = Workload(view.peer)
        work.identities = [new for id, new in self.identities.items() if new.is_fact and new != view.identities.get(id)]
        for id in self._differing:
            final, held, is_gone = self.placements[id], view.samples.get(id), self.label(id) is None
            if (view.tombstones.get(id) != final) if is_gone else (held is not None and held.placement != final):
                work.placements.append(final)
                work.needs_sums |= held is not None and held.counts and not held.has_embedding
            if not is_gone:
                source = min(self._holders[id], key=_preference)
                if held is None or (source.sample.has_embedding and source.sample.x_hash < held.x_hash):
                    work.teachings.append(source)
        self._count(view, work)
        return work

    def _count(self, view: Holdings, work: Workload) -> None:
        """Count the samples that the workload adds, removes and renames."""
        rest = view.counts.copy()
        kept: dict[bytes, set[str]] = defaultdict(set)
        for id, sample in view.samples.items():
            rest[sample.placement.identity] -= sample.counts
            if (label := self.label(id)) is not None:
                kept[sample.hash].add(label)
        arriving = [source for source in work.teachings if source.sample.placement.id not in view.samples]
        will_have = {(self.label(source.sample.placement.id), source.sample.hash) for source in arriving}
        for id, sample in view.samples.items():
            old, new = view.label_of(sample), self.label(id)
            follows = self.identities[sample.placement.identity].label or old
            if sample.counts and new is None and (follows in kept[sample.hash] or (follows, sample.hash) in will_have):
                # Another teaching of the file counts in its place.
                kept[sample.hash].add(follows)
                new = follows
            if sample.counts and new != old:
                (work.removed if new is None else work.renamed)[old] += 1
        for id, count in (+rest).items():
            old_label, new_label = view.identities[id].label, self.identities[id].label
            if new_label != old_label:
                (work.removed if new_label is None else work.renamed)[old_label or ""] += count
        own_labels = {hash: set(labels) for hash, labels in kept.items() if labels}
        for source in sorted(arriving, key=lambda source: not source.sample.has_embedding):
            sample, label = source.sample, self.label(source.sample.placement.id) or ""
            if label not in kept[sample.hash]:
                work.added[label] += 1
                work.new_marks += (PICTURES, parent_of(sample.hash)) in will_have
                work.two_labels.update((label, other) for other in own_labels.get(sample.hash, ()))
                kept[sample.hash].add(label)
                work.donors |= set() if sample.has_embedding else {source.peer}

    def _unseen(self, views: list[Holdings]) -> Counter[str]:
        """Count the samples that go, and that were taught or corrected without the knowledge of their remover."""
        unseen: Counter[str] = Counter()
        singles = set()
        staying = {(self.label(id), sample.hash) for view in views for id, sample in view.samples.items()}
        for view in views:
            # A tombstone keeps the stamp that its maker knew, so any other stamp is news to them.
            renamed = {
                id: old.label
                for id, old in view.identities.items()
                if old.label
                and self.identities[id].label is None
                and old.stamp not in (UNSTAMPED, self.identities[id].stamp)
            }
            doomed: Counter[str] = Counter()
            for id, label in renamed.items():
                doomed[label] += view.counts[id]
            for id, sample in view.samples.items():
                own, final = sample.placement, self.placements[id]
                # It is no loss if another teaching of the file stays under that label.
                is_gone = self.label(id) is None and (view.label_of(sample), sample.hash) not in staying
                is_news = final.identity != NOWHERE or own.stamp not in (UNSTAMPED, final.stamp)
                is_news |= is_gone and self._was_renamed_unseen(view.identities[own.identity], id, views)
                if sample.counts and own.identity in renamed:
                    doomed[view.label_of(sample)] -= not is_gone
                elif is_gone and is_news:
                    singles.add((view.label_of(sample), sample.hash))
            unseen |= doomed
        return unseen + Counter(label for label, _ in singles)

    def _was_renamed_unseen(self, identity: Identity, id: bytes, views: list[Holdings]) -> bool:
        """Whether a removed sample's class has a new name that none of the targets which removed it knows."""
        removers = (view for view in views if id in view.tombstones)
        is_latest = identity.stamp != UNSTAMPED and identity == self.identities[identity.id]
        return is_latest and all(view.identities.get(identity.id) != identity for view in removers)

    def _drop_orphans(self, views: list[Holdings]) -> Counter[str]:
        """Remove the marks that were added to a picture while it was being removed elsewhere. Returns their counts."""
        samples = {id: (view.label_of(sample), sample) for view in views for id, sample in view.samples.items()}
        going = {sample.hash for id, (_, sample) in samples.items() if self.label(id) is None}
        going -= {sample.hash for id, (_, sample) in samples.items() if self.label(id) is not None}
        orphans = [id for id, (_, sample) in samples.items() if parent_of(sample.hash) in going and self.label(id)]
        for id in orphans:
            self.placements[id] = self.placements[id]._replace(identity=NOWHERE)
        self._differing.update(orphans)
        return Counter(samples[id][0] for id in orphans)


def describe_counts(counts: Counter[str]) -> str:
    named = [f"{count:,} of {label!r}" for label, count in counts.most_common(_LABELS_NAMED)]
    more = ["others"] if len(counts) > _LABELS_NAMED else []
    total = f"{counts.total():,} {'sample' if counts.total() == 1 else 'samples'}"
    return f"{total} of {min(counts)!r}" if len(counts) == 1 else f"{total} ({', '.join(named + more)})"


def _preference(source: Supplier) -> tuple[object, ...]:
    return not source.sample.has_embedding, source.sample.x_hash, not source.peer.hello.shares


def _look(peers: Sequence[Peer]) -> tuple[list[Holdings], set[bytes]]:
    """Ask each target what it holds of the facts that differ. Also returns the ids of the teachings among them."""
    differences = [peers[0].difference(peer) for peer in peers[1:]]
    first_holds = {key for only_first, _ in differences for key in only_first}
    holds = [first_holds, *((first_holds - only_first) | own for only_first, own in differences)]
    views = [Holdings(peer) for peer in peers]
    for view, keys in zip(views, holds, strict=True):
        view.add(view.peer.facts(keys))
    hashes = {sample.hash for view in views for sample in view.samples.values()}
    for view in views:
        view.add(view.peer.teachings_of(hashes - {sample.hash for sample in view.samples.values()}))
    ids = {id for view in views for id in view.identities}
    labels = {identity.label for view in views for identity in view.identities.values() if identity.label is not None}
    # Counts matter only where a class may be renamed or forgotten.
    corrected = {fact_key(one) for view in views for one in view.identities.values() if one.is_fact}
    exact = any(corrected & keys for keys in holds)
    for view in views:
        for identity, count in view.peer.identities([*ids, *labels], exact):
            view.identities[identity.id], view.counts[identity.id] = identity, count
    return views, {
        id for view in views for id in (*view.tombstones, *(i for i, s in view.samples.items() if s.hash in hashes))
    }
