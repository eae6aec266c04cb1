import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.pop("PELM_TRACEBACK", None)
# Tests run side by side, and idle BLAS threads spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import random
import signal

import numpy as np
import pytest
from hypothesis import settings

from pelm import InputError
from pelm_export import backbone_file
from pelm_host.demo import draw_shape
from tests.helpers import ROOT, need

# A shell's background job ignores Ctrl-C, and so would every process that a test starts and interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets, which is not part of the repository."""
    folder = ROOT.parent / "shared" / "data"
    need(folder.is_dir(), f"needs the real data sets in {folder}")
    return folder


@pytest.fixture(scope="session")
def default_backbone():
    try:
        return backbone_file()
    except InputError as error:
        need("Cannot download" not in str(error), "needs the default backbone from the hub")
        raise


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    """A folder of random weights for a narrow ResNet-18, named as timm names them."""
    from safetensors.numpy import save_file

    rng, weights = np.random.default_rng(0), {}

    def add(conv, norm, outputs, inputs, side):
        weights[f"{conv}.weight"] = rng.normal(0, (2 / (inputs * side**2)) ** 0.5, (outputs, inputs, side, side))
        for key, low, high in (("weight", 0.5, 1), ("bias", -0.2, 0.2), ("running_mean", -0.2, 0.2)):
            weights[f"{norm}.{key}"] = rng.uniform(low, high, outputs)
        weights[f"{norm}.running_var"] = rng.uniform(0.5, 1.5, outputs)

    add("conv1", "bn1", 8, 3, 7)
    for layer, (inputs, outputs) in enumerate([(8, 8), (8, 16), (16, 16), (16, 32)], 1):
        for index in range(2):
            block = f"layer{layer}.{index}"
            add(f"{block}.conv1", f"{block}.bn1", outputs, outputs if index else inputs, 3)
            add(f"{block}.conv2", f"{block}.bn2", outputs, outputs, 3)
        if layer > 1:
            add(f"layer{layer}.0.downsample.0", f"layer{layer}.0.downsample.1", outputs, inputs, 1)
    folder = tmp_path_factory.mktemp("tiny-resnet")
    save_file({key: value.astype(np.float32) for key, value in weights.items()}, folder / "model.safetensors")
    return folder


@pytest.fixture(scope="session")
def tiny_backbone(tiny_weights, tmp_path_factory):
    """A backbone file that needs no download and runs in about a millisecond. It sees little but colour."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PELM_CACHE", str(tmp_path_factory.mktemp("cache")))
        return backbone_file(tiny_weights)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Class folders red, green and blue, each with the drawn JPEGs 0.jpg to 5.jpg. Do not change them."""
    root, rng = tmp_path_factory.mktemp("photos"), random.Random(0)
    for channel, (label, shape) in enumerate([("red", "disc"), ("green", "star"), ("blue", "square")]):
        (root / label).mkdir()
        for i in range(6):
            tint = [0.25] * 3
            tint[channel] = 1.0
            picture = draw_shape(shape, rng).point([int(v * share) for share in tint for v in range(256)])
            picture.save(root / label / f"{i}.jpg", quality=90)
    return root
