"""Tell the masks that come with a data set from its photos, so that none is learned as one."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from pelm.errors import InputError
from pelm.inputs.files import Place, ending, footage_under, is_folder, steps_between
from pelm.inputs.parts import some
from pelm.inputs.pictures.framing import Framing
from pelm.inputs.samples import Sample, load

GROUND_TRUTH = "ground_truth"
"""MVTec's folder of masks, which lies beside `train` and `test`."""
_WORDS = r"masks?|gt|ground_?truth|seg(?:mentations?)?|labels?|annotations?"
_WORD = re.compile(_WORDS, re.IGNORECASE)
_SUFFIX = re.compile(rf"[-_. ](?:{_WORDS})$|^mask[-_]", re.IGNORECASE)
_LOSSLESS = (".png", ".bmp", ".tif", ".tiff", ".gif", ".pgm")
_PROBE = Framing(128, 128, "crop")
_SHADES = 8
_PLAIN_SHARE = 0.85
"""In a mask, the commonest `_SHADES` cover at least this share, even after scaling has blurred its edges."""


def find_masks(root: Place, files: Sequence[Place]) -> tuple[dict[Place, Place], set[Place]]:
    """Return the mask of each picture that has one, and all the masks among `files`, which lie under `root`.

    A mask has another picture's name but for a word such as `mask` in its name or its path, or but for its ending.
    It must also look like one, since `mask` may be a class. Those in MVTec's folder are taken on trust.
    """
    truths = list(filter(is_folder, (root.parent / GROUND_TRUTH, root / GROUND_TRUTH)))
    paths = [str(file).removeprefix(str(root)) for file in files]
    # Most data sets have no masks, which is told sooner than each file's twins are found.
    if (
        not truths
        and len({path.rpartition(".")[0] for path in paths}) == len(paths)
        and not _WORD.search("\n".join(paths))
    ):
        return {}, set()
    twins = defaultdict(list)
    for file in files:
        twins[_plain_path(root, file)].append(file)
    # Masks may also lie in one folder, for the pictures of all classes.
    photos = {_stem(file): file for file in files if not _is_named_as_mask(root, file)}
    mask_of, masks = {}, set()
    for group in twins.values():
        own = min(group, key=lambda file: (_is_named_as_mask(root, file), ending(file) in _LOSSLESS))
        photo = photos.get(_SUFFIX.sub("", _stem(own))) if _is_named_as_mask(root, own) else own
        for file in group:
            is_suspect = _is_named_as_mask(root, file) or ending(file) in _LOSSLESS
            if photo is not None and file != photo and is_suspect and _looks_like_mask(file):
                mask_of[photo] = file
                masks.add(file)
    for folder in truths:
        for file in footage_under(folder):
            mask_of |= dict.fromkeys(twins.get(_plain_path(folder, file), ()), file)
    return mask_of, masks


def masks_warning(root: Place, masks: Collection[Place]) -> list[str]:
    names = sorted("/".join(steps_between(root, mask)) for mask in masks)
    return [f"These files of {root} are the masks of other pictures, and are left out: {some(names)}."] if names else []


def _stem(file: Place) -> str:
    return os.path.splitext(file.name)[0]


def _is_named_as_mask(root: Place, file: Place) -> bool:
    return bool(_SUFFIX.search(_stem(file))) or any(map(_WORD.fullmatch, steps_between(root, file)[:-1]))


def _plain_path(root: Place, file: Place) -> tuple[str, ...]:
    """Return the path without what tells a photo from its mask. MVTec 3D has them in folders `rgb` and `gt`."""
    folders = [step for step in steps_between(root, file)[:-1] if not _WORD.fullmatch(step) and step != "rgb"]
    return *folders, _SUFFIX.sub("", _stem(file))


def _looks_like_mask(file: Place) -> bool:
    """Whether it has few shades, and is either grey or mostly black."""
    try:
        pixels = load(Sample(str(file), file, levels=(0, 255))).pixels(_PROBE)
    except InputError:
        return False
    counts = np.bincount(pixels.sum(axis=2, dtype=np.intp).ravel())
    is_plain = np.sort(counts)[-_SHADES:].sum() >= _PLAIN_SHARE * counts.sum()
    return bool(is_plain and (counts.argmax() == 0 or not np.ptp(pixels, axis=2).any()))
