"""The host's side of `sync` and `merge`, and of the check before a `restore`. Only what differs is sent."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

from pelm.batches import Progress, batched
from pelm.errors import (
    Argument,
    CancelledError,
    ConsentError,
    InputError,
    NoStoreError,
    NotSharedError,
    StoreDamagedError,
    StoreError,
)
from pelm.inputs.sources import PathName
from pelm.results import Enrolment, Synced, SyncReport
from pelm.store import files
from pelm.store.failures import explained_temporary
from pelm.store.ingest import no_room_warning, two_labels_warnings
from pelm.store.regions import without_box
from pelm.store.rows import NOWHERE, Identity, Placement, RegionRow, parent_of
from pelm.sync.facts import Delivery, Held
from pelm.sync.merger import MergeOptions
from pelm.sync.messages import Hello, add_to_parcel
from pelm.sync.peer import Endpoint, Peer, connect, copy_of, peer_of
from pelm.sync.plan import Holdings, SyncPlan, Workload, describe_counts

_CORRECTIONS_A_PAGE = 3000
_MOST_ROUNDS = 4
"""For each target. The plan is made again after each round, since sums that have crossed change what is left to do."""
_NOT_SHARED = "does not give out its samples; give its `pelm serve` --share."


def sync(
    targets: Sequence[PathName | Endpoint],
    *,
    regions: bool = False,
    dry_run: bool = False,
    confirm: Callable[[SyncReport], bool] | None = None,
    progress: Progress | None = None,
) -> SyncReport:
    """Make the targets agree. Each page is a transaction of its own, so an interrupted sync can be run again.

    Without `confirm`, it is refused if it would delete samples that their forgetter never saw as they are now.
    """
    if len(targets) < 2:
        raise InputError("A sync needs two or more different targets.")
    with ExitStack() as resources:
        peers = connect(targets, resources, "sync")
        plan, new_regions = SyncPlan(peers), _new_regions(peers, boxes=regions)
        _rehearse(peers, plan)
        intended = _report(plan, new_regions)
        if dry_run:
            return intended
        if confirm is None and plan.unseen:
            raise StoreError(
                f"The sync would delete {describe_counts(plan.unseen)}, which were taught or corrected without "
                "knowing that they had been removed elsewhere; agree through ",
                Argument("confirm"),
                ".",
            )
        if confirm is not None and not confirm(intended):
            raise CancelledError("The sync was not agreed to, and nothing was changed.")
        return _Sync(peers, progress).run(plan, intended, new_regions)


def merge(
    target: Endpoint, others: Sequence[PathName | Endpoint], revive: bool = False, dry_run: bool = False
) -> Enrolment:
    """Add the others' samples to the target, in one transaction."""
    with ExitStack() as resources:
        receiver, *givers = connect([target, *others], resources, "merge")
        result = _merge(receiver, givers, MergeOptions(revive, dry_run))
        return replace(result, skipped=sum(giver.hello.samples for giver in givers) - result.added - result.skipped)


def _merge(receiver: Peer, givers: Sequence[Peer], options: MergeOptions) -> Enrolment:
    with files.scratch_folder() as scratch:
        with explained_temporary(), (scratch / "parcel").open("wb") as parcel:
            for number, giver in enumerate(givers):
                found = () if options.for_sync else giver.facts(receiver.difference(giver)[1])
                samples = {sample for page in found for sample in page.samples if sample.counts}
                if options.for_sync or giver.hello.has_idless or not all(sample.has_embedding for sample in samples):
                    giver.target.backup(backup := scratch / f"backup-{number}", backbone=False)
                    add_to_parcel(parcel, number, backup)
                    continue
                seqs = _pictures_first(samples) + receiver.missing_pictures(giver)
                for page in giver.fetch(seqs, receiver.hello.keeps_pictures):
                    add_to_parcel(parcel, number, page)
        return receiver.merge(scratch / "parcel", givers, options)


def _pictures_first(samples: Iterable[Held]) -> list[int]:
    """Return the samples' `seq`s, ordered so that each mark comes after its picture."""
    return [seq for _, seq in sorted({(bool(parent_of(sample.hash)), sample.seq) for sample in samples})]


def check_restore(target: PathName | Endpoint, backup: PathName) -> None:
    """Refuse to restore a backup over samples that it lacks. A store that does not open is set aside, not lost."""
    with ExitStack() as resources:
        try:
            ours = peer_of(target, resources)
        except (NoStoreError, StoreDamagedError):
            return
        theirs = peer_of(backup, resources)
        try:
            lost, is_all = _only_in(ours, theirs), not ours.hello.has_idless
            may_differ = not is_all and ours.digest()[1] != theirs.digest()[1]
        except StoreDamagedError:
            lost, is_all, may_differ = Counter(), False, False
        # Where samples cannot be compared one by one, their totals still can.
        surplus = 0 if is_all else ours.hello.samples - theirs.hello.samples
        if lost or surplus > 0:
            samples = f"{surplus:,} samples" if surplus > lost.total() else describe_counts(lost)
            raise ConsentError(f"{ours.name} holds {samples} that {theirs.name} lacks, which would be lost.")
        if may_differ:
            raise ConsentError(
                f"{ours.name} holds {ours.hello.samples:,} samples that {theirs.name} may lack, and --keep 0 dropped "
                "the ids that would tell."
            )


def _only_in(ours: Peer, theirs: Peer) -> Counter[str]:
    """Count the files that one target holds and the other does not, by label."""
    view = Holdings(ours)
    view.add(ours.facts(ours.difference(theirs)[0]))
    other = Holdings(theirs)
    other.add(theirs.teachings_of(sample.hash for sample in view.samples.values()))
    shared = {(other.label_of(sample), sample.hash) for sample in other.samples.values()}
    own = ((view.label_of(one), one.hash) for id, one in view.samples.items() if one.counts and id not in other.samples)
    return Counter(label for label, hash in own if (label, hash) not in shared)


def _new_regions(peers: Sequence[Peer], boxes: bool) -> dict[Peer, list[RegionRow]]:
    """Return the regions that each target lacks, or has an older version of."""
    if len({peer.hello.regions for peer in peers}) == 1:
        return {}
    held = {peer: {row.name: row for row in peer.regions()} for peer in peers}
    latest: dict[str, RegionRow] = {}
    for row in (row for rows in held.values() for row in rows.values()):
        latest[row.name] = (row if boxes else without_box(row)).merged(latest.get(row.name))
    return {
        peer: [row for name, row in latest.items() if row.merged(rows.get(name)) != rows.get(name)]
        for peer, rows in held.items()
    }


def _rehearse(peers: Sequence[Peer], plan: SyncPlan) -> None:
    """Refuse a sync that trimmed logs would leave inexact, by trying it on copies first.

    One exchange of sums is always exact. Only a second, or one into a store that is trimmed too, may fail.
    """
    donors = {donor for work in plan.workloads for donor in work.donors}
    needy = [work for work in plan.workloads if work.needs_sums or (work.donors and work.peer.hello.is_trimmed)]
    if len(donors) + len(needy) < 2 or not all(peer.hello.shares for peer in peers):
        return
    with ExitStack() as resources:
        copies = [copy_of(peer, resources) for peer in peers]
        trial = SyncPlan(copies)
        if problems := _Sync(copies, None).run(trial, _report(trial, {}), {}).problems:
            raise StoreError(
                "Nothing was changed, since these stores have trimmed too many embeddings to sync exactly. "
                f"{problems[-1]} To make them the same, `pelm restore` one's backup to the others."
            )


def _report(plan: SyncPlan, regions: dict[Peer, list[RegionRow]]) -> SyncReport:
    targets = tuple(
        Synced(
            target=work.peer.name,
            added=work.added.total() - work.new_marks,
            removed=work.removed.total(),
            renamed=work.renamed.total(),
            digest=None,
            removing=dict(work.removed),
            regions=len(regions.get(work.peer, ())),
        )
        for work in plan.workloads
    )
    pairs: Counter[tuple[str, str]] = Counter()
    for work in plan.workloads:
        for labels, count in work.two_labels.items():
            pairs[min(labels), max(labels)] = max(pairs[min(labels), max(labels)], count)
    givers = {source.peer for work in plan.workloads for source in work.teachings}
    problems = sorted(f"{peer.name} {_NOT_SHARED}" for peer in givers if not peer.hello.shares)
    warnings = *two_labels_warnings(pairs), *plan.case_warnings
    return SyncReport(targets, dict(plan.unseen), tuple(problems), warnings)


class _Sync:
    def __init__(self, peers: list[Peer], progress: Progress | None) -> None:
        self._peers = peers
        self._progress = progress or (lambda done, total: None)
        self._clock = max(peer.hello.clock for peer in peers)
        self._done = 0
        self._total = 0
        self._corrected: set[Peer] = set()
        self._sums_tried: set[tuple[Hello, Hello]] = set()
        self._sums_taken: set[tuple[Peer, Peer]] = set()
        self._without_pictures: Counter[Peer] = Counter()
        self._changed: set[Peer] = set()
        self._refusing: set[Peer] = set()
        self._refusals: dict[str, None] = {}

    def run(self, first: SyncPlan, intended: SyncReport, regions: dict[Peer, list[RegionRow]]) -> SyncReport:
        plan, before = first, [peer.hello.samples for peer in self._peers]
        for _ in range(_MOST_ROUNDS * len(self._peers)):
            hellos = [peer.hello for peer in self._peers]
            self._corrected.clear()
            self._total = self._done + sum(work.size for work in plan.workloads)
            if not self._send_sums(plan):
                self._send_rows(plan)
            for peer in self._corrected:
                peer.greet()
            if hellos == [peer.hello for peer in self._peers] and not self._mend_sums(plan):
                break
            plan = SyncPlan(self._peers)
            # Only what was agreed to is deleted, whatever another process has done meanwhile.
            if plan.unseen - first.unseen:
                break
        self._send_pictures()
        for peer in (peer for peer in self._peers if regions.get(peer)):
            self._deliver(peer, Delivery(regions=regions[peer]))
        report = self._outcome(first, plan, before, intended)
        for peer in () if report.problems else list(self._changed):
            if not peer.hello.keeps_all:
                self._deliver(peer, Delivery(trims=True))
        return report

    def _send_sums(self, plan: SyncPlan) -> bool:
        """Send M for the samples whose embeddings no target has kept. Returns whether any arrived."""
        for work in plan.workloads:
            samples = work.peer.hello.samples
            for donor in plan.workloads:
                is_idless = donor.peer.hello.has_idless and donor.peer.hello.samples != samples
                is_idless &= (work.peer, donor.peer) not in self._sums_taken
                if donor is not work and (donor.peer in work.donors or is_idless):
                    self._correct(plan, donor)
                    self._correct(plan, work)
                    if self._take_sums(work.peer, donor.peer):
                        return True
        return False

    def _mend_sums(self, plan: SyncPlan) -> bool:
        """Give a target that cannot take samples out of its sums those of one that has. Returns whether any was."""
        undone = {work.peer for work in plan.workloads if work.removed or work.renamed}
        best = min(self._peers, key=lambda peer: (peer in undone, peer.hello.residue, not peer.hello.shares))
        if best in undone or not any(peer in undone or peer.hello.residue for peer in self._peers):
            return False
        token = best.digest()[1]
        return any(
            self._take_sums(peer, best) for peer in self._peers if peer is not best and peer.digest()[1] != token
        )

    def _take_sums(self, receiver: Peer, donor: Peer) -> bool:
        receiver.greet()
        donor.greet()
        if receiver in self._refusing or (receiver.hello, donor.hello) in self._sums_tried:
            return False
        self._sums_tried.add((receiver.hello, donor.hello))
        try:
            _merge(receiver, [donor], MergeOptions(for_sync=True))
        except (StoreError, NotSharedError) as error:
            self._refusals[f"{receiver.name} could not take the sums of {donor.name}. {error}"] = None
            return False
        self._sums_taken.add((receiver, donor))
        self._changed.add(receiver)
        receiver.greet()
        return True

    def _send_pictures(self) -> None:
        """Fill in the pictures that a target once had no room for, or was not yet keeping."""
        for receiver, giver in itertools.permutations(self._peers, 2):
            seqs = [] if self._without_pictures[receiver] else receiver.missing_pictures(giver)
            waiting = len(seqs)
            for page in giver.fetch(seqs, pictures=True):
                self._deliver(receiver, page)
                waiting -= len(page.teachings)
                if self._without_pictures[receiver]:
                    self._without_pictures[receiver] += waiting
                    break
            if seqs:
                receiver.greet()

    def _send_rows(self, plan: SyncPlan) -> None:
        for giver in (peer for peer in self._peers if peer.hello.shares):
            self._pass_on(plan, giver)
        for work in plan.workloads:
            self._correct(plan, work)

    def _pass_on(self, plan: SyncPlan, giver: Peer) -> None:
        """Fetch each page once, and deliver it to every target that needs some of it."""
        wanted = {work.peer: [one.sample for one in work.teachings if one.peer is giver] for work in plan.workloads}
        ids = {peer: {sample.placement.id for sample in samples} for peer, samples in wanted.items()}
        receivers = [work for work in plan.workloads if wanted[work.peer]]
        seqs = _pictures_first(itertools.chain(*wanted.values()))
        for page in giver.fetch(seqs, any(work.peer.hello.keeps_pictures for work in receivers)):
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
                    self._deliver(work.peer, Delivery(0, identities, [], page.enrolments, teachings))

    def _correct(self, plan: SyncPlan, work: Workload) -> None:
        if work.peer not in self._corrected:
            self._corrected.add(work.peer)
            for page in _corrections(plan, work):
                self._deliver(work.peer, page)
            # Even with nothing else to take in, its next correction must be numbered above those that it has seen.
            if not work.size and work.peer.hello.clock < self._clock:
                self._deliver(work.peer, Delivery())

    def _deliver(self, peer: Peer, delivery: Delivery) -> None:
        """Deliver one page. A target that refuses one, as with a full disk, is sent no more, and the others go on."""
        try:
            if peer not in self._refusing:
                self._without_pictures[peer] += peer.deliver(replace(delivery, clock=self._clock))
                self._changed.add(peer)
        except StoreError as error:
            self._refusing.add(peer)
            self._refusals[f"{peer.name} took no more. {error}"] = None
        self._done = min(self._done + max(len(delivery.teachings), len(delivery.placements), 1), self._total)
        self._progress(self._done, self._total)

    def _outcome(self, first: SyncPlan, left: SyncPlan, samples_before: list[int], intended: SyncReport) -> SyncReport:
        """Report what was done, which is what was planned less what a fresh plan would still do."""
        digests, tokens = zip(*(peer.digest() for peer in self._peers), strict=True)
        lacks_regions = (
            one.regions and peer in self._refusing for one, peer in zip(intended.targets, self._peers, strict=True)
        )
        do_agree = len(set(tokens)) == 1 and not any(lacks_regions)
        targets: list[Synced] = []
        problems: list[str] = []
        for report, planned, undone, digest, before in zip(
            intended.targets, first.workloads, left.workloads, digests, samples_before, strict=True
        ):
            removed, renamed = planned.removed - undone.removed, planned.renamed - undone.renamed
            added = (planned.added - undone.added).total() - planned.new_marks + undone.new_marks
            if any(peer.hello.has_idless for peer in self._peers):
                added = max(planned.peer.hello.samples - before + removed.total(), 0)
            counts = added, removed.total(), renamed.total()
            targets.append(Synced(report.target, *counts, digest.hex(), dict(removed), report.regions))
            problems += () if planned.peer in self._refusing else _problems(undone)
        problems += [*self._refusals, *_report(left, {}).problems]
        if not (do_agree or problems):
            problems.append(
                "The targets' sums still differ, through samples whose embeddings or ids some no longer keep, such as "
                "the residue of a forgotten class; `pelm restore` one's backup to the others to make them the same."
            )
        no_room = (no_room_warning(count, peer.name) for peer, count in self._without_pictures.items() if count)
        warnings = *intended.warnings, *no_room
        return SyncReport(tuple(targets), intended.unseen, () if do_agree else tuple(problems), warnings)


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
        yield f"{name} could not remove {describe_counts(undone.removed)}, {not_kept}."
    if undone.renamed:
        yield f"{name} could not give their new labels to {describe_counts(undone.renamed)}, {not_kept}."
    if undone.added:
        yield f"{name} could not be given {describe_counts(undone.added)}."
