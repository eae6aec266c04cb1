import numpy as np
import pytest
from scipy.ndimage import uniform_filter1d

from pelm_bridge.http.page.frame_filter import FrameFilter
from tests.page.scenes import scene


def seen(name, step=1, seed=0):
    """With a sensor's noise."""
    pixels = np.asarray(scene(name, step))
    return (pixels + np.random.default_rng(seed).normal(0, 3, pixels.shape)).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_smear_along_either_axis_is_blurred(axis):
    assert FrameFilter().judge(uniform_filter1d(seen("red", 0), 15, axis=axis)) == "blurred"


def test_a_dim_picture_and_a_bare_wall_are_not_blurred():
    assert [FrameFilter().judge(pixels) for pixels in (seen("red") // 5, seen("empty"))] == ["kept", "kept"]


def test_a_view_counts_once_through_noise_and_also_when_it_comes_round_again():
    frame_filter = FrameFilter()
    verdicts = [frame_filter.judge(seen("red", step, seed)) for seed, step in enumerate([0, 0, 1, 2, 0])]
    assert verdicts == ["kept", "repeat", "kept", "kept", "repeat"]


def test_an_empty_scene_may_be_out_of_focus_and_repeat_a_few_times():
    frame_filter = FrameFilter(empty_scene=True)
    assert [frame_filter.judge(seen("blurred", seed=seed)) for seed in range(10)] == ["kept"] * 8 + ["repeat"] * 2
