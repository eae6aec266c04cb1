"""Each rule by which stores come to agree."""

import shutil
import zlib
from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import msgpack

from pelm import CancelledError, InputError, Learner, NotSharedError, StoreError, sync
from pelm.inputs.samples import Sample
from pelm.store import sketch
from tests.edge.stores import reference_digest, small
from tests.helpers import clusters, pairs

X = clusters(60)[0]


def agree(report):
    return True


class Remote:
    """A learner that can be reached only as a port can, and that counts what crosses."""

    def __init__(self, learner, share=True, fail_after=None):
        self.learner, self.name, self.share, self.fail_after = learner, learner.name, share, fail_after
        self.crossed = self.backups = 0

    def exchange(self, request, attachment=None):
        reply = self.learner.exchange(request, attachment, share=self.share)
        self.crossed += len(request) + len(reply) + (attachment.stat().st_size if attachment else 0)
        if self.fail_after is not None and self.crossed > self.fail_after:
            raise ConnectionError
        return reply

    def backup(self, file, **options):
        if not self.share:
            raise NotSharedError("It does not share.")
        self.backups += 1
        self.learner.backup(file, **options)


@pytest.fixture
def make(tmp_path):
    """make("a") is a new store, and make("b", like=a) a copy of one."""
    with ExitStack() as stack:

        def make(name, like=None, **options):
            if like is None:
                return stack.enter_context(small(tmp_path / name, **options))
            return stack.enter_context(Learner.open(shutil.copytree(like.name, tmp_path / name)))

        yield make


@pytest.fixture
def twins(make):
    a = make("a")
    a.enroll("mug", X[:10])
    a.enroll("cup", X[10:20])
    return a, make("b", like=a)


def ids(learner, label):
    return [sample.id for record in learner.history(label=label, samples=True)[::-1] for sample in record.samples]


def agreed(*learners, **classes):
    """Sync them. They must end as a store that was taught just these vectors under each label."""
    report = learners[0].sync(*learners[1:], confirm=agree)
    right = reference_digest([(x, label) for label, vectors in classes.items() for x in vectors])
    assert ({target.digest for target in report.targets}, report.problems) == ({right}, ())
    assert all(learner.check().ok for learner in learners)
    return [(target.added, target.removed, target.renamed) for target in report.targets]


def test_samples_taught_under_an_old_name_follow_the_rename(twins):
    a, b = twins
    a.rename("mug", "beaker")
    b.enroll("mug", X[20:25])
    assert agreed(a, b, beaker=[*X[:10], *X[20:25]], cup=X[10:20]) == [(5, 0, 0), (0, 0, 15)]


def test_two_classes_can_swap_names(twins):
    a, b = twins
    for old, new in (("mug", "x"), ("cup", "mug"), ("x", "cup")):
        a.rename(old, new)
    agreed(a, b, cup=X[:10], mug=X[10:20])


def test_a_forgotten_class_takes_what_others_added_but_only_with_consent(twins, make):
    a, b = twins
    c = make("c", like=a)
    a.forget("mug")
    b.enroll("mug", X[20:23])
    assert a.sync(c).targets[1].removing == {"mug": 10}
    before = b.info().digest
    assert c.sync(b, dry_run=True).unseen == {"mug": 3}
    with pytest.raises(StoreError, match=r"would delete 3 samples of 'mug'"):
        c.sync(b)
    with pytest.raises(CancelledError):
        c.sync(b, confirm=lambda report: False)
    assert b.info().digest == before
    assert agreed(c, b, cup=X[10:20]) == [(0, 0, 0), (0, 13, 0)]


def test_a_namesake_from_an_unrelated_store_survives_and_so_does_a_class_taught_again(twins, make):
    a, b = twins
    stranger = make("stranger")
    stranger.enroll("mug", X[30:34])
    b.sync(stranger)
    a.forget("mug")
    a.enroll("mug", X[:2])
    agreed(a, b, stranger, mug=[*X[30:34], *X[:2]], cup=X[10:20])


def test_removal_beats_relabel_and_forget_beats_rename(twins):
    a, b = twins
    first = ids(a, "mug")[0]
    a.remove(first)
    a.forget("cup")
    for label in "xyz":
        b.relabel(label, first)
    b.rename("cup", "glass")
    agreed(a, b, mug=X[1:10])


def test_the_correction_made_after_seeing_more_wins(twins):
    a, b = twins
    a.remove(ids(a, "cup")[0])
    a.rename("mug", "second")
    b.rename("mug", "first")
    agreed(b, a, second=X[:10], cup=X[11:20])
    b.rename("second", "third")
    agreed(a, b, third=X[:10], cup=X[11:20])


def test_samples_moved_out_of_a_class_outlive_it(twins):
    a, b = twins
    a.relabel("cup", *ids(a, "mug")[:3])
    a.forget("mug")
    assert agreed(a, b, cup=[*X[:3], *X[10:20]]) == [(0, 0, 0), (0, 7, 3)]


def test_a_file_counts_once_however_often_it_was_taught_and_one_removal_takes_it(make):
    a, b, c = make("a"), make("b"), make("c")
    for learner in (a, b):
        learner.enroll("mug", X[:20])
    assert agreed(a, b, c, mug=X[:20]) == [(0, 0, 0), (0, 0, 0), (20, 0, 0)]
    assert set(ids(a, "mug")) == set(ids(b, "mug"))
    assert a.undo().removed == {"mug": 20}
    b.enroll("mug", X[20:22])
    a.enroll("mug", X[:1])
    agreed(a, b, c, mug=[X[0], *X[20:22]])


def test_a_join_counts_shared_files_once_and_a_later_rename_parts_them_again(make):
    a = make("a")
    a.enroll("mug", X[:10])
    a.enroll("cup", X[5:20])
    b = make("b", like=a)
    a.rename("cup", "mug", join=True)
    assert a.info().digest == reference_digest([(x, "mug") for x in X[:20]])
    b.rename("cup", "glass")
    b.rename("glass", "tumbler")
    agreed(a, b, mug=X[:10], tumbler=X[5:20])


def test_undo_reverses_only_what_was_taught_here(twins):
    a, b = twins
    a.enroll("own", X[20:22])
    b.enroll("theirs", X[22:24])
    a.sync(b)
    assert a.undo(dry_run=True) == a.undo()
    agreed(a, b, mug=X[:10], cup=X[10:20], theirs=X[22:24])


def test_a_restore_is_overtaken_by_the_next_sync(twins, tmp_path):
    a, b = twins
    a.backup(tmp_path / "saved")
    a.forget("cup")
    a.enroll("new", X[20:22])
    a.sync(b)
    Learner.restore(a.name, tmp_path / "saved", force=True).close()
    assert a.classes() == {"cup": 10, "mug": 10}
    agreed(a, b, mug=X[:10], new=X[20:22])


@pytest.mark.parametrize("reach", [lambda learner: learner.name, Remote])
def test_merge_follows_renames_and_is_the_way_out_of_a_mistaken_forget(twins, make, reach):
    a, b = twins
    c = make("c", like=a)
    a.rename("cup", "glass")
    a.forget("mug")
    a.sync(c)
    b.enroll("cup", X[20:22])
    b.remove(ids(b, "cup")[0])
    result = a.merge(reach(b), revive=True)
    assert (result.added, result.skipped, result.classes) == (12, 9, {"mug": 10, "glass": 2})
    assert result.warnings == ("10 samples of 'mug' had been removed here, and were taught anew.",)
    assert a.merge(reach(b), revive=True).added == 0
    agreed(a, c, mug=X[:10], glass=X[10:22])


def test_a_merge_into_a_port_sends_only_the_difference(make):
    a = make("a", dim=400, every=10_000)
    a.learn(pairs(600, dim=400, noise=1))
    b = make("b", like=a)
    b.learn(pairs(10, dim=400, seed=1))
    result = sync.merge(device := Remote(a), [b.name])
    assert (result.added, result.skipped, a.info().digest) == (10, 600, b.info().digest)
    assert device.crossed < 12_000


def test_a_background_on_one_side_only_and_another_head_are_refused(twins, make):
    a, b = twins
    a.enroll("table", X[20:22], background=True)
    b.enroll("table", X[22:24])
    a.rename("mug", "beaker")
    with pytest.raises(StoreError, match=r"'table' is an ordinary class on .* and a background elsewhere"):
        a.sync(b)
    assert "mug" in b.classes()
    with pytest.raises(StoreError, match="its seed is 1"):
        a.sync(make("other", seed=1))
    with pytest.raises(InputError, match="different targets"):
        a.sync(a.name)


def test_settings_are_left_alone(make):
    a, b = make("a"), make("b", keep=500)
    a.enroll("mug", X[:5])
    a.config(strictness=0.2)
    agreed(a, b, mug=X[:5])
    assert [(c["keep"], c["strictness"]) for c in (a.config(), b.config())] == [
        ("all", 0.2),
        (500, 0.5),
    ]


def test_of_two_embeddings_of_one_file_all_take_the_same(make):
    a, b = make("a"), make("b")
    for learner, noise in ((a, 0), (b, 0.05)):
        learner.enroll("mug", [Sample("", x + np.float32(noise), id=bytes([i]) * 16) for i, x in enumerate(X[:20])])
    before = {a.info().digest, b.info().digest}
    report = a.sync(b)
    assert len({target.digest for target in report.targets} - before) == 1 and a.classes() == {"mug": 20}


def test_float32_stores_agree_on_their_samples(make):
    a, b = make("a", dtype="float32"), make("b", dtype="float32")
    a.learn(pairs(40))
    b.learn(pairs(40, seed=1))
    assert a.sync(b).problems == () and a.classes() == b.classes() == {"c0": 28, "c1": 26, "c2": 26}


def test_a_store_that_has_trimmed_a_removed_sample_takes_the_others_sums(make):
    a = make("a")
    for label, vectors in (("mug", X[:20]), ("cup", X[20:40])):
        a.enroll(label, vectors)
    b = make("b", like=a)
    b.config(keep=5)
    a.enroll("new", X[40:60])
    a.sync(b)
    a.remove(ids(a, "mug")[0])
    a.rename("cup", "glass")
    assert "could not remove 1 sample of 'mug'" in sync.sync([Remote(a, share=False), b]).problems[0]
    assert b.classes() == {"mug": 20, "glass": 20, "new": 20} and b.check().ok
    agreed(a, b, mug=X[1:20], glass=X[20:40], new=X[40:60])


def test_a_join_of_trimmed_samples_arrives_with_the_others_sums(make):
    a = make("a")
    a.enroll("mug", X[:20])
    a.enroll("cup", X[10:30])
    b = make("b", like=a)
    b.config(keep=1)
    a.enroll("new", X[40:60])
    a.sync(b)
    with pytest.raises(StoreError, match="count twice"):
        b.rename("cup", "mug", join=True)
    a.rename("cup", "mug", join=True)
    agreed(a, b, mug=X[:30], new=X[40:60])


@pytest.mark.parametrize("keep", [0, 5])
def test_m_crosses_only_for_samples_whose_embeddings_are_gone(make, keep):
    hub, new = make("hub", keep=keep), make("new")
    hub.enroll("mug", X[:40])
    new.enroll("cup", X[40:45])
    report = sync.sync([remote := Remote(hub), new])
    right = reference_digest([(x, "mug" if i < 40 else "cup") for i, x in enumerate(X[:45])])
    assert [(target.added, target.digest) for target in report.targets] == [(5, right), (40, right)]
    hub.enroll("mug", X[45:47]) if keep else None
    assert sync.sync([remote, new]).problems == () and remote.backups == 1
    assert hub.info().digest == new.info().digest and new.check().ok


def test_keep_0_never_counts_a_sample_twice(make):
    a, b = make("a"), make("b", keep=0)
    a.enroll("mug", X[:40])
    for _ in range(3):
        assert a.sync(b).problems == () and a.classes() == b.classes() == {"mug": 40}
    c = make("c")
    c.enroll("cup", X[40:60])
    assert c.sync(a, b).problems == () and b.info().embeddings_kept == 0


def test_a_device_that_does_not_share_still_receives(twins):
    a, b = twins
    a.enroll("given", X[20:22])
    b.enroll("secret", X[22:24])
    assert "--share" in sync.sync([a, Remote(b, share=False)], dry_run=True).problems[0]
    report = sync.sync([a, Remote(b, share=False)])
    assert "--share" in report.problems[-1] and "secret" not in a.classes() and "given" in b.classes()
    with pytest.raises(NotSharedError):
        a.merge(Remote(b, share=False))


def test_only_the_difference_travels_and_a_broken_sync_carries_on(make):
    a = make("a", dim=1408, hidden=0, every=10_000)
    a.learn(pairs(1000, dim=1408, noise=1))
    b = make("b", like=a)
    sync.sync([a, idle := Remote(b)])
    a.learn(pairs(100, dim=1408, seed=1, noise=1))
    with pytest.raises(ConnectionError):
        sync.sync([a, broken := Remote(b, fail_after=50_000)])
    assert 1000 < sum(b.classes().values()) < 1100
    report = sync.sync([a, resumed := Remote(b)])
    assert report.targets[0].digest == report.targets[1].digest
    assert idle.crossed < 300 and broken.crossed + resumed.crossed < 1.15 * 100 * 1408


@given(st.integers(0, 300), st.integers(0, 40), st.integers(0, 40))
def test_a_sketch_gives_the_exact_difference_or_says_that_it_cannot(shared, first, second):
    keys = np.random.default_rng([shared, first, second]).integers(-(2**63), 2**63, shared + first + second)
    ours, theirs = keys[: shared + first], np.concatenate([keys[:shared], keys[shared + first :]])
    right = set(ours.tolist()) - set(theirs.tolist()), set(theirs.tolist()) - set(ours.tolist())
    found = [sketch.difference(sketch.sketch(ours, width), sketch.sketch(theirs, width)) for width in (4, 40, 400)]
    assert all(one in (right, None) for one in found) and found[-1] == right


def test_a_message_with_any_value_spoilt_is_refused_or_leaves_a_sound_store(twins, make):
    a, b = twins
    a.relabel("cup", ids(a, "mug")[0])
    a.enroll("new", X[20:21])
    sent, copy = [], make("copy", like=b)
    remote = Remote(copy)
    remote.exchange = lambda request, _: sent.append(request) or copy.exchange(request)
    sync.sync([a, remote])

    def spoilt(value):
        yield from (None, -1, 2**63, "\x07", b"\xff" * 8, [])
        for key, part in value.items() if isinstance(value, dict) else ():
            yield from ({**value, key: other} for other in spoilt(part))
        for place, part in enumerate(value if isinstance(value, list) else ()):
            yield from ([*value[:place], other, *value[place + 1 :]] for other in spoilt(part))

    refused = 0
    for request in [*sent, b"", sent[0][:1] + b"\x10rot", sent[0][:1] + b"\x10" + zlib.compress(bytes(2**24)), b"\x7f"]:
        values = msgpack.decode(zlib.decompress(request[2:])) if request in sent else None
        for message in (
            [request[:2] + zlib.compress(msgpack.encode(v)) for v in spoilt(values)] if values else [request]
        ):
            try:
                b.exchange(message)
            except (InputError, StoreError):
                refused += 1
    assert refused > 200 and b.check().ok


def test_a_target_that_refuses_changes_is_named_and_the_others_go_on(twins, make, tmp_path):
    a, b = twins
    a.backup(tmp_path / "saved")
    a.rename("mug", "beaker")
    (problem,) = a.sync(tmp_path / "saved", b).problems
    assert "is a backup" in problem and b.classes() == a.classes()


def test_another_version_of_the_exchange_is_refused_before_any_change(twins):
    a, b = twins
    a.enroll("new", X[20:22])
    older = Remote(b)
    older.exchange = lambda request, _: b.exchange(request)[1:]
    with pytest.raises(InputError, match="install the same pelm"):
        sync.sync([a, older])
    with pytest.raises(InputError, match="install the same pelm"):
        b.exchange(b"\x10" + zlib.compress(msgpack.encode([])))
    assert "new" not in b.classes()
