import shutil

import numpy as np
import pytest

from pelm import InputError, Learner, StoreError
from pelm.inputs.samples import Sample
from tests.edge.stores import digest, reference_digest, small
from tests.helpers import pairs


def taught(folder, samples, **options):
    with small(folder, **options) as learner:
        for start in range(0, len(samples), 20):
            learner.learn(samples[start : start + 20])
    return folder


def merged(folder, *others):
    with Learner.open(folder) as learner:
        result = learner.merge(*others)
        assert learner.check().ok
        return result


@pytest.mark.parametrize("keep", [0, 5, None])
def test_parts_merge_to_the_store_that_saw_them_all(tmp_path, keep):
    samples = pairs(120, classes=4)
    parts = samples[:40], [s for s in samples[40:] if s[1] != "c3"], [s for s in samples[40:] if s[1] == "c3"]
    a, b, c = (taught(tmp_path / str(i), part, keep=keep) for i, part in enumerate(parts))
    with Learner.open(c) as learner:
        learner.backup(tmp_path / "c.pelm")
    assert merged(a, b, tmp_path / "c.pelm").added == 80
    assert (digest(a), digest(b)) == (reference_digest(samples), reference_digest(parts[1]))


@pytest.mark.parametrize(
    ("ours", "theirs", "our_keep", "their_keep"),
    [
        (slice(0, 60), slice(40, 100), None, None),
        (slice(0, 60), slice(0, 70), 1, 20),  # Only their new rows are kept.
        (slice(0, 70), slice(0, 100), 1, 1),  # We hold nothing that they lack.
        (slice(0, 80), slice(60, 160), 20, 1),  # Only the shared rows are kept, and by us.
    ],
)
def test_shared_samples_count_once(tmp_path, ours, theirs, our_keep, their_keep):
    samples = pairs(max(ours.stop, theirs.stop))
    a = taught(tmp_path / "a", samples[ours], keep=our_keep)
    b = taught(tmp_path / "b", samples[theirs], keep=their_keep)
    result = merged(a, b)
    assert (result.added, result.skipped) == (theirs.stop - ours.stop, ours.stop - theirs.start)
    assert merged(a, b).added == 0
    assert digest(a) == reference_digest(samples)


def test_a_merge_that_would_count_twice_is_refused_with_all_its_parts(tmp_path):
    samples = pairs(160)
    a, b = taught(tmp_path / "a", samples[:80], keep=5), taught(tmp_path / "b", samples[40:], keep=5)
    with pytest.raises(StoreError, match="35 samples whose embeddings are no longer kept"):
        merged(a, taught(tmp_path / "fine", pairs(9, seed=3)), b)
    assert digest(a) == reference_digest(samples[:80])


def test_keep_0_refuses_samples_that_it_may_hold_already(tmp_path):
    small(tmp_path / "a", keep=0).close()
    a, b = tmp_path / "a", shutil.copytree(tmp_path / "a", tmp_path / "b")
    for seed, folder in enumerate((a, b)):
        with Learner.open(folder) as learner:
            learner.learn(pairs(40, seed=seed))
    assert "counts twice" in merged(a, b).warnings[0]
    for target, other in ((a, b), (b, a)):
        with pytest.raises(StoreError, match="--keep 0"):
            merged(target, other)
    assert digest(a) == reference_digest(pairs(40) + pairs(40, seed=1))


@pytest.mark.slow
def test_forty_devices_and_a_hub_end_at_one_digest(tmp_path):
    everything = pairs(20)
    hub = taught(tmp_path / "hub", everything, every=500)
    devices = [shutil.copytree(hub, tmp_path / str(i)) for i in range(40)]
    for round_ in range(3):
        for i, device in enumerate(devices):
            own = [(x, f"{label} {i % 5}") for x, label in pairs(2, seed=1 + 40 * round_ + i)]
            everything = everything + own
            with Learner.open(device) as learner:
                learner.learn(own)
        merged(hub, *devices)
        for device in devices:
            with Learner.open(device) as learner:
                learner.merge(hub)
    assert {digest(folder) for folder in (hub, *devices)} == {reference_digest(everything)}


def test_one_picture_embedded_differently_on_two_devices_settles_on_one(tmp_path):
    for name, noise in (("a", 0), ("b", 0.05)):
        samples = [Sample("", x + np.float32(noise), y, id=bytes([i]) * 16) for i, (x, y) in enumerate(pairs(20))]
        taught(tmp_path / name, samples)
    a, b, copy = tmp_path / "a", tmp_path / "b", shutil.copytree(tmp_path / "a", tmp_path / "copy")
    assert digest(a) != digest(b)
    assert (merged(a, b).skipped, merged(b, copy).skipped) == (20, 20)
    assert digest(a) == digest(b)


def test_a_forgotten_class_does_not_come_along(tmp_path):
    a, b = taught(tmp_path / "a", pairs(30, classes=2, seed=1)), taught(tmp_path / "b", pairs(60), keep=0)
    with Learner.open(b) as learner:
        learner.forget("c2")
    merged(a, b)
    with Learner.open(a) as learner:
        assert learner.classes() == {"c0": 35, "c1": 35}
        assert [answer.best for answer in learner.predict([x for x, _ in pairs(2)])] == ["c0", "c1"]


@pytest.mark.parametrize(
    ("options", "named"),
    [({"seed": 1}, "seed is 1"), ({"hidden": 9}, "width is 33"), ({"dtype": "float32"}, "dtype"), ({"dim": 7}, "dim")],
)
def test_another_recipe_is_refused_by_name(tmp_path, options, named):
    small(tmp_path / "b", **options).close()
    with pytest.raises(StoreError, match=named):
        merged(taught(tmp_path / "a", pairs(9)), tmp_path / "b")


def test_another_backbone_of_the_same_width_is_refused(tmp_path, tiny_weights, tiny_backbone, monkeypatch):
    from safetensors.numpy import load_file, save_file

    from pelm_export import backbone_file

    monkeypatch.setenv("PELM_CACHE", str(tmp_path / "cache"))
    weights = load_file(tiny_weights / "model.safetensors")
    save_file({**weights, "bn1.bias": weights["bn1.bias"] + 1}, tmp_path / "model.safetensors")
    for name, backbone in (("a", tiny_backbone), ("b", backbone_file(tmp_path))):
        Learner.create(tmp_path / name, backbone).close()
    with pytest.raises(StoreError, match="its backbone is"):
        merged(tmp_path / "a", tmp_path / "b")
    with pytest.raises(InputError, match="this very store"):
        merged(tmp_path / "a", tmp_path / "a")
    (ours,), (theirs,) = ((tmp_path / name).glob("backbone-*") for name in "ab")
    shutil.copyfile(theirs, ours)
    with Learner.open(tmp_path / "a") as learner, pytest.raises(StoreError, match="not the one it was made with"):
        learner.enroll("x", np.zeros((8, 8, 3), np.uint8))
