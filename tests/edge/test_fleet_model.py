"""Five devices through random teaching, corrections, restores and syncs."""

import itertools
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from pelm import Learner, StoreError
from pelm.inputs.samples import Sample
from pelm.store import Store
from pelm.store.ingest import enrol
from pelm.store.rows import Entry
from tests.edge.stores import checkpoint_every, reference_digest, reference_rows, small
from tests.helpers import clusters

POOL = clusters(8)[0]
DEVICES = st.integers(0, 4)
LABELS = st.sampled_from("abc")
PICKS = st.integers(0, 1000)


def agree(report):
    return True


def held(learner):
    """Each sample's id → its place in the pool, and its label."""
    return {s.id: (int(s.name), s.label) for record in learner.history(samples=True) for s in record.samples}


def digest_of(samples):
    return reference_digest([(POOL[index], label) for index, label in samples])


class Fleet(RuleBasedStateMachine):
    @initialize(every=st.sampled_from([3, 1000]))
    def start(self, every):
        self.root = Path(tempfile.mkdtemp())
        with small(self.root / "0", every=every) as first:
            first.learn([Sample(str(i), POOL[i], "ab"[i % 2]) for i in range(4)])
        for number in range(1, 4):
            shutil.copytree(self.root / "0", self.root / str(number))
        small(self.root / "4", every=every).close()
        self.devices = [Learner.open(self.root / str(number)) for number in range(5)]
        self.touched, self.removed, self.has_restored = set(), set(), False
        self.must_survive = set(range(4))

    def teardown(self):
        try:
            self.full_round()
        finally:
            for device in self.devices:
                device.close()
            shutil.rmtree(self.root)

    def pick(self, device, pick):
        """Chosen by content, since ids are random."""
        samples = sorted(held(self.devices[device]).items(), key=lambda item: item[1])
        return samples[pick % len(samples)] if samples else (None, (None, None))

    def expect(self, device, change, expected):
        """A change made here does just what it would do on a lone store."""
        before = set(held(self.devices[device]).values())
        change(self.devices[device])
        assert set(held(self.devices[device]).values()) == expected(before)
        self.touched.add(device)

    @rule(device=DEVICES, label=LABELS, indices=st.sets(st.integers(0, len(POOL) - 1), min_size=1, max_size=3))
    def enrol(self, device, label, indices):
        samples = [Sample(str(index), POOL[index]) for index in indices]
        self.expect(device, lambda d: d.enroll(label, samples), lambda was: was | {(i, label) for i in indices})

    @rule(device=DEVICES, pick=PICKS)
    def remove(self, device, pick):
        id, sample = self.pick(device, pick)
        if id:
            self.expect(device, lambda d: d.remove(id), lambda was: was - {sample})
            self.removed.add(id)
            self.must_survive.discard(sample[0])

    @rule(device=DEVICES, pick=PICKS, label=LABELS)
    def relabel(self, device, pick, label):
        id, sample = self.pick(device, pick)
        if id:
            self.expect(device, lambda d: d.relabel(label, id), lambda was: was - {sample} | {(sample[0], label)})

    @rule(device=DEVICES, pick=PICKS, new=LABELS)
    def rename(self, device, pick, new):
        _, (_, old) = self.pick(device, pick)
        if old:
            self.expect(
                device,
                lambda d: d.rename(old, new, join=True),
                lambda was: {(index, new if label == old else label) for index, label in was},
            )

    @rule(device=DEVICES, pick=PICKS)
    def forget(self, device, pick):
        _, (_, gone) = self.pick(device, pick)
        if gone:
            self.expect(device, lambda d: d.forget(gone), lambda was: {one for one in was if one[1] != gone})
            self.must_survive.clear()

    @rule(device=DEVICES)
    def back_up(self, device):
        self.devices[device].backup(self.root / "backup", force=True)

    @rule(device=DEVICES)
    def restore(self, device):
        if (self.root / "backup").exists():
            Learner.restore(self.root / str(device), self.root / "backup", force=True).close()
            self.has_restored = True
            self.touched.add(device)

    @rule(one=DEVICES, step=st.integers(1, 4))
    def sync(self, one, step):
        pair = self.devices[one], self.devices[(one + step) % 5]
        report = pair[0].sync(pair[1], confirm=agree)
        assert not report.problems and held(pair[0]) == held(pair[1])
        assert report.targets[0].digest == report.targets[1].digest == digest_of(held(pair[0]).values())
        self.touched.add(one)

    @invariant()
    def sums_are_those_of_the_samples_listed(self):
        while self.touched:
            device = self.devices[self.touched.pop()]
            assert device.info().digest == digest_of(held(device).values())

    def full_round(self):
        """Down the chain and back, and for copies of the devices all at once: the order must not matter."""
        copies = [shutil.copytree(self.root / str(number), self.root / f"copy{number}") for number in range(5)]
        with Learner.open(copies[4]) as last:
            at_once = last.sync(*copies[:4], confirm=agree)
        chain = list(itertools.pairwise(self.devices))
        for one, other in chain + chain[-2::-1]:
            one.sync(other, confirm=agree)
        survivors = held(self.devices[0])
        with small(self.root / "fresh") as fresh:
            for index, label in survivors.values():
                fresh.enroll(label, POOL[index])
            digests = {fresh.info().digest, *(target.digest for target in at_once.targets)}
        assert digests | {device.info().digest for device in self.devices} == {digest_of(survivors.values())}
        assert all(device.check().ok for device in self.devices)
        if not self.has_restored:
            assert not self.removed & survivors.keys()
            assert self.must_survive <= {index for index, _ in survivors.values()}


TestFleet = Fleet.TestCase
TestFleet.settings = settings(max_examples=15, stateful_step_count=40)


class LimitedFleet(RuleBasedStateMachine):
    """The same devices, each with its own small limits on embeddings and on pictures.

    A correction or a sync may be refused, but then nothing changes. Nothing is lost that some device still held.
    """

    backbone = None

    @initialize(
        limits=st.lists(st.tuples(st.sampled_from([2, 5, "all"]), st.sampled_from([0, 2, 99])), min_size=5, max_size=5)
    )
    def start(self, limits):
        self.root, self.devices = Path(tempfile.mkdtemp()), []
        for number, (keep, pictures) in enumerate(limits):
            options = {"keep": keep, "keep_pictures": True, "picture_room": 2000 * pictures}
            self.devices.append(Learner.create(self.root / str(number), self.backbone, hidden=8, **options))
            checkpoint_every(self.root / str(number), 3)
        self.taught, self.given_up = 0, set()

    def teardown(self):
        try:
            self.last_sync()
        finally:
            for device in self.devices:
                device.close()
            shutil.rmtree(self.root)

    def row(self, index):
        dim = self.devices[0].summary().dim
        return np.random.default_rng(index).normal(size=dim).astype(np.float32)

    def holdings(self, device):
        """Each sample's place in the order of teaching → its id and label."""
        with Store(Path(self.devices[device].name)) as store, store.read() as reading:
            return {row.hash[0]: (row.id.hex(), reading.label_of(row)) for row in reading.all_samples()}

    def pictures(self, device):
        return {index for index, (id, _) in self.holdings(device).items() if self.devices[device].picture(id)}

    @rule(device=DEVICES, label=LABELS, count=st.integers(1, 4))
    def enrol(self, device, label, count):
        indices, self.taught = range(self.taught, self.taught + count), self.taught + count
        rows = reference_rows([self.row(index) for index in indices], 0).astype(np.int8)
        entries = [
            Entry(label, bytes([i]) * 16, x.tobytes(), "", bytes([i]) * 99) for i, x in zip(indices, rows, strict=True)
        ]
        with Store(Path(self.devices[device].name)) as store, store.write() as change:
            enrol(change, entries, kind="thing", group=None, last=True)

    @rule(device=DEVICES, pick=PICKS, label=LABELS, action=st.sampled_from(["remove", "relabel", "rename", "forget"]))
    def correct(self, device, pick, label, action):
        if not (before := self.holdings(device)):
            return
        id, old = before[sorted(before)[pick % len(before)]]
        arguments = {"remove": [id], "relabel": [label, id], "rename": [old, label], "forget": [old]}[action]
        with suppress(StoreError):
            getattr(self.devices[device], action)(*arguments, **({"join": True} if action == "rename" else {}))
        self.given_up |= before.keys() - self.holdings(device).keys()

    @rule(devices=st.sets(DEVICES, min_size=2, max_size=3))
    def sync(self, devices):
        def consent(plan):
            self.unseen = sum(plan.unseen.values())
            return True

        first, *others = (self.devices[number] for number in sorted(devices))
        before = [self.holdings(number) for number in devices]
        pictures = set().union(*map(self.pictures, devices))
        try:
            report = first.sync(*others, confirm=consent)
        except StoreError as error:
            assert "Nothing was changed" in str(error) and before == [self.holdings(number) for number in devices]
            return
        after = self.holdings(min(devices))
        assert not report.problems and len({target.digest for target in report.targets}) == 1
        assert all(self.holdings(number) == after for number in devices)
        lost = set().union(*before) - after.keys() - self.given_up
        assert len(lost) <= self.unseen
        self.given_up |= lost
        for number in devices:
            if self.devices[number].config()["picture_room"] > 4000:
                assert self.pictures(number) == pictures & after.keys()

    def last_sync(self):
        self.sync(set(range(5)))
        assert set().union(*map(self.holdings, range(5))) >= set(range(self.taught)) - self.given_up
        for number, device in enumerate(self.devices):
            info, samples = device.info(), self.holdings(number).items()
            right = reference_digest([(self.row(index), label) for index, (_, label) in samples], info.dim, 8)
            assert device.check().ok and (info.residue or info.digest == right)


def test_devices_with_small_limits_never_lose_what_one_still_held(tiny_backbone, monkeypatch):
    monkeypatch.setattr(LimitedFleet, "backbone", tiny_backbone)
    run_state_machine_as_test(LimitedFleet, settings=settings(max_examples=8, stateful_step_count=20))
