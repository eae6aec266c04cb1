"""Convert any pixel format to 8-bit RGB. What cannot be read for certain is refused, since a misread is learned.

These refusals end up as plain text among the failures of a `learn`, so they spell out their flags.
"""

import io

import numpy as np
from PIL import Image

from pelm import limits
from pelm.arrays import Array
from pelm.errors import InputError, require

Levels = tuple[int, int]
"""The values of black and of white in a 16-bit picture."""
_FLAT_RANGE = 4096
"""The range of a 12-bit camera, which would leave a 16-bit picture only 16 shades of the 256."""
_OUTLIERS_PERCENT = 0.1
BACKGROUND = (255, 255, 255)
"""What shows through transparent pixels."""
TOO_LARGE = f"it is over the limit of {limits.MAX_PIXELS // 10**6} megapixels; scale it down"


def is_plain(image: Image.Image) -> bool:
    """Whether it can be scaled as it is, and converted afterwards."""
    return image.mode in ("RGB", "L", "CMYK") and not image.has_transparency_data


def to_rgb(image: Image.Image, levels: Levels | None = None) -> Image.Image:
    if image.mode in ("I", "F") or image.mode.startswith("I;"):
        image = _deep_grey(image, levels)
    if image.mode == "LAB":
        return _lab(image)
    if image.has_transparency_data:
        # Premultiplied modes convert only by way of their straight twins.
        image = image.convert("LA") if image.mode == "La" else image
        rgba = image if image.mode == "RGBA" else image.convert("RGBA")
        flat = Image.new("RGB", image.size, BACKGROUND)
        flat.paste(rgba, mask=rgba)
        return flat
    return image if image.mode == "RGB" else image.convert("RGB")


def to_srgb(image: Image.Image, profile: object) -> Image.Image:
    """Apply an embedded colour profile, such as a phone's Display P3 or a printer's CMYK."""
    if not isinstance(profile, bytes) or image.mode not in ("RGB", "CMYK"):
        return image
    try:
        from PIL import ImageCms

        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "srgb" in (source.profile.profile_description or "").lower():
            return image
        return ImageCms.profileToProfile(image, source, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
    except Exception:
        # As viewers do, treat a damaged or mismatched profile as none.
        return image


def from_array(array: Array, bgr: bool = False, levels: Levels | None = None) -> Image.Image:
    """Convert an array (H, W), (H, W, 1 to 4) or (3, H, W), of integers or of floats in 0..1 or 0..255."""
    shape = array.shape
    if array.ndim == 1:
        raise InputError(
            f"it is a row of {array.size} numbers, and this store takes pictures; for measurements, make one with "
            "`pelm init --scale-from`, and if the numbers are pictures' ids, give --pictures"
        )
    if array.ndim == 3 and shape[2] > 4 and shape[0] in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim not in (2, 3) or 0 in shape or (array.ndim == 3 and array.shape[2] > 4):
        raise InputError(
            f"an array of shape {shape} is no picture; give (height, width, 3), or for vectors make a store with "
            "`pelm init --backbone none`"
        )
    check_size(array.shape[1], array.shape[0])
    if bgr and array.shape[2:] == (3,) and array.dtype == np.uint8:
        # An OpenCV frame. Pillow swaps its channels several times as fast as numpy does.
        return Image.frombuffer("RGB", array.shape[1::-1], np.ascontiguousarray(array), "raw", "BGR", 0, 1)
    if bgr and array.ndim == 3 and array.shape[2] >= 3:
        array = array[..., [2, 1, 0, 3][: array.shape[2]]]
    if array.ndim == 3 and array.shape[2] in (2, 4) and _is_padding(array):
        array = array[..., :3] if array.shape[2] == 4 else array[..., 0]
    if levels is not None and is_deep_array(array):
        return Image.fromarray(np.ascontiguousarray(_stretched(array, levels)))
    return Image.fromarray(np.ascontiguousarray(_to_bytes(array)))


def _is_padding(array: Array) -> bool:
    """Whether the last channel is 0 or 1 throughout, as in a camera's XRGB. As opacity it would hide the picture."""
    last = array[..., -1]
    return bool((not last.any() or (last == 1).all()) and array[..., :-1].any())


def is_deep_array(array: Array) -> bool:
    return array.dtype.kind in "iu" and array.itemsize > 1


def check_not_flat(values: Array, most: int) -> None:
    """Refuse a 16-bit picture that uses too little of its range. `values` are some of its own, out of `most`."""
    # A few dead or hot pixels do not make a picture.
    low, high = np.percentile(values, [_OUTLIERS_PERCENT, 100 - _OUTLIERS_PERCENT]) * (65535 / most)
    if high - low > _FLAT_RANGE + 65535 / most:
        return
    if high <= _FLAT_RANGE + 65535 / most:
        raise InputError(
            "it is 16-bit but would come out black, so it may be an 8-, 10- or 12-bit frame; say how many with "
            "--bits, or scale it to 8 bits"
        )
    raise InputError(
        f"it is 16-bit but would come out flat, since its values lie near {low:.0f} to {high:.0f}; say which are "
        "black and white with --levels, or scale it to 8 bits"
    )


def _stretched(values: Array, levels: Levels) -> Array:
    black, white = levels
    if black == 0 and np.percentile(values, 90) > white and (white + 1).bit_count() == 1:
        raise InputError(
            f"its values reach {values.max()}, which is more than {white.bit_length()} bits hold; raise --bits"
        )
    shades = np.rint((np.arange(2**16) - black) * (255 / (white - black))).clip(0, 255).astype(np.uint8)
    return np.asarray(shades.take(values, mode="clip"))


def check_size(width: int, height: int) -> None:
    if width * height > limits.MAX_PIXELS:
        raise InputError(TOO_LARGE)
    if width * height == 0:
        raise InputError("it has no pixels; check how it was made")


def _to_bytes(array: Array) -> Array:
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind not in "buif":
        raise InputError(f"an array of {array.dtype} is no picture; give uint8 values")
    low, high = float(array.min()), float(array.max())
    if not np.isfinite([low, high]).all():
        raise InputError("it holds NaN or infinity; give finite values")
    if array.dtype.kind == "u" and array.itemsize == 2:
        if low < high or 0 < high < _FLAT_RANGE:
            check_not_flat(array, 65535)
        factor = 1 / 257
    # Resampling overshoots 0..1 a little, and nothing can be seen in 0..1.5 out of 255.
    elif array.dtype.kind in "bf" and low >= -0.05 and high <= 1.5:
        factor = 255.0
    elif low >= 0 and high <= 255.5:
        factor = 1.0
    else:
        raise InputError(
            f"its values run from {low:.4g} to {high:.4g}, as if normalised; give 0..255, or floats in 0..1"
        )
    return np.asarray(np.rint((array.astype(np.float32) * factor).clip(0, 255)), np.uint8)


def _deep_grey(image: Image.Image, levels: Levels | None) -> Image.Image:
    """Scale 16-bit, 32-bit and float grey to 8 bits. Pillow's own conversion clips it."""
    values = np.asarray(image)
    if levels is not None and image.mode != "F":
        grey = _stretched(values, levels)
    elif image.mode == "F" or (image.mode == "I" and image.format not in ("PNG", "PPM") and values.max() < 256):
        grey = _to_bytes(values)
    elif values.min() < 0 or values.max() > 65535:
        raise InputError("its 32-bit values have no known range; save it with 8 or 16 bits")
    else:
        grey = (np.minimum(values, 65535 - 128) + 128) // 257
    result = Image.fromarray(grey.astype(np.uint8))
    if isinstance(key := image.info.get("transparency"), int):
        result.putalpha(Image.fromarray((values != key).astype(np.uint8) * 255))
    return result


def deep_colour(data: bytes, levels: Levels) -> Image.Image:
    """Pillow keeps only the upper byte of 16-bit colour, so scaling it takes OpenCV."""
    cv2 = require("cv2", "camera", "scaling 16-bit colour")
    values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
    if values is None:
        raise ValueError("OpenCV cannot read it")
    return from_array(values, True, levels)


def _lab(image: Image.Image) -> Image.Image:
    from PIL import ImageCms

    profiles = ImageCms.createProfile("LAB"), ImageCms.createProfile("sRGB")
    return ImageCms.buildTransform(*profiles, "LAB", "RGB").apply(image)
