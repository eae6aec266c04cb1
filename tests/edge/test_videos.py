"""Videos as samples."""

import shutil
import sys

import cv2
import numpy as np
import pytest

from pelm import DataSource, InputError
from pelm.inputs.intake import Intake
from pelm.inputs.pictures.framing import Framing
from pelm.inputs.samples import load
from pelm.inputs.sources import find_data, find_images

PICTURES = Intake(1, Framing(224, 224, "crop"))


def film(path, frames=100):
    """Ten frames a second. Frame i has 2·i of red."""
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 10, (32, 32))
    for i in range(frames):
        writer.write(np.full((32, 32, 3), (0, 0, 2 * i), np.uint8))
    writer.release()
    return path


@pytest.mark.parametrize("packed", [False, True])
def test_a_video_gives_frames_spread_over_it(tmp_path, packed):
    film(tmp_path / "data" / "nut" / "clip.avi")
    film(tmp_path / "data" / "bolt" / "short.avi", 3)
    data = shutil.make_archive(tmp_path / "data", "zip", tmp_path / "data") if packed else tmp_path / "data"
    samples = find_data(DataSource(data, frames=5))
    found = list(samples)
    assert [sample.label for sample in found] == ["bolt"] * 3 + ["nut"] * 5 and samples.total == 8
    assert [sample.source[..., 0].mean() / 2 for sample in found[3:]] == pytest.approx([10, 30, 50, 70, 90], abs=1.5)
    assert found[-1].name.endswith("clip.avi[9.00s]")
    assert [load(sample).id for sample in samples] == [load(sample).id for sample in found]


def test_the_moving_part_of_a_live_photo_is_left_out(tmp_path, photos):
    film(tmp_path / "IMG_1.avi")
    shutil.copy(photos / "red" / "0.jpg", tmp_path / "IMG_1.jpg")
    assert find_images(tmp_path, PICTURES).total == 1
    assert find_images(tmp_path / "IMG_1.avi", PICTURES).total == 20


def test_a_video_that_cannot_be_read_is_one_bad_sample(tmp_path, monkeypatch):
    (tmp_path / "text.mp4").write_text("not a video")
    with pytest.raises(InputError, match=r"text\.mp4: it is not a video"):
        load(*find_images(tmp_path / "text.mp4", PICTURES))
    clip = film(tmp_path / "clip.avi", 3)
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(InputError, match=r"clip\.avi: .*\[camera\]"):
        load(*find_images(clip, PICTURES))


def test_a_class_folder_with_nothing_to_learn_is_named(tmp_path):
    film(tmp_path / "nut" / "clip.avi", 1)
    (tmp_path / "bolt").mkdir()
    (tmp_path / "bolt" / "photos.7z").write_text("packed")
    assert "make no class: 'bolt'" in find_data(tmp_path).warnings[0]


def test_a_transport_stream_is_a_video_whose_frames_are_one_burst(tmp_path):
    clip = film(tmp_path / "clip.avi", 3).rename(tmp_path / "clip.ts")
    bursts = [sample.burst for sample in find_images(tmp_path, PICTURES)]
    assert bursts == [bursts[0]] * 3 and str(clip) in bursts[0]


def test_two_takes_under_one_name_are_two_bursts(tmp_path):
    bursts = set()
    for frames in (20, 60):
        film(tmp_path / "nut" / "take.avi", frames)
        bursts |= {sample.burst for sample in find_data(DataSource(tmp_path, frames=2))}
    assert len(bursts) == 2
