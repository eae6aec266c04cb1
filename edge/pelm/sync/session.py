"""`sync`: making targets agree. Each page is a transaction of its own, so running it again carries on."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

from pelm.errors import Argument, CancelledError, InputError, NotSharedError, StoreError
from pelm.inputs.sources import PathName
from pelm.results import Synced, SyncReport
from pelm.store import files
from pelm.store.ingest import two_labels_warnings
from pelm.store.rows import NOWHERE, Identity, Placement
from pelm.sync.facts import Delivery
from pelm.sync.peer import Peer, as_target
from pelm.sync.plan import Plan, Task
from pelm.target import Confirm, Progress, Target

_IDENTITIES_A_PAGE = 400
_PLACEMENTS_A_PAGE = 6000
_MOST_ROUNDS = 4
"""Sums that cross, or a checkpoint that lets embeddings go meanwhile, each call for another plan."""
_LABELS_NAMED = 5
_NOT_SHARED = "does not give out its samples; give its `pelm serve` --share."


def sync(
    targets: "Sequence[PathName | Target]",
    *,
    dry_run: bool = False,
    confirm: Confirm | None = None,
    progress: Progress | None = None,
) -> SyncReport:
    """Without `confirm`, a sync that would delete samples which their forgetter never saw is refused."""
    with ExitStack() as resources:
        peers = [Peer(as_target(target, resources)) for target in targets]
        if len({os.path.realpath(peer.name) for peer in peers}) < max(len(peers), 2):
            raise InputError("A sync needs two or more different targets; name each once.")
        for peer in peers[1:]:
            peers[0].check_fits(peer, "sync")
        plan = Plan(peers)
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


def _report(plan: Plan) -> SyncReport:
    targets = tuple(
        Synced(task.peer.name, task.added.total(), task.removed.total(), task.renamed.total(), None, dict(task.removed))
        for task in plan.tasks
    )
    pairs: Counter[tuple[str, str]] = Counter()
    for task in plan.tasks:
        for labels, count in task.two_labels.items():
            pairs[min(labels), max(labels)] = max(pairs[min(labels), max(labels)], count)
    givers = {source.peer for task in plan.tasks for source in task.teachings}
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

    def run(self, first: Plan) -> SyncReport:
        plan, before = first, [peer.hello.samples for peer in self._peers]
        for _ in range(_MOST_ROUNDS):
            hellos = [peer.hello for peer in self._peers]
            self._corrected.clear()
            self._total = self._done + sum(task.size for task in plan.tasks)
            has_sent_sums = self._send_sums(plan)
            if not has_sent_sums:
                self._send_rows(plan)
            if has_sent_sums or any(task.size for task in plan.tasks):
                for peer in self._peers:
                    peer.greet()
            if hellos == [peer.hello for peer in self._peers] and not has_sent_sums:
                break
            plan = Plan(self._peers)
            # Only what was agreed to is deleted, whatever another process has done meanwhile.
            if plan.unseen - first.unseen:
                break
        return self._outcome(first, plan, before)

    def _send_sums(self, plan: Plan) -> bool:
        """M crosses for samples whose embeddings no target has kept. Returns whether any did."""
        tasks = {task.peer: task for task in plan.tasks}
        idless = {peer for peer in self._peers if peer.hello.has_idless}
        for task in plan.tasks:
            donors = task.donors | {peer for peer in idless if peer.hello.samples != task.peer.hello.samples}
            for donor in (peer for peer in self._peers if peer in donors and peer is not task.peer):
                if (donor, task.peer) not in self._sums_tried:
                    self._sums_tried.add((donor, task.peer))
                    self._correct(plan, tasks[donor])
                    self._correct(plan, task)
                    self._merge(donor, task.peer)
        return bool(self._corrected)

    def _merge(self, donor: Peer, receiver: Peer) -> None:
        with files.scratch_folder() as scratch:
            try:
                donor.target.backup(scratch / "backup", backbone=False)
                receiver.absorb([(donor.name, scratch / "backup")], revive=False)
            except (StoreError, NotSharedError) as error:
                self._refusals[f"{receiver.name} could not take the sums of {donor.name}. {error}"] = None

    def _send_rows(self, plan: Plan) -> None:
        wanted: dict[Peer, dict[int, list[Task]]] = defaultdict(lambda: defaultdict(list))
        for task in plan.tasks:
            for source in task.teachings:
                wanted[source.peer][source.sample.seq].append(task)
        # Any change may bring a checkpoint, so those that keep the fewest embeddings give theirs first.
        for giver in sorted(wanted, key=lambda peer: (peer.hello.keep < 0, peer.hello.keep)):
            if giver.hello.shares:
                self._pass_on(plan, giver, wanted[giver])
        for task in plan.tasks:
            self._correct(plan, task)

    def _pass_on(self, plan: Plan, giver: Peer, wanted: dict[int, list[Task]]) -> None:
        """Each page is fetched once, for all that need it."""
        receivers = [task for task in plan.tasks if any(source.peer is giver for source in task.teachings)]
        ids = {task.peer: {s.sample.placement.id for s in task.teachings if s.peer is giver} for task in receivers}
        for page in giver.fetch(sorted(wanted), any(task.peer.hello.keeps_pictures for task in receivers)):
            for task in receivers:
                teachings = [
                    teaching._replace(
                        placement=plan.placements[teaching.placement.id],
                        picture=teaching.picture if task.peer.hello.keeps_pictures else b"",
                    )
                    for teaching in page.teachings
                    if teaching.placement.id in ids[task.peer]
                ]
                if teachings:
                    self._correct(plan, task)
                    identities = _named(plan, (teaching.placement for teaching in teachings))
                    self._deliver(task, Delivery(0, identities, [], page.enrolments, teachings), len(teachings))

    def _correct(self, plan: Plan, task: Task) -> None:
        if task.peer not in self._corrected:
            self._corrected.add(task.peer)
            for identities, placements in _pages(plan, task):
                named = {identity.id: identity for identity in (*identities, *_named(plan, placements))}
                self._deliver(task, Delivery(0, list(named.values()), placements), len(identities) + len(placements))
            # Even with nothing else to take in, its next correction must be numbered above those that it has seen.
            if not task.size and task.peer.hello.clock < self._clock:
                self._deliver(task, Delivery(), 0)

    def _deliver(self, task: Task, delivery: Delivery, count: int) -> None:
        """A target that refuses a page, as with a full or read-only disk, is sent no more. The others go on."""
        try:
            if task.peer not in self._refusing:
                task.peer.deliver(replace(delivery, clock=self._clock))
        except StoreError as error:
            self._refusing.add(task.peer)
            self._refusals[f"{task.peer.name} took no more. {error}"] = None
        self._done += count
        self._progress(self._done, self._total)

    def _outcome(self, first: Plan, left: Plan, samples_before: list[int]) -> SyncReport:
        """What was done is what was planned, less what a fresh plan would still do."""
        digests, tokens = zip(*(peer.digest() for peer in self._peers), strict=True)
        do_agree = len(set(tokens)) == 1
        targets: list[Synced] = []
        problems: list[str] = []
        for planned, undone, digest, before in zip(first.tasks, left.tasks, digests, samples_before, strict=True):
            removed, renamed = planned.removed - undone.removed, planned.renamed - undone.renamed
            added = (planned.added - undone.added).total()
            if any(peer.hello.has_idless for peer in self._peers):
                added = max(planned.peer.hello.samples - before + removed.total(), 0)
            targets.append(Synced(planned.peer.name, added, removed.total(), renamed.total(), digest, dict(removed)))
            problems += () if planned.peer in self._refusing else _problems(undone)
        problems += [*self._refusals, *_report(left).problems]
        if not (do_agree or problems):
            problems.append(
                "The targets' sums still differ, through samples whose embeddings or ids some no longer keep, such as "
                "the residue of a forgotten class; `pelm restore` one's backup to the others to make them the same."
            )
        return replace(_report(first), targets=tuple(targets), problems=() if do_agree else tuple(problems))


def _named(plan: Plan, placements: Iterable[Placement]) -> list[Identity]:
    return [plan.identities[id] for id in {placement.identity for placement in placements} - {NOWHERE}]


def _pages(plan: Plan, task: Task) -> Iterator[tuple[list[Identity], list[Placement]]]:
    """Samples leave a class before it is forgotten, and it is forgotten before its samples are marked as gone."""
    moves = [placement for placement in task.placements if plan.label(placement.id) is not None]
    marks = [placement for placement in task.placements if plan.label(placement.id) is None]
    renames = [identity for identity in task.identities if identity.label is not None]
    forgets = [identity for identity in task.identities if identity.label is None]
    identities: list[Identity] = []
    placements: list[Placement] = []
    facts: list[Identity | Placement] = [*renames, *moves, *forgets, *marks]
    for fact in facts:
        if isinstance(fact, Identity):
            identities.append(fact)
        else:
            placements.append(fact)
        if len(identities) == _IDENTITIES_A_PAGE or len(placements) == _PLACEMENTS_A_PAGE:
            yield identities, placements
            identities, placements = [], []
    if identities or placements:
        yield identities, placements


def _problems(undone: Task) -> Iterator[str]:
    name, not_kept = undone.peer.name, "as it no longer keeps their embeddings; use `forget` on their class"
    if undone.removed:
        yield f"{name} could not remove {_counts(undone.removed)}, {not_kept}."
    if undone.renamed:
        yield f"{name} could not give their new labels to {_counts(undone.renamed)}, {not_kept}."
    if undone.added:
        yield f"{name} could not be given {_counts(undone.added)}."
