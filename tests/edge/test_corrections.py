"""history, review, remove, relabel, join, kept pictures and rebuild."""

import io
import threading
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from pelm import CancelledError, InputError, Learner, Setup, StoreError, sync
from pelm.inputs.samples import Sample
from tests.edge.stores import reference_digest, reference_rows, small
from tests.helpers import clusters, pairs

X, Y = clusters(60)


def all_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def samples_of(learner, **options):
    return {sample.name: sample for record in learner.history(samples=True, **options) for sample in record.samples}


@pytest.fixture(params=[5, 1000])
def taught(tmp_path, request):
    with small(tmp_path / "store", every=request.param) as learner:
        for start in range(0, 60, 20):
            learner.learn([Sample(f"item {i}", X[i], Y[i]) for i in range(start, start + 20)])
        yield learner


def test_history_lists_enrolments_newest_first_under_their_labels_now(taught):
    taught.rename("c0", "mug")
    newest, _, oldest = taught.history(samples=True)
    assert (newest.classes, oldest.classes) == ({"c1": 7, "c2": 7, "mug": 6}, {"c1": 7, "c2": 6, "mug": 7})
    assert [sample.name for sample in oldest.samples] == [f"item {i}" for i in range(20)]
    assert newest.time.endswith("Z") and newest.device and taught.history()[0].samples is None
    assert [record.classes for record in taught.history(label="mug")] == [{"mug": 6}, {"mug": 7}, {"mug": 7}]


def test_remove_and_relabel_leave_the_store_that_was_taught_rightly(taught):
    samples, middle = samples_of(taught), taught.history()[1]
    assert taught.remove(middle.id[:9].upper(), dry_run=True) == taught.remove(middle.id[:9])
    assert taught.remove(samples["item 0"].id, samples["item 1"].id).removed == {"c0": 1, "c1": 1}
    assert taught.relabel("c1", samples["item 2"].id, samples["item 4"].id).moved == {"c2": 1}
    assert taught.relabel("new", taught.history()[0].id).moved == {"c0": 6, "c1": 7, "c2": 7}
    right = [(X[2], "c1"), *zip(X[3:20], Y[3:20], strict=True), *((x, "new") for x in X[40:])]
    assert taught.info().digest == reference_digest(right) and taught.check().ok
    assert taught.predict(X[50])[0].best and taught.enroll("c0", X[0]).added == 1


def test_an_id_must_name_just_one_thing(taught):
    before = taught.info().digest
    crowded = max("0123456789abcdef", key=[sample.id[0] for sample in samples_of(taught).values()].count)
    for id, cause in (
        (crowded, "Several ids"),
        ("f" * 16, "no enrolment or sample"),
        ("", "not an id"),
        ("%", "not an id"),
    ):
        with pytest.raises(InputError, match=cause):
            taught.remove(samples_of(taught)["item 0"].id, id)
    assert taught.info().digest == before


def test_without_its_embedding_a_sample_cannot_be_removed_or_relabelled(tmp_path):
    with small(tmp_path, keep=5) as learner:
        learner.learn(pairs(30))
        (record,) = learner.history(samples=True)
        for id in (record.id, record.samples[0].id):
            for change in (learner.remove, lambda id: learner.relabel("x", id)):
                with pytest.raises(StoreError, match="embeddings"):
                    change(id)
        learner.remove(record.samples[-1].id)
        assert learner.info().digest == reference_digest(pairs(30)[:-1]) and learner.check().ok


def test_join_needs_no_embeddings_but_classes_of_one_kind(tmp_path):
    with small(tmp_path, keep=0) as learner:
        learner.learn(pairs(30))
        learner.enroll("table", X[40:42], background=True)
        with pytest.raises(InputError, match="cannot be one"):
            learner.rename("table", "c0", join=True)
        learner.undo()
        learner.rename("c1", "c0", join=True)
        assert learner.info().digest == reference_digest([(x, "c0" if y == "c1" else y) for x, y in pairs(30)])
        assert learner.predict(clusters(2)[0][1])[0].best == "c0" and learner.check().ok


def test_review_and_learn_name_a_misfiled_sample(tmp_path):
    np.savez(tmp_path / "data.npz", x=X, y=["c2", *Y[1:]])
    with small(tmp_path / "store") as learner:
        (suspect,) = learner.learn(tmp_path / "data.npz").suspects
        assert (suspect.name[-11:], suspect.label, suspect.looks_like) == ("data.npz[0]", "c2", "c0")
        assert learner.review() == [suspect] and learner.standings()[2].confused_with == "c0"
        learner.relabel("c0", suspect.id)
        assert learner.review() == [] and {standing.separation for standing in learner.standings()} == {1}


@pytest.mark.parametrize("dim", [24, 700, 5000])
def test_no_byte_of_what_is_removed_stays_in_the_folder(tmp_path, dim):
    x, y = clusters(300 if dim < 1000 else 30, dim=dim, noise=1)
    rows = reference_rows(x, 0).astype(np.int8)

    def traces(indices):
        data = all_bytes(tmp_path)
        parts = [part for i in indices for part in (rows[i][:20].tobytes(), rows[i][-20:].tobytes(), b"<%d>" % i)]
        return sum(part in data for part in parts)

    with small(tmp_path, dim=dim, hidden=4, every=10**4, direct_link=False) as learner:
        for start in range(0, len(x), 30):
            learner.learn([Sample(f"<{i}>", x[i], f"label {y[i]}") for i in range(start, start + 30)])
        samples = samples_of(learner)
        for first in (0, 3, 6):
            gone = range(first, len(x), 9)
            assert traces(gone) >= 2 * len(gone)
            learner.remove(*(samples[f"<{i}>"].id for i in gone))
            assert traces(gone) == 0
        learner.rename("label c1", "secret name", request_id=b"one")
        learner.enroll("secret name", x[0], request_id=b"two")
        assert learner.forget("secret name", request_id=b"three").removed == {"secret name": len(x) // 3 + 1}
        assert traces(range(1, len(x), 3)) == 0 and b"secret name" not in all_bytes(tmp_path)
        assert learner.forget("secret name", request_id=b"three").removed == {}


def test_cancelling_an_enrolment_learns_nothing(taught):
    cancel = threading.Event()
    with pytest.raises(CancelledError):
        taught.enroll("new", X[:5], cancel=cancel, progress=lambda done, total: done == 5 and cancel.set())
    assert "new" not in taught.classes()


@pytest.fixture
def album(tmp_path, tiny_backbone, photos):
    with Learner.create(tmp_path / "album", tiny_backbone, hidden=16, keep_pictures=True) as learner:
        learner.learn(photos)
        yield learner


def test_a_kept_picture_lives_and_dies_with_its_sample(album, photos, tmp_path):
    sample = samples_of(album)[str(photos / "red" / "0.jpg")]
    jpeg = album.picture(sample.id)
    red, green, blue = np.asarray(Image.open(io.BytesIO(jpeg))).mean(axis=(0, 1))
    assert red > 2 * max(green, blue) and album.info().pictures_kept == 18
    album.relabel("blue", sample.id)
    assert album.picture(sample.id) == jpeg and jpeg[-500:-400] in all_bytes(tmp_path)
    album.remove(sample.id)
    data = all_bytes(tmp_path)
    assert not any(jpeg[start : start + 64] in data for start in range(1000, len(jpeg) - 64, 64))
    assert album.info().pictures_kept == 17 and album.check().ok


def test_pictures_are_kept_only_on_request_and_within_their_room(tmp_path, tiny_backbone, photos):
    with Learner.create(tmp_path, tiny_backbone, hidden=0) as learner:
        learner.enroll("red", photos / "red")
        learner.config(keep_pictures=True, picture_room=20_000)
        result = learner.enroll("blue", photos / "blue")
        kept = [learner.picture(sample.id) for sample in samples_of(learner).values() if sample.picture]
    assert result.added == 6 and "picture_room" in result.warnings[0]
    assert 0 < len(kept) < 6 and sum(map(len, kept)) <= 20_000


def test_pictures_are_saved_in_folders_that_no_label_can_leave(album, tmp_path):
    album.rename("red", "../up")
    album.rename("green", "Blue")
    assert album.save_pictures(tmp_path / "out") == {"../up": 6, "Blue": 6, "blue": 6}
    folders = {path.parent for path in tmp_path.rglob("*.jpg")}
    assert {folder.parent for folder in folders} == {tmp_path / "out"}
    assert len({folder.name.casefold() for folder in folders}) == 3


def test_pictures_travel_to_stores_that_keep_them(album, tmp_path, tiny_backbone):
    for name, keeps in (("with", True), ("without", False)):
        with Learner.create(tmp_path / name, tiny_backbone, hidden=16, keep_pictures=keeps) as other:
            album.sync(other)
            assert other.info().pictures_kept == 18 * keeps and other.history() == album.history()


def test_another_head_is_rebuilt_exactly_from_the_embeddings(taught, tmp_path):
    taught.remove(samples_of(taught)["item 0"].id)
    taught.enroll("table", X[:2] + 1, background=True)
    before = all_bytes(tmp_path / "store")
    assert taught.rebuild(tmp_path / "same", sync.setup_of(taught)).left_behind == {}
    taught.rebuild(tmp_path / "wide", replace(sync.setup_of(taught), hidden=40))
    right = [*zip(X[1:], Y[1:], strict=True), *((x, "table") for x in X[:2] + 1)]
    with Learner.open(tmp_path / "wide") as wide, Learner.open(tmp_path / "same") as same:
        assert wide.info().digest == reference_digest(right, hidden=40) and wide.summary().background == {"table": 2}
        assert wide.history(samples=True) == taught.history(samples=True)
        assert {(t.added, t.removed) for t in same.sync(taught, dry_run=True).targets} == {(0, 0)}
    assert all_bytes(tmp_path / "store") == before


def test_another_backbone_is_rebuilt_from_the_pictures_and_names_what_has_none(album, photos, tmp_path):
    from pelm_export import random_cnn_file

    album.config(keep_pictures=False)
    album.enroll("grey", np.full((40, 40, 3), 99, np.uint8))
    result = album.rebuild(
        tmp_path / "new", Setup(backbone=random_cnn_file(filters=(8,), size=16), hidden=16), force=True
    )
    assert (result.carried, result.left_behind) == ({"blue": 6, "green": 6, "red": 6}, {"grey": 1})
    with Learner.open(tmp_path / "new") as new:
        assert new.info().dim != album.info().dim and new.learn(photos).added == 0
        assert [answer.best for answer in new.predict(photos)] == [
            path.parent.name for path in sorted(photos.glob("*/*"))
        ]


def test_a_rebuild_that_could_carry_nothing_makes_nothing(tmp_path, tiny_backbone, photos):
    with Learner.create(tmp_path / "old", tiny_backbone, hidden=0) as learner:
        learner.learn(photos)
        with pytest.raises(InputError, match="none of its pictures"):
            learner.rebuild(tmp_path / "new", Setup(fit="pad"))
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
def test_grocery_rebuilt_from_kept_pictures_is_within_a_point(tmp_path, shared_data, default_backbone):
    from pelm_export import random_cnn_file

    classes = sorted((shared_data / "grocery" / "train").iterdir())
    train = [(path, folder.name) for folder in classes for path in sorted(folder.iterdir())[:10]]
    test = sorted((shared_data / "grocery" / "test").glob("*/*"))[::3]
    with Learner.create(tmp_path / "old", random_cnn_file(filters=(2,), size=8), hidden=0, keep_pictures=True) as old:
        old.learn(train)
        old.rebuild(tmp_path / "rebuilt", Setup(backbone=default_backbone))
    with Learner.create(tmp_path / "direct", default_backbone) as direct, Learner.open(tmp_path / "rebuilt") as rebuilt:
        direct.learn(train)
        x = direct.embed(test)
        right = [
            np.mean([a.best == p.parent.name for a, p in zip(one.predict(x), test, strict=True)])
            for one in (direct, rebuilt)
        ]
    assert right[1] > right[0] - 0.015 and right[0] > 0.65
