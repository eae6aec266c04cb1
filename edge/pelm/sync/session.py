"""The host's side of `sync` and `merge`. Only the samples that a target lacks are sent to it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

from pelm.batches import Progress, batched
from pelm.errors import Argument, CancelledError, InputError, NotSharedError, StoreError
from pelm.inputs.sources import PathName
from pelm.results import Enrolment, Synced, SyncReport
from pelm.store import files
from pelm.store.failures import explained_temporary
from pelm.store.ingest import two_labels_warnings
from pelm.store.rows import NOWHERE, Identity, Placement
from pelm.sync.facts import Delivery
from pelm.sync.messages import add_to_parcel
from pelm.sync.peer import Endpoint, Peer, connect
from pelm.sync.plan import SyncPlan, Workload

_CORRECTIONS_A_PAGE = 3000
_MOST_ROUNDS = 4
"""The plan is made again after sums have crossed, or after a checkpoint has trimmed a log."""
_LABELS_NAMED = 5
_NOT_SHARED = "does not give out its samples; give its `pelm serve` --share."


def sync(
    targets: Sequence[PathName | Endpoint],
    *,
    dry_run: bool = False,
    confirm: Callable[[SyncReport], bool] | None = None,
    progress: Progress | None = None,
) -> SyncReport:
    """Make the targets agree. Each page is a transaction of its own, so an interrupted sync can be run again.

    Without `confirm`, a sync that would delete samples which their forgetter never saw is refused.
    """
    if len(targets) < 2:
        raise InputError("A sync needs two or more different targets.")
    with ExitStack() as resources:
        peers = connect(targets, resources, "sync")
        plan = SyncPlan(peers)
        intended = _report(plan)
        if dry_run:
            return intended
        if confirm is None and plan.unseen:
            raise StoreError(
                f"The sync would delete {_counts(plan.unseen)}, which were taught without knowing that the class had "
                "been forgotten elsewhere; relabel them to keep them, or agree through ",
                Argument("confirm"),
                ".",
            )
        if confirm is not None and not confirm(intended):
            raise CancelledError("The sync was not agreed to, and nothing was changed.")
        return _Sync(peers, progress).run(plan)


def merge(target: Endpoint, others: Sequence[PathName | Endpoint]) -> Enrolment:
    """Add the others' samples to the target, in one transaction."""
    with ExitStack() as resources:
        receiver, *givers = connect([target, *others], resources, "merge")
        result = _merge(receiver, givers, revive=True)
        return replace(result, skipped=sum(giver.hello.samples for giver in givers) - result.added)


def _merge(receiver: Peer, givers: Sequence[Peer], revive: bool) -> Enrolment:
    with files.scratch_folder() as scratch:
        with explained_temporary(), (scratch / "parcel").open("wb") as parcel:
            for number, giver in enumerate(givers):
                found = giver.facts(receiver.difference(giver)[1])
                samples = {sample for page in found for sample in page.samples if sample.counts}
                if giver.hello.has_idless or not all(sample.has_embedding for sample in samples):
                    giver.target.backup(backup := scratch / f"backup-{number}", backbone=False)
                    add_to_parcel(parcel, number, backup)
                    continue
                for page in giver.fetch(sorted(sample.seq for sample in samples), receiver.hello.keeps_pictures):
                    add_to_parcel(parcel, number, page)
        return receiver.merge(scratch / "parcel", givers, revive)


def _report(plan: SyncPlan) -> SyncReport:
    targets = tuple(
        Synced(work.peer.name, work.added.total(), work.removed.total(), work.renamed.total(), None, dict(work.removed))
        for work in plan.workloads
    )
    pairs: Counter[tuple[str, str]] = Counter()
    for work in plan.workloads:
        for labels, count in work.two_labels.items():
            pairs[min(labels), max(labels)] = max(pairs[min(labels), max(labels)], count)
    givers = {source.peer for work in plan.workloads for source in work.teachings}
    problems = sorted(f"{peer.name} {_NOT_SHARED}" for peer in givers if not peer.hello.shares)
    return SyncReport(targets, dict(plan.unseen), tuple(problems), tuple(two_labels_warnings(pairs)))


def _counts(counts: Counter[str]) -> str:
    named = [f"{count:,} of {label!r}" for label, count in counts.most_common(_LABELS_NAMED)]
    more = ["others"] if len(counts) > _LABELS_NAMED else []
    total = f"{counts.total():,} {'sample' if counts.total() == 1 else 'samples'}"
    return f"{total} of {min(counts)!r}" if len(counts) == 1 else f"{total} ({', '.join(named + more)})"


class _Sync:
    def __init__(self, peers: list[Peer], progress: Progress | None) -> None:
        self._peers = peers
        self._progress = progress or (lambda done, total: None)
        self._clock = max(peer.hello.clock for peer in peers)
        self._done = 0
        self._total = 0
        self._corrected: set[Peer] = set()
        self._sums_tried: set[tuple[Peer, Peer]] = set()
        self._refusing: set[Peer] = set()
        self._refusals: dict[str, None] = {}

    def run(self, first: SyncPlan) -> SyncReport:
        plan, before = first, [peer.hello.samples for peer in self._peers]
        for _ in range(_MOST_ROUNDS):
            hellos = [peer.hello for peer in self._peers]
            self._corrected.clear()
            self._total = self._done + sum(work.size for work in plan.workloads)
            has_sent_sums = self._send_sums(plan)
            if not has_sent_sums:
                self._send_rows(plan)
            if has_sent_sums or any(work.size for work in plan.workloads):
                for peer in self._peers:
                    peer.greet()
            if hellos == [peer.hello for peer in self._peers] and not has_sent_sums:
                break
            plan = SyncPlan(self._peers)
            # Only what was agreed to is deleted, whatever another process has done meanwhile.
            if plan.unseen - first.unseen:
                break
        return self._outcome(first, plan, before)

    def _send_sums(self, plan: SyncPlan) -> bool:
        """Send M for the samples whose embeddings no target has kept. Returns whether any was sent."""
        workloads = {work.peer: work for work in plan.workloads}
        idless = {peer for peer in self._peers if peer.hello.has_idless}
        for work in plan.workloads:
            donors = work.donors | {peer for peer in idless if peer.hello.samples != work.peer.hello.samples}
            for donor in (peer for peer in self._peers if peer in donors and peer is not work.peer):
                if (donor, work.peer) not in self._sums_tried:
                    self._sums_tried.add((donor, work.peer))
                    self._correct(plan, workloads[donor])
                    self._correct(plan, work)
                    try:
                        _merge(work.peer, [donor], revive=False)
                    except (StoreError, NotSharedError) as error:
                        self._refusals[f"{work.peer.name} could not take the sums of {donor.name}. {error}"] = None
        return bool(self._corrected)

    def _send_rows(self, plan: SyncPlan) -> None:
        wanted: dict[Peer, dict[int, list[Workload]]] = defaultdict(lambda: defaultdict(list))
        for work in plan.workloads:
            for source in work.teachings:
                wanted[source.peer][source.sample.seq].append(work)
        # Any change may bring a checkpoint, so those that keep the fewest embeddings give theirs first.
        for giver in sorted(wanted, key=lambda peer: (peer.hello.keep < 0, peer.hello.keep)):
            if giver.hello.shares:
                self._pass_on(plan, giver, wanted[giver])
        for work in plan.workloads:
            self._correct(plan, work)

    def _pass_on(self, plan: SyncPlan, giver: Peer, wanted: dict[int, list[Workload]]) -> None:
        """Fetch each page once, and deliver it to every target that needs some of it."""
        receivers = [work for work in plan.workloads if any(source.peer is giver for source in work.teachings)]
        ids = {work.peer: {s.sample.placement.id for s in work.teachings if s.peer is giver} for work in receivers}
        for page in giver.fetch(sorted(wanted), any(work.peer.hello.keeps_pictures for work in receivers)):
            for work in receivers:
                teachings = [
                    teaching._replace(
                        placement=plan.placements[teaching.placement.id],
                        picture=teaching.picture if work.peer.hello.keeps_pictures else b"",
                    )
                    for teaching in page.teachings
                    if teaching.placement.id in ids[work.peer]
                ]
                if teachings:
                    self._correct(plan, work)
                    identities = _named(plan, (teaching.placement for teaching in teachings))
                    self._deliver(work, Delivery(0, identities, [], page.enrolments, teachings))

    def _correct(self, plan: SyncPlan, work: Workload) -> None:
        if work.peer not in self._corrected:
            self._corrected.add(work.peer)
            for page in _corrections(plan, work):
                self._deliver(work, page)
            # Even with nothing else to take in, its next correction must be numbered above those that it has seen.
            if not work.size and work.peer.hello.clock < self._clock:
                self._deliver(work, Delivery())

    def _deliver(self, work: Workload, delivery: Delivery) -> None:
        """Deliver one page. A target that refuses one, as with a full disk, is sent no more, and the others go on."""
        try:
            if work.peer not in self._refusing:
                work.peer.deliver(replace(delivery, clock=self._clock))
        except StoreError as error:
            self._refusing.add(work.peer)
            self._refusals[f"{work.peer.name} took no more. {error}"] = None
        self._done = min(self._done + max(len(delivery.teachings), len(delivery.placements), 1), self._total)
        self._progress(self._done, self._total)

    def _outcome(self, first: SyncPlan, left: SyncPlan, samples_before: list[int]) -> SyncReport:
        """Report what was done, which is what was planned less what a fresh plan would still do."""
        digests, tokens = zip(*(peer.digest() for peer in self._peers), strict=True)
        do_agree = len(set(tokens)) == 1
        targets: list[Synced] = []
        problems: list[str] = []
        for planned, undone, digest, before in zip(
            first.workloads, left.workloads, digests, samples_before, strict=True
        ):
            removed, renamed = planned.removed - undone.removed, planned.renamed - undone.renamed
            added = (planned.added - undone.added).total()
            if any(peer.hello.has_idless for peer in self._peers):
                added = max(planned.peer.hello.samples - before + removed.total(), 0)
            targets.append(
                Synced(planned.peer.name, added, removed.total(), renamed.total(), digest.hex(), dict(removed))
            )
            problems += () if planned.peer in self._refusing else _problems(undone)
        problems += [*self._refusals, *_report(left).problems]
        if not (do_agree or problems):
            problems.append(
                "The targets' sums still differ, through samples whose embeddings or ids some no longer keep, such as "
                "the residue of a forgotten class; `pelm restore` one's backup to the others to make them the same."
            )
        return replace(_report(first), targets=tuple(targets), problems=() if do_agree else tuple(problems))


def _named(plan: SyncPlan, placements: Iterable[Placement]) -> list[Identity]:
    return [plan.identities[id] for id in {placement.identity for placement in placements} - {NOWHERE}]


def _corrections(plan: SyncPlan, work: Workload) -> Iterator[Delivery]:
    """Split corrections into pages. Samples leave a class before it is forgotten, and tombstones come last."""
    facts: list[Identity | Placement] = [
        *(identity for identity in work.identities if identity.label is not None),
        *(placement for placement in work.placements if plan.label(placement.id) is not None),
        *(identity for identity in work.identities if identity.label is None),
        *(placement for placement in work.placements if plan.label(placement.id) is None),
    ]
    for page in batched(facts, _CORRECTIONS_A_PAGE):
        placements = [fact for fact in page if isinstance(fact, Placement)]
        identities = {fact for fact in page if isinstance(fact, Identity)} | set(_named(plan, placements))
        yield Delivery(0, list(identities), placements)


def _problems(undone: Workload) -> Iterator[str]:
    name, not_kept = undone.peer.name, "as it no longer keeps their embeddings; use `forget` on their class"
    if undone.removed:
        yield f"{name} could not remove {_counts(undone.removed)}, {not_kept}."
    if undone.renamed:
        yield f"{name} could not give their new labels to {_counts(undone.renamed)}, {not_kept}."
    if undone.added:
        yield f"{name} could not be given {_counts(undone.added)}."
