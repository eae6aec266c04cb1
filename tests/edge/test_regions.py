"""Teaching and answering by named regions."""

import numpy as np
import pytest
from PIL import Image

from pelm import InputError, Learner
from pelm.cameras import parse_cameras
from pelm.inputs.samples import Sample
from tests.bridge.rig import write_video
from tests.host.running import run, run_json

BOXES = {"left": (0, 0, 1 / 3, 1), "middle": (1 / 3, 0, 1 / 3, 1), "door": (2 / 3, 0, 1 / 3, 1)}


@pytest.fixture
def frame(photos, tmp_path):
    def make(*colours, number=0):
        picture = Image.new("RGB", (672, 224))
        for place, colour in enumerate(colours):
            picture.paste(Image.open(photos / colour / f"{number}.jpg").resize((224, 224)), (224 * place, 0))
        picture.save(path := tmp_path / f"{'-'.join(colours)}-{number}.png")
        return path

    return make


@pytest.fixture
def garage(tmp_path, tiny_backbone, frame):
    """Two spaces, which are red when taken, and a door, which is red when open. Only the left space is taught."""
    with Learner.create(tmp_path / "garage", tiny_backbone, hidden=16) as learner:
        for name, box in BOXES.items():
            learner.set_region(name, box, kind=None if name == "door" else "space")
        red, green = ([frame(colour, "blue", colour, number=n) for n in range(5)] for colour in ("red", "green"))
        for region, labels in (("left", ("taken", "free")), ("door", ("open", "shut"))):
            for label, frames in zip(labels, (red, green), strict=True):
                learner.enroll(label, frames, region=region)
        learner.config(strictness=0)
        yield learner


def said(answers):
    return [(answer.region, answer.label) for answer in answers]


def test_regions_of_one_kind_share_their_classes_and_get_no_others(garage, frame):
    assert garage.classes() == dict.fromkeys(["door/open", "door/shut", "space/free", "space/taken"], 5)
    asked = frame("green", "red", "red", number=5)
    answers = garage.predict(asked, top=5)
    assert said(answers) == [("door", "open"), ("left", "free"), ("middle", "taken")]
    assert [label for label, _ in answers[0].top] == ["open", "shut"]
    assert said(garage.predict([asked] * 4, region=["middle", "left"], views=2)) == said(answers[:0:-1]) * 2
    assert garage.predict(asked, region="door", top=5) == answers[:1]
    assert said(garage.predict(asked, region="door", crop=BOXES["left"])) == [("door", "shut")]
    for whole in (garage.predict(asked, region=[]), garage.predict(asked, crop=BOXES["left"])):
        assert [(answer.region, answer.label in garage.classes()) for answer in whole] == [(None, True)]


def test_a_kind_follows_renames_and_one_that_was_never_taught_is_unknown(garage, frame):
    garage.set_region("bin", BOXES["left"])
    asked = frame("red", "red", "red", number=5)
    assert [(answer.state, answer.top) for answer in garage.predict(asked, region="bin")] == [("unknown", ())]
    garage.solve()
    garage.rename("door/open", "bin/out")
    with Learner.open(garage.name) as reopened:
        for learner in (garage, reopened):
            assert said(learner.predict(asked, region=["bin", "door"])) == [("bin", "out"), ("door", "shut")]


def test_a_correction_warns_when_it_takes_samples_out_of_their_kind(garage):
    assert garage.rename("door/open", "door/ajar") == ()
    assert "'door/wide'" in garage.rename("door/ajar", "wide")[0]
    assert "'door/closed'" in garage.relabel("closed", garage.history(label="door/shut")[0].id).warnings[0]


def test_tune_judges_kept_samples_as_their_regions_are_answered(garage):
    """The door's pictures are the left space's too, so among all four classes half of them would be wrong."""
    assert garage.tune().curve[0].accepted_and_right == 1


def test_a_class_has_rivals_only_in_its_own_kind(garage, frame):
    assert {(one.separation, one.confused_with) for one in garage.standings()} == {(1, None)}
    garage.set_region("bin", BOXES["left"])
    frames = [frame(colour, "red", "red", number=n) for colour in ("red", "green") for n in range(2)]
    feedback = garage.enroll("out", frames, region="bin", feedback=True).feedback
    assert (feedback.separation, feedback.confused_with) == (None, None) and garage.review() == []


def test_samples_that_name_their_regions_are_learned_and_evaluated(garage, frame):
    path, labels = frame("green", "red", "green", number=5), ["free", "taken", "shut"]
    rows = [Sample(str(path), path, label, region=name) for name, label in zip(BOXES, labels, strict=True)]
    result = garage.evaluate(rows)
    assert (result.accepted_and_right, list(result.per_class)) == (1, ["door/shut", "space/free", "space/taken"])
    assert garage.learn(rows).classes == {"space/free": 1, "space/taken": 1, "door/shut": 1}
    assert garage.enroll("taken", path, region="middle").skipped == 1
    with pytest.raises(InputError, match="no region 'gate'"):
        garage.learn([*rows, Sample("row", path, "open", region="gate")])
    assert "--region" in garage.enroll("bin", path).warnings[0] and not garage.enroll("door/ajar", path).warnings


def test_a_dry_run_reads_the_region_column(garage, frame, tmp_path):
    (data := tmp_path / "list.csv").write_text(f"image,region,label\n{frame('red', 'red', 'red').name},left,taken\n")
    assert run_json("learn", garage.name, data, "--dry-run")["classes"] == {"space/taken": 1}
    garage.remove_region("left")
    assert "no region 'left'" in run("learn", garage.name, data, "--dry-run", status=1).stderr


def test_a_camera_answers_its_own_regions_or_else_its_square(garage, frame, tmp_path):
    Image.open(frame("red", "red", "green")).resize((224, 224)).save(square := tmp_path / "square.png")
    video = write_video(tmp_path / "video.avi", [square] * 3)
    garage.set_region("door", BOXES["door"], camera=1)
    garage.set_square(2, BOXES["door"])
    with Learner.open(garage.name, cameras=parse_cameras([f"{number}={video}" for number in range(3)])) as learner:
        answers = learner.predict(["camera:0", "camera:1", "camera:2"])
        assert said(answers[:3]) == [("left", "taken"), ("middle", "taken"), ("door", "shut")]
        assert answers[3].region is None and answers[3].label in ("door/shut", "space/free")
        with pytest.raises(InputError, match="is on camera:1"):
            learner.enroll("open", "camera:0", region="door")
        with pytest.raises(InputError, match="several cameras"):
            learner.predict(frame("red", "red", "red"))


def test_the_commands(garage, frame, tmp_path):
    asked = frame("green", "red", "red", number=5)
    (bad := tmp_path / "bad.jpg").write_bytes(b"no picture")
    done = run("predict", garage.name, bad, asked, status=1)
    assert done.stderr.count("bad.jpg") == 1 and f"{asked} [middle]: taken" in done.stdout
    run("predict", garage.name, asked, "--draw", tmp_path / "drawn")
    (drawn,) = (np.asarray(Image.open(path), int) for path in (tmp_path / "drawn").iterdir())
    changed = np.abs(drawn - np.asarray(Image.open(asked))).max(axis=2)[112] > 40
    assert changed[[224, 448]].all() and not changed[230:440].all()
    assert run_json("enroll", garage.name, "free", asked, "--region", "left")["classes"] == {"space/free": 1}
    answer = run_json("predict", garage.name, asked, "--region", "door")
    assert (answer["region"], answer["label"]) == ("door", "open")
