"""The client against a `Learner` on a twin of the device's store."""

import inspect
import io
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import pelm
from pelm import Learner
from pelm.cameras import parse_cameras
from pelm.inputs.samples import Sample
from pelm_bridge import Client, DeviceCamera
from pelm_bridge.client import sink
from pelm_bridge.server import samples
from tests.bridge.rig import LiveCamera, Meter, ServerProcess, connected, virtual_cable
from tests.helpers import clusters, pairs
from tests.host.running import run
from tests.watching.rig import write_clip


def twin_of(store, cameras=()):
    return Learner.open(shutil.copytree(store, store.with_name("twin")), threads=1, cameras=parse_cameras(cameras))


def outcome(call, target):
    try:
        result = call(target)
    except pelm.PelmError as error:
        return type(error), str(error)
    if isinstance(result, pelm.Info):
        return replace(result, solved=False, flash_bytes=0)
    if isinstance(result, list):
        return [(p.image, p.region, p.state, p.label, p.best, [(a, round(s, 4)) for a, s in p.top]) for p in result]
    if isinstance(result, pelm.Enrolment):
        return result, result.classes, [replace(suspect, id="", enrolment="") for suspect in result.suspects]
    return result


def assert_same(connect, store, calls, cameras=()):
    with twin_of(store, cameras) as local, connect(store, share=True, cameras=cameras) as client:
        outcomes = []
        for call in calls:
            outcomes.append(outcome(call, local))
            assert outcome(call, client) == outcomes[-1], inspect.getsource(call)
    return outcomes


def test_vectors_give_the_same_results_errors_and_digest(connect, vector_store):
    x, bad = clusters(700, seed=1)[0], [np.ones(24), np.zeros(24)]
    outcomes = assert_same(
        connect,
        vector_store,
        [
            lambda t: t.predict(x[:1]),
            lambda t: t.undo(),
            lambda t: t.learn(pairs(1500)),
            lambda t: t.learn(iter(pairs(1600))),
            lambda t: t.learn([*pairs(5, seed=3), (np.full(24, np.nan), "c0")]),
            lambda t: t.learn([]),
            lambda t: t.enroll("C0", x, feedback=True),
            lambda t: t.enroll(" cafe\u0301 ", x[0]),
            lambda t: t.enroll("nothing", -x[:9], background=True),
            lambda t: t.enroll("c1", x[:2], background=True),
            lambda t: t.enroll("bad", bad),
            lambda t: t.enroll("none", []),
            lambda t: t.enroll("", x),
            lambda t: t.predict(x[:300], top=3),
            lambda t: t.predict(iter(-x[:3]), top=10**9),
            lambda t: t.predict(bad),
            lambda t: list(t.predict_each([x[0], *bad, x[1]], on_error=lambda *_: None)),
            lambda t: t.predict(x[:12], views=3),
            lambda t: t.predict(x[:5], views=3),
            lambda t: t.predict(x[:5], views=0),
            lambda t: t.predict(x[:5], top=0),
            lambda t: list(t.predict_each([x[0], *bad, *x[1:4]], views=2, on_error=lambda *_: None)),
            lambda t: t.enroll("both", x[0], background=True, not_this=True),
            lambda t: t.enroll("flipped", x[0], mirror=True),
            lambda t: t.rename("café", "C1"),
            lambda t: t.rename("c0", "c1"),
            lambda t: t.config(strictness=0.25, keep="all"),
            lambda t: t.config(colour="red"),
            lambda t: t.config(),
            *[lambda t: t.undo()] * 4,
            lambda t: t.forget("c22"),
            lambda t: t.forget("c2"),
            lambda t: t.classes(),
            lambda t: t.check(repair=True),
            lambda t: t.info(),
        ],
    )
    assert outcomes[0][0] is pelm.EmptyStoreError and outcomes[-1].classes == {"c0": 534, "c1": 533}


def test_pictures_give_the_same_results_errors_and_digest(connect, picture_store, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(sink, "_PARTS_A_COMMIT", 3)
    data = shutil.copytree(photos, tmp_path / "data")
    (data / "red/3.jpg").write_bytes((photos / "red/3.jpg").read_bytes()[:900])
    outcomes = assert_same(
        connect,
        picture_store,
        [
            lambda t: t.learn(data, strict=True),
            lambda t: t.enroll("red", data / "red"),
            lambda t: t.classes(),
            lambda t: t.learn(data),
            lambda t: t.undo(),
            lambda t: t.enroll("green", [photos / "green", photos / "blue/0.jpg"], feedback=True),
            lambda t: t.learn(photos, strict=True),
            lambda t: t.learn(photos, mirror=True),
            lambda t: t.learn(photos, mirror=True),
            lambda t: t.predict(photos, top=2),
            lambda t: t.predict(photos, views=6),
            lambda t: list(t.predict_each(data, on_error=lambda *_: None)),
            lambda t: t.predict(tmp_path / "absent.jpg"),
            lambda t: t.enroll("red", Sample("labelled", photos / "blue/1.jpg", "blue")),
            lambda t: t.info(),
        ],
    )
    assert outcomes[2] == {} and "3.jpg" in outcomes[3][0].failed[0] and sum(outcomes[4].removed.values()) == 17


def test_corrections_give_the_same_results_and_errors(connect, vector_store, tmp_path):
    def ids(target, label):
        return [sample.id for record in target.history(label=label, samples=True) for sample in record.samples]

    def history(target):
        records = target.history(samples=True)
        return tuple((record.classes, [replace(sample, id="") for sample in record.samples]) for record in records)

    x, labels = clusters(60)
    np.savez(tmp_path / "data.npz", x=x, y=["c1", *labels[1:]])
    outcomes = assert_same(
        connect,
        vector_store,
        [
            lambda t: t.learn(tmp_path / "data.npz"),
            lambda t: tuple(replace(suspect, id="", enrolment="") for suspect in t.review()),
            lambda t: t.relabel("c0", t.review()[0].id[:10]),
            lambda t: t.enroll("lookalike", -x[0], not_this=True),
            lambda t: t.predict(-x[0]),
            lambda t: t.remove(*ids(t, "lookalike"), dry_run=True),
            lambda t: t.undo(dry_run=True),
            lambda t: t.remove(*ids(t, "lookalike")),
            lambda t: t.remove("no such id"),
            lambda t: t.picture(t.history(samples=True)[0].samples[0].id),
            lambda t: tuple(t.standings()),
            lambda t: t.tune(known=0.1),
            lambda t: t.tune(pairs(40, classes=4, seed=5)),
            lambda t: t.tune(known=7),
            lambda t: t.rename("c1", "c2", join=True),
            history,
            lambda t: replace(t.summary(), revision=""),
            lambda t: t.info(),
        ],
    )
    assert [suspect.looks_like for suspect in outcomes[1]] == ["c0"] and outcomes[0][2] == list(outcomes[1])
    assert outcomes[-1].classes == {"c0": 20, "c2": 40}


def test_an_enrolment_with_a_request_id_acts_once(connect, picture_store):
    with connect(picture_store, cameras={0: LiveCamera()}) as client:
        first, again = (client.enroll("red", DeviceCamera(0, 3), request_id=b"once") for _ in range(2))
        assert first == again and client.classes() == {"red": 3}


def test_a_picture_that_only_the_device_refuses_is_named(connect, picture_store, photos, monkeypatch):
    bad = photos / "green/1.jpg"
    fussy = SimpleNamespace(objection=lambda data, framing: data == bad.read_bytes() and "the backbone gave NaN")
    monkeypatch.setattr(samples, "pictures", fussy)
    with connect(picture_store) as client:
        with pytest.raises(pelm.InputError, match=r"1\.jpg: the backbone gave NaN"):
            client.enroll("green", photos / "green")
        assert client.learn(photos) == pelm.Enrolment(17, 0, (f"Cannot use {bad}: the backbone gave NaN.",))
        failed = []
        answers = list(client.predict_each(photos / "green", on_error=lambda name, _: failed.append(name)))
    assert failed == [str(bad)] and [answer.image[-5] for answer in answers] == list("02345")


def test_a_tables_columns_are_found_by_their_names(connect, tmp_path):
    (tmp_path / "taught.csv").write_text("warm,wet,label\n30,1,desert\n31,2,desert\n5,90,bog\n6,95,bog\n")
    (tmp_path / "asked.csv").write_text("wet,warm\n92,4\n")
    run("init", tmp_path / "s", "--scale-from", tmp_path / "taught.csv", "--backbone", "none", "--hidden", 8)
    _, (answer,) = assert_same(
        connect,
        tmp_path / "s",
        [lambda t: t.learn(tmp_path / "taught.csv"), lambda t: t.predict(tmp_path / "asked.csv")],
    )
    assert answer[4] == "bog"


def test_a_learn_with_keep_0_drops_its_ids_at_the_end(connect, tmp_path):
    Learner.create(tmp_path / "s", dim=24, hidden=0, keep=0).close()
    outcomes = assert_same(
        connect, tmp_path / "s", [lambda t: t.learn(pairs(1100) + pairs(5)), lambda t: t.learn(pairs(5))]
    )
    assert [(result.added, result.skipped) for result, *_ in outcomes] == [(1100, 5), (5, 0)]


def test_a_scaled_picture_keeps_its_id_its_crop_and_its_colours(connect, picture_store, photos, tmp_path):
    wide = Image.new("RGB", (1600, 800))
    for left, colour in ((0, "red"), (800, "blue")):
        wide.paste(Image.open(photos / colour / "0.jpg").resize((800, 800)), (left, 0))
    wide.save(tmp_path / "wide.png")
    with connect(picture_store) as client:
        client.learn(photos)
        assert client.predict(tmp_path / "wide.png", crop="0,0,0.5,1")[0].best == "red"
        assert client.predict(np.asarray(wide), crop="0,0,0.5,1", bgr=True)[0].best == "blue"
        assert client.enroll("wide", tmp_path / "wide.png").added == 1
    with Learner.open(picture_store) as learner:
        assert learner.enroll("wide", tmp_path / "wide.png").skipped == 1


def test_the_devices_cameras(connect, picture_store, photos, videos):
    with connect(picture_store, cameras=videos, snapshots=True) as client:
        seen = client.snapshot("camera:1").astype(int)
        assert np.abs(seen - np.asarray(Image.open(photos / "green/0.jpg"))).mean() < 4
        assert client.enroll("red", DeviceCamera(0, 5, spread=True)).added == 5
        assert client.enroll("green", [DeviceCamera(1, 3), photos / "green/0.jpg", "camera:1"]).added == 5
        answers = client.predict(["camera:0", DeviceCamera(1, 2)])
        assert [(p.image, p.best) for p in answers] == [("camera:0", "red"), *[("camera:1", "green")] * 2]
        both, mixed = client.predict([DeviceCamera(1, 2), "camera:0", *[photos / "red/1.jpg"] * 2, "camera:0"], views=3)
        assert (both.image, both.best, mixed.best) == ("camera:1", "green", "red")
        watch = client.predict_each(DeviceCamera(0, None))
        assert [next(watch).best for _ in range(8)] == ["red"] * 8
        with pytest.raises(pelm.InputError, match=r"no camera:2 \(it has camera:0, camera:1"):
            client.predict("camera:2")


def test_regions_and_the_square_give_the_same_results_and_errors(connect, picture_store, photos, tmp_path):
    def halves(left, right, height=224):
        wide = Image.new("RGB", (448, 224))
        for at, colour in ((0, left), (224, right)):
            wide.paste(Image.open(photos / colour / "0.jpg"), (at, 0))
        return wide.resize((2 * height, height))

    def seen(answers):
        return tuple((answer.image, answer.region, answer.best) for answer in answers)

    halves("blue", "red").save(small := tmp_path / "small.jpg", quality=50)
    halves("blue", "red", 1500).save(large := tmp_path / "large.jpg")
    clip = write_clip(tmp_path / "clip.avi", [np.asarray(halves("red", "blue"))] * 12)
    calls = [
        lambda t: t.set_region("left", "0,0,0.5,1", kind="bay"),
        lambda t: t.set_region("right", (0.5, 0, 0.5, 1), kind="bay"),
        lambda t: t.enroll("red", "camera:0", region="left").classes,
        lambda t: t.learn([Sample("b", halves("red", "blue"), "blue", region="right")]).classes,
        lambda t: seen(t.predict([small, large, "camera:0"])),
        lambda t: seen(t.predict([large, small], region="right", views=2)),
        lambda t: t.predict(small, region="middle"),
        lambda t: seen(t.predict_each([b"no picture", small], on_error=lambda *_: None)),
        lambda t: tuple((event.region, event.state, event.label) for event in t.watch()),
        lambda t: t.set_square(0, "0.5,0,0.5,1"),
        lambda t: seen(t.predict("camera:0", region=[])),
        lambda t: t.set_square(0, None),
        lambda t: t.remove_region("left"),
        lambda t: seen(t.predict(small)),
        lambda t: tuple(t.regions()),
    ]
    outcomes = assert_same(connect, picture_store, calls, cameras=[f"0={clip}"])
    assert [best for *_, best in outcomes[4]] == ["blue", "red", "blue", "red", "red", "blue"]
    assert len(outcomes[8]) == 2 and outcomes[10] == (("camera:0", None, "bay/blue"),)


def test_ctrl_c_cancels_a_camera_enrolment(connect, picture_store):
    def interrupt(*_):
        raise KeyboardInterrupt

    with connect(picture_store, cameras={0: LiveCamera()}) as client:
        with pytest.raises(KeyboardInterrupt):
            client.enroll("red", DeviceCamera(0, 3, 20), progress=interrupt)
        assert client.classes() == {}


def test_a_read_only_device_refuses_before_any_picture_is_sent(picture_store, photos):
    with connected(picture_store, meter := Meter(), read_only=True) as client:
        with pytest.raises(pelm.StoreError, match="--read-only"):
            client.learn(photos)
        assert meter.count < 2000


def test_the_wire_costs_little_more_than_the_payload(tmp_path):
    Learner.create(tmp_path / "s", dim=1408, hidden=0).close()
    x = clusters(100, dim=1408)[0]
    with connected(tmp_path / "s", meter := Meter()) as client:
        meter.count = 0
        client.enroll("a", x)
        assert x.nbytes < meter.count <= 1.05 * x.nbytes


def test_a_12_megapixel_photo_costs_under_25_kb(picture_store):
    # Noise at the scale that the backbone sees, which is harder on JPEG than any photo.
    noise = np.random.default_rng(0).integers(0, 256, (225, 300, 3), np.uint8)
    Image.fromarray(noise).resize((4000, 3000), Image.Resampling.NEAREST).save(file := io.BytesIO(), "JPEG")
    with connected(picture_store, meter := Meter()) as client:
        assert client.enroll("noise", file.getvalue()).added == 1
        payload = client._packer(teaching=True).pack(Sample("noise", file.getvalue())).size
    assert 15_000 < payload < meter.count <= 25_000


def test_a_second_learn_does_not_send_the_pictures_again(picture_store, photos):
    payload = sum(file.stat().st_size + len(str(file)) for file in photos.glob("*/*.jpg"))
    with connected(picture_store, meter := Meter()) as client:
        client.learn(photos)
        first, meter.count = meter.count, 0
        assert client.learn(photos).skipped == 18
    assert payload < first and meter.count < 0.05 * payload


@pytest.mark.slow
def test_ten_grocery_classes_score_as_they_do_locally(shared_data, default_backbone, tmp_path):
    """Every picture is decoded first, so that the host must compress it again."""

    def pictures(split):
        folders = sorted((shared_data / "grocery" / split).iterdir())[:80:8]
        return [(Image.open(f).convert("RGB"), folder.name) for folder in folders for f in sorted(folder.iterdir())]

    train, (test, labels), store = pictures("train"), zip(*pictures("test"), strict=True), tmp_path / "s"
    Learner.create(store, default_backbone).close()
    with (
        virtual_cable() as (device, host),
        twin_of(store) as local,
        ServerProcess(store, device, "--threads", 1),
        Client(host, threads=1) as client,
    ):
        assert client.learn(train) == local.learn(train)
        embeddings = local.embed(test)
        here, there = (np.mean([p.best for p in t.predict(embeddings)] == np.array(labels)) for t in (local, client))
    assert here > 0.85 and abs(here - there) <= 0.01
