"""Random sequences of operations, against sets of (sample, label)."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from pelm import EmptyStoreError, InputError, Learner, StoreError
from pelm.inputs.samples import Sample
from tests.edge.stores import reference_digest, small
from tests.helpers import clusters

POOL = clusters(12)[0]
LABELS = st.sampled_from(["a", "b", "é"])
SAMPLES = st.lists(st.tuples(st.integers(0, len(POOL) - 1), LABELS), min_size=1, max_size=6)


class Operations(RuleBasedStateMachine):
    @initialize(every=st.sampled_from([1, 5, 1000]))
    def create(self, every):
        self.root = Path(tempfile.mkdtemp())
        self.learner = small(self.root / "store", every=every)
        self.held, self.undoable, self.saved = set(), [], None

    def teardown(self):
        self.learner.close()
        shutil.rmtree(self.root)

    @rule(samples=SAMPLES)
    def learn(self, samples):
        new, result = (
            set(samples) - self.held,
            self.learner.learn([Sample(str(i), POOL[i], label) for i, label in samples]),
        )
        assert (result.added, result.skipped) == (len(new), len(samples) - len(new))
        self.held |= new
        self.undoable += [self.held - new] * bool(new)

    @rule()
    def undo(self):
        if self.undoable:
            self.learner.undo()
            self.held = self.undoable.pop()
        else:
            with pytest.raises(StoreError):
                self.learner.undo()

    @rule(label=LABELS)
    def forget(self, label):
        if label in self.labels():
            self.learner.forget(label)
            self.held, self.undoable = {s for s in self.held if s[1] != label}, []
        else:
            with pytest.raises(InputError):
                self.learner.forget(label)

    @rule(old=LABELS, new=LABELS)
    def rename(self, old, new):
        if old in self.labels() and new not in self.labels() - {old}:
            self.learner.rename(old, new)
            self.undoable += [set(self.held)] * (old != new)
            self.held = {(i, new if label == old else label) for i, label in self.held}
        else:
            with pytest.raises(InputError):
                self.learner.rename(old, new)

    @rule()
    def back_up(self):
        self.learner.backup(self.root / "backup", force=True)
        self.saved = set(self.held)

    @precondition(lambda self: self.saved is not None)
    @rule(restore=st.booleans())
    def restore_or_merge(self, restore):
        if restore:
            Learner.restore(self.root / "store", self.root / "backup", force=True).close()
            self.held, self.undoable = set(self.saved), []
        else:
            # What it brings follows the renames made since, so the model asks the store what came.
            added = self.learner.merge(self.root / "backup", revive=True).added
            listed = [sample for record in self.learner.history(samples=True) for sample in record.samples]
            now = {(int(sample.name), sample.label) for sample in listed}
            assert now >= self.held and len(now - self.held) == added
            assert {i for i, _ in now} == {i for i, _ in self.held | self.saved}
            self.held, self.undoable = now, [] if added else self.undoable

    @rule()
    def restart(self):
        self.learner.close()
        self.learner = Learner.open(self.root / "store")

    @rule()
    def predict(self):
        if not self.held:
            with pytest.raises(EmptyStoreError):
                self.learner.predict(POOL)
            return
        with small(Path(tempfile.mkdtemp(dir=self.root))) as fresh:
            fresh.learn([(POOL[i], label) for i, label in sorted(self.held)])
            for a, b in zip(self.learner.predict(POOL, top=3), fresh.predict(POOL, top=3), strict=True):
                assert dict(a.top) == pytest.approx(dict(b.top), abs=0.02)

    @invariant()
    def matches_the_model(self):
        assert self.learner.info().digest == reference_digest([(POOL[i], label) for i, label in self.held])
        assert self.learner.check().ok

    def labels(self):
        return {label for _, label in self.held}


TestOperations = Operations.TestCase
TestOperations.settings = settings(max_examples=20, stateful_step_count=25)
