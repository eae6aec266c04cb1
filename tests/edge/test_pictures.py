"""Pictures as users bring them. A silent misread is the worst fault, since it is learned for good."""

import io
import struct
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from pelm import InputError, Learner
from pelm.inputs.pictures.decode import load_picture
from pelm.inputs.pictures.framing import Framing, parse_crop

pytestmark = pytest.mark.filterwarnings("ignore:::PIL")
FRAME = Framing(64, 64)
T = Image.Transpose
# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    2: T.FLIP_LEFT_RIGHT,
    3: T.ROTATE_180,
    4: T.FLIP_TOP_BOTTOM,
    5: T.TRANSPOSE,
    6: T.ROTATE_90,
    7: T.TRANSVERSE,
    8: T.ROTATE_270,
}


def scene(size=(300, 200)):
    colours = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
    return Image.fromarray(colours).resize(size, Image.Resampling.BICUBIC)


def saved(image, format, **options):
    buffer = io.BytesIO()
    (
        pillow_heif.from_pillow(image).save(buffer, **options)
        if format == "HEIF"
        else image.save(buffer, format, **options)
    )
    return buffer.getvalue()


def sideways(image, orientation, format="JPEG", **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return saved(image.transpose(STORED[orientation]), format, exif=exif.tobytes(), **options)


def difference(a, b):
    return np.abs(a.astype(int) - b).mean()


def colour_forms(image):
    pixels, other = np.asarray(image), ImageOps.invert(image)
    return {
        "sideways JPEG": sideways(image, 6, quality=95),
        "damaged EXIF": saved(image, "JPEG", quality=95, exif=b"Exif\0\0MM\0*\xff\xff\xff\xffrot"),
        "progressive JPEG": saved(image, "JPEG", quality=95, progressive=True),
        "CMYK JPEG": saved(image.convert("CMYK"), "JPEG", quality=95),
        "damaged profile": saved(image, "PNG", icc_profile=b"rot"),
        "RGBA": saved(image.convert("RGBA"), "PNG"),
        "palette with transparency": saved(image.quantize(255), "PNG", transparency=255),
        "HEIC": saved(image, "HEIF", quality=95),
        "WebP": saved(image, "WEBP", quality=95),
        "BMP": saved(image, "BMP"),
        "TIFF": saved(image, "TIFF", save_all=True, append_images=[other]),
        "Lab TIFF": saved(
            ImageCms.buildTransform(*map(ImageCms.createProfile, ("sRGB", "LAB")), "RGB", "LAB").apply(image), "TIFF"
        ),
        "GIF": saved(image, "GIF", save_all=True, append_images=[other]),
        "MPO": saved(image, "MPO", quality=95, save_all=True, append_images=[other]),
        "PPM": saved(image, "PPM"),
        "floats in 0..1": pixels / 255,
        "floats in 0..255": pixels.astype(np.float32),
        "int64": pixels.astype(np.int64),
        "uint16": pixels.astype(np.uint16) * 257,
        "channels first": pixels.transpose(2, 0, 1),
    }


def grey_forms(grey):
    deep = np.asarray(grey).astype(np.uint16) * 257
    return {
        "grey PNG": saved(grey, "PNG"),
        "grey with alpha": saved(grey.convert("LA"), "PNG"),
        "16-bit PNG": saved(Image.fromarray(deep), "PNG"),
        "16-bit TIFF": saved(Image.fromarray(deep), "TIFF"),
        "big-endian TIFF": saved(Image.frombytes("I;16B", grey.size, deep.astype(">u2").tobytes()), "TIFF"),
        "16-bit PGM": saved(Image.fromarray(deep).convert("I"), "PPM"),
        "float TIFF": saved(Image.fromarray((deep / 65535).astype(np.float32)), "TIFF"),
        "grey array": np.asarray(grey),
        "one channel": np.asarray(grey)[..., None],
    }


def test_every_form_gives_the_plain_copy_s_pixels():
    small = scene((53, 53)).convert("L")
    for plain, forms in ((scene(), colour_forms(scene())), (small.convert("RGB"), grey_forms(small))):
        expected = np.asarray(ImageOps.fit(plain, (64, 64)))
        assert {name for name, form in forms.items() if difference(load_picture(form, FRAME), expected) > 6} == set()


@pytest.mark.slow
def test_every_form_of_a_real_photo_gets_its_embedding_and_answer(tmp_path, default_backbone, shared_data):
    classes = sorted((shared_data / "grocery" / "train").iterdir())[::16]
    with Learner.create(tmp_path, default_backbone) as learner:
        learner.learn([(path, folder.name) for folder in classes for path in sorted(folder.iterdir())[:8]])
        photo = Image.open(sorted((shared_data / "grocery" / "test" / classes[1].name).iterdir())[0])
        grey, small = photo.convert("L"), photo.convert("L").resize((53, 53))
        for plain, forms in ((photo, colour_forms(photo)), (grey, grey_forms(grey)), (small, grey_forms(small))):
            x = learner.embed([plain.convert("RGB"), *forms.values()])
            cosines = dict(zip(forms, x[1:] @ x[0], strict=True))
            print("least cosine:", min(cosines.values()), min(cosines, key=cosines.get))
            assert min(cosines.values()) >= 0.98, cosines
            assert len({answer.best for answer in learner.predict(x)}) == 1


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("fit", ["crop", "pad"])
def test_a_crop_is_of_the_upright_picture(format, orientation, fit):
    image, framing = scene((600, 400)), Framing(48, 32, fit)
    region = image.crop((60, 160, 300, 360))
    expected = ImageOps.fit(region, (48, 32)) if fit == "crop" else ImageOps.pad(region, (48, 32), color=(128,) * 3)
    data = sideways(image, orientation, format)
    for source in (data, Image.open(io.BytesIO(data))):
        assert difference(load_picture(source, framing, (0.1, 0.4, 0.4, 0.5)), np.asarray(expected)) < 4


def test_a_sideways_heic_is_turned_once():
    assert difference(load_picture(sideways(scene(), 6, "HEIF"), FRAME), load_picture(scene(), FRAME)) < 4


def test_the_public_format_suites_load_and_come_out_upright(shared_data):
    files = [path for path in (shared_data / "formats").glob("*/*") if path.name != "LICENSE"]
    loaded = {path.stem: load_picture(path.read_bytes(), FRAME) for path in files}
    assert len(loaded) > 100 and {pixels.shape for pixels in loaded.values()} == {(64, 64, 3)}
    for name in ("Landscape", "Portrait"):
        upright = loaded[f"{name}_1"]
        assert (
            max(difference(loaded[f"{name}_{n}"], upright) for n in range(9))
            < 4
            < difference(upright[:, ::-1], upright)
        )
    # The suite holds each picture interlaced and plain, and these two ramps span the whole range.
    assert all((loaded[name] == loaded[name.replace("basi", "basn")]).all() for name in loaded if name[:4] == "basi")
    assert 100 < loaded["basn0g16"].mean() < 170


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "key", "16-bit key"])
def test_colours_under_transparent_pixels_change_nothing(mode):
    def hiding(value):
        pixels = np.full((90, 90), 60, np.uint8)
        pixels[:, :45] = value
        image = Image.fromarray(pixels)
        if mode == "16-bit key":
            return saved(Image.fromarray(pixels.astype(np.uint16) * 257), "PNG", transparency=value * 257)
        if mode in ("P", "key"):
            return saved(image.convert("P" if mode == "P" else "L"), "PNG", transparency=value)
        image = image.convert(mode)
        image.putalpha(Image.fromarray((pixels == 60).astype(np.uint8) * 255))
        return saved(image, "PNG")

    a, b = load_picture(hiding(0), FRAME), load_picture(hiding(200), FRAME)
    assert (a == b).all() and (a[:, :20] == 255).all() and (a[:, -20:] == 60).all()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"", "empty"),
        (b"<html>not found</html>", "not a picture"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not a picture"),
        (saved(scene(), "JPEG")[:2000], "cut short"),
        (saved(scene(), "PNG")[:2000], "cut short"),
        (np.random.default_rng(0).normal(size=(9, 9, 3)), "as if normalised"),
        (np.full((9, 9, 3), np.nan), "NaN"),
        (np.full((9, 9, 3), 1023, np.uint16), "10-"),
        (np.zeros((9, 9, 7), np.uint8), r"shape \(9, 9, 7\)"),
        (np.zeros((0, 9, 3), np.uint8), "no picture"),
        (np.zeros(9), "row of 9 numbers.*--scale-from"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_for_certain_is_refused_by_cause(source, cause):
    with pytest.raises(InputError, match=cause):
        load_picture(source, FRAME)


def test_heic_without_its_extra_gives_the_install_command(monkeypatch):
    data = saved(scene(), "HEIF")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match=r'pip install "\.\[heic\]"'):
        load_picture(data, FRAME)


def png_claiming(width, height):
    data = saved(Image.new("1", (8, 8)), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def test_a_picture_past_the_limit_is_refused_from_its_header():
    with pytest.raises(InputError, match="300 megapixels"):
        load_picture(png_claiming(20_000, 15_001), FRAME)


_FILES = [saved(scene((40, 30)), format) for format in ("JPEG", "PNG", "GIF", "WEBP", "TIFF")]


@given(st.sampled_from(_FILES), st.lists(st.tuples(st.integers(0, 200), st.integers(0, 15)), max_size=4))
def test_spoilt_files_load_or_are_refused(data, changes):
    data = bytearray(data)
    for offset, value in changes:
        data[offset] = value
    try:
        assert load_picture(bytes(data), FRAME).shape == (64, 64, 3)
    except InputError as error:
        assert ";" in str(error)


@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from(["crop", "pad"]), st.floats(1e-6, 1))
def test_any_shape_and_crop_fills_the_frame(width, height, fit, share):
    data = saved(Image.new("RGB", (width, height), "red"), "JPEG")
    pixels = load_picture(data, Framing(32, 32, fit), parse_crop((1 - share, 0, share, 1)))
    assert pixels.shape == (32, 32, 3) and pixels[..., 0].max() > 240


@pytest.mark.parametrize("crop", ["10,10,200,200", "0,0,1", "0.5,0,0.6,1", "0,0,0,1", "a,b,c,d", "nan,0,1,1"])
def test_a_crop_outside_the_picture_is_refused(crop):
    with pytest.raises(InputError, match="`crop` takes"):
        parse_crop(crop)
