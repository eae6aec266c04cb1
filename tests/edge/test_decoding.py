"""Pictures that a plain decoder misreads, or that take more memory than a small board has."""

import io

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from pelm import InputError
from pelm.inputs.pictures import bands, decode, memory
from pelm.inputs.pictures.decode import load_picture
from pelm.inputs.pictures.framing import Framing
from pelm.inputs.samples import Sample, load
from tests.edge.test_pictures import FRAME, difference, png_claiming, saved, scene, sideways

pytestmark = pytest.mark.filterwarnings("ignore:::PIL")
PIXELS = np.asarray(scene())


def deep_forms(values):
    """`values` is (height, width, 3) uint16."""
    grey = Image.fromarray(values[..., 1])
    colour = [cv2.imencode(ending, values[..., ::-1])[1].tobytes() for ending in (".png", ".tif", ".ppm")]
    return [(form, PIXELS[..., 1]) for form in (saved(grey, "PNG"), saved(grey, "TIFF"), grey, values[..., 1])] + [
        (form, PIXELS) for form in (*colour, values)
    ]


@pytest.mark.parametrize(
    ("black", "white", "cause"),
    [
        (0, 255, "black.*--bits"),
        (0, 1023, "black.*--bits"),
        (0, 4095, "black.*--bits"),
        (29000, 31000, "flat.*--levels"),
    ],
)
def test_a_16_bit_picture_that_would_come_out_flat_is_refused_or_scaled(black, white, cause):
    values = np.rint(black + PIXELS * ((white - black) / 255)).astype(np.uint16)
    values[0, 0] = 65535  # A hot pixel.
    for form, plain in deep_forms(values):
        with pytest.raises(InputError, match=cause):
            load_picture(form, FRAME)
        assert difference(load_picture(form, FRAME, levels=(black, white)), load_picture(plain, FRAME)) < 0.5


def test_a_16_bit_picture_that_uses_its_range_is_read_and_too_few_bits_are_refused():
    for form, plain in deep_forms(PIXELS.astype(np.uint16) * 257):
        assert difference(load_picture(form, FRAME), load_picture(plain, FRAME)) < 0.5
        with pytest.raises(InputError, match="more than 12 bits hold"):
            load_picture(form, FRAME, levels=(0, 4095))


def test_another_scaling_is_another_sample_only_where_it_changes_the_pixels():
    for data, differs in (
        (saved(Image.fromarray(np.eye(4, dtype=np.uint16)), "PNG"), True),
        (saved(scene(), "PNG"), False),
    ):
        assert (load(Sample("a", data)).id != load(Sample("a", data, levels=(0, 1023))).id) == differs


def test_a_last_channel_of_zeros_is_padding():
    padded = np.dstack([PIXELS, np.zeros(PIXELS.shape[:2], np.uint8)])
    for form in (padded, padded / 255, padded.transpose(2, 0, 1), saved(Image.fromarray(padded), "PNG")):
        assert (load_picture(form, FRAME) == load_picture(PIXELS, FRAME)).all()
    assert load_picture(np.zeros_like(padded), FRAME).min() == 255


def noisy(size):
    return Image.fromarray(
        np.asarray(scene(size)) ^ np.random.default_rng(0).integers(0, 64, (*size[::-1], 3), np.uint8)
    )


@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"restart_marker_rows": 1}, {"subsampling": 0}])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_half_a_jpeg_is_refused_however_it_was_filled_up(options, mode):
    data = saved(noisy((300, 200)).convert(mode), "JPEG", **options)
    half, zeros = data[: len(data) // 2], bytes(100_000)
    for spoilt in (half + b"\xff\xd9", half + zeros, half + bytes(len(half)), half + zeros + b"\xff\xd9"):
        with pytest.raises(InputError, match="cut short"):
            load_picture(spoilt, FRAME)


@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"progressive": True}])
@pytest.mark.parametrize("lower", [(128, 128, 128), (0, 0, 0)])
def test_a_whole_jpeg_that_ends_plain_or_is_padded_is_read(options, lower):
    image = noisy((800, 600))
    image.paste(lower, (0, 16, 800, 600))
    data = saved(image, "JPEG", **options)
    padded = [data + bytes(999), data + b"a maker's trailer" + bytes(99)]
    # Webcams pad before the end marker, and use the standard tables, in which no plain area is coded as zeros.
    for whole in padded if "optimize" in options else [*padded, data[:-2] + bytes(999) + data[-2:]]:
        assert (load_picture(whole, FRAME) == load_picture(data, FRAME)).all()


def test_a_progressive_jpeg_that_ends_in_its_first_scan_is_refused():
    data = saved(noisy((300, 200)), "JPEG", progressive=True)
    with pytest.raises(InputError, match="cut short"):
        load_picture(data[: data.index(b"\xff\xda") + 200] + b"\xff\xd9", FRAME)


def test_a_jpeg_with_a_zeroed_sector_is_refused():
    data = saved(noisy((300, 200)), "JPEG", restart_marker_blocks=2)
    for start in range(1024, len(data) - 1024, 512):
        with pytest.raises(InputError, match="damaged"):
            load_picture(data[:start] + bytes(512) + data[start + 512 :], FRAME)


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("size", [(3, 5), (64, 64), (131, 257), (515, 517), (1001, 9)])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 1}])
def test_a_jpeg_gives_the_pixels_that_pillow_does(mode, size, options, monkeypatch):
    data = saved(noisy(size).convert(mode), "JPEG", **options)
    ours = load_picture(data, FRAME)
    monkeypatch.setattr(decode, "_jpeg_pixels", lambda image, _: image.copy())
    assert (ours == load_picture(data, FRAME)).all()


def png_forms():
    image = noisy((331, 257))
    grey, alpha = image.convert("L"), image.getchannel(0)
    with_alpha = image.copy()
    with_alpha.putalpha(alpha)
    return [
        *(saved(each, "PNG") for each in (image, grey, grey.convert("1"), with_alpha, with_alpha.convert("LA"))),
        saved(image.quantize(4), "PNG", bits=2, transparency=1),
        saved(image.quantize(200), "PNG"),
        saved(grey, "PNG", transparency=90),
        saved(Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), "PNG"),
        saved(image, "PNG", save_all=True, append_images=[with_alpha.convert("RGB").rotate(90)]),
        sideways(image, 7, "PNG"),
        saved(with_alpha, "TIFF"),
    ]


@settings(max_examples=15)
@given(
    st.integers(4, 150),
    st.sampled_from(["crop", "pad"]),
    st.none() | st.tuples(*[st.floats(0, 0.5)] * 2, *[st.floats(0.05, 0.5)] * 2),
)
def test_decoding_in_bands_gives_the_very_pixels_of_decoding_whole(side, fit, crop):
    whole = [load_picture(form, Framing(side, side, fit), crop) for form in PNG_FORMS]
    with pytest.MonkeyPatch.context() as patch:
        for module, name in ((decode, "_WHOLE_PIXELS"), (bands, "BAND_PIXELS"), (bands, "BAND_PIXELS")):
            patch.setattr(module, name, 20_000)
        for number, form in enumerate(PNG_FORMS):
            assert (load_picture(form, Framing(side, side, fit), crop) == whole[number]).all(), number


PNG_FORMS = png_forms()


def test_a_large_png_needs_no_memory_and_one_that_ends_early_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 0)
    assert load_picture(saved(Image.new("1", (7000, 5000), 1), "PNG"), FRAME).min() == 255
    with pytest.raises(InputError, match="cut short"):
        load_picture(png_claiming(17_000, 17_000), FRAME)


def test_a_picture_for_which_there_is_no_memory_is_refused_before_decoding(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 300 * 2**20)
    data = saved(scene(), "JPEG", progressive=True)
    sides = data.index(b"\xff\xc2") + 5
    claiming = data[:sides] + (12_000).to_bytes(2, "big") * 2 + data[sides + 4 :]
    assert Image.open(io.BytesIO(data)).size == (300, 200)
    with pytest.raises(InputError, match=r"big\.jpg: it needs about 45\d MiB of memory, and 300 MiB are free"):
        load(Sample("big.jpg", claiming)).pixels(FRAME)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 4096_000),
        ({"proc/self/limits": "Max address space   3048000   unlimited   bytes\n"}, 1000_000),
        (
            {
                "proc/self/cgroup": "0::/system.slice/pelm.service\n",
                "sys/fs/cgroup/system.slice/pelm.service/memory.max": "max\n",
                "sys/fs/cgroup/system.slice/memory.max": "900\n",
                "sys/fs/cgroup/system.slice/memory.current": "500\n",
                "sys/fs/cgroup/system.slice/memory.stat": "anon 400\ninactive_file 70\n",
            },
            470,
        ),
        (
            {
                "proc/self/cgroup": "5:cpu:/a\n4:memory:/docker/1f\n",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": "900\n",
                "sys/fs/cgroup/memory/memory.usage_in_bytes": "500\n",
            },
            400,
        ),
    ],
)
def test_the_free_memory_is_the_least_that_any_limit_leaves(tmp_path, files, expected):
    files = {
        "proc/meminfo": "MemFree: 1 kB\nMemAvailable: 4000 kB\n",
        "proc/self/status": "VmSize:\t 2000 kB\n",
        **files,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.available_bytes(tmp_path) == expected
