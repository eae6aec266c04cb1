"""Mirrored copies, kept pictures, and tables from pandas."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from pelm import InputError
from pelm.inputs.intake import Intake
from pelm.inputs.pictures.framing import Framing
from pelm.inputs.samples import Sample, load
from pelm.inputs.sources import find_data, find_images
from tests.edge.test_pictures import difference, saved, scene, sideways

FRAME = Framing(224, 224)

PICTURES = Intake(1, Framing(224, 224, "crop"))


@pytest.mark.parametrize("given_id", [None, bytes(16)])
def test_a_mirrored_copy_is_flipped_and_is_another_sample(given_id):
    sample = Sample("a", saved(scene(), "PNG"), crop=(0, 0, 0.5, 1), id=given_id)
    plain, mirrored = load(sample), load(replace(sample, mirrored=True))
    assert (mirrored.pixels(FRAME) == plain.pixels(FRAME)[:, ::-1]).all()
    assert plain.id == load(sample).id != mirrored.id == load(mirrored.detached()).id
    kept, flipped = (np.asarray(Image.open(io.BytesIO(each.pixels_and_jpeg(FRAME)[1]))) for each in (plain, mirrored))
    assert difference(flipped, kept[:, ::-1]) < 2 < difference(flipped, kept)


def test_a_vector_cannot_be_mirrored():
    with pytest.raises(InputError, match="leave out `mirror"):
        load(Sample("a", np.ones(3), mirrored=True), 3)


@pytest.mark.parametrize(
    ("size", "crop", "side", "expected"),
    [
        ((1200, 800), None, 224, (384, 256)),
        ((1380, 920), None, 224, (384, 256)),  # For the backbone, this one is decoded 230 pixels high.
        ((1200, 800), None, 320, (480, 320)),
        ((1200, 800), (0.5, 0, 0.25, 0.75), 224, (256, 512)),
        ((90, 60), None, 224, (90, 60)),
    ],
)
def test_a_kept_picture_is_the_upright_region_with_nothing_else(size, crop, side, expected):
    image, framing = scene(size), Framing(side, side)
    loaded = load(Sample("a", sideways(image, 6, quality=95, comment="at home"), crop=crop))
    pixels, jpeg = loaded.pixels_and_jpeg(framing)
    kept = Image.open(io.BytesIO(jpeg))
    assert (pixels == loaded.pixels(framing)).all()
    assert (kept.format, kept.size) == ("JPEG", expected) and b"Exif" not in jpeg and b"at home" not in jpeg
    region = image.crop((600, 0, 900, 600)) if crop else image
    assert difference(np.asarray(kept), np.asarray(region.resize(expected))) < 3


def test_a_dataframe_and_a_series_are_taken_as_arrays():
    x = np.arange(1.0, 7.0).reshape(2, 3)
    table = pd.DataFrame(x, columns=list("abc"), index=[7, 9]).astype({"a": "Int64"})

    def vectors(samples):
        return [load(replace(sample, label=None), 3).vector().tolist() for sample in samples]

    assert vectors(find_images(table, Intake(3))) == x.tolist()
    assert vectors(find_images(table.iloc[1], Intake(3))) == x[1:].tolist()
    assert vectors(find_data([(row, "c") for _, row in table.iterrows()])) == x.tolist()
    with pytest.raises(InputError, match="column 'kind'"):
        find_images(table.assign(kind="mug"), Intake(3))


def test_a_series_of_paths_is_a_list_of_pictures(photos):
    paths = sorted((photos / "red").iterdir())
    assert [sample.source for sample in find_images(pd.Series(map(str, paths)), PICTURES)] == paths
