"""The logic that needs no camera and no store: what counts as a change, when to ask, and what to believe."""

import numpy as np
import pytest
from PIL import Image

from pelm import Prediction
from pelm.watching.hysteresis import Hysteresis
from pelm.watching.scene_change import Reason, Thumbnail, Trigger
from tests.watching.rig import scene

CLUTTER = np.asarray(
    Image.fromarray(np.random.default_rng(0).integers(30, 200, (30, 40, 3), np.uint8)).resize((400, 300))
)


def filmed(pixels, rng, light=1.0, noise=10, shake=5):
    top, left = rng.integers(0, 2 * shake + 1, 2)
    shaken = pixels[top : top + 290, left : left + 390]
    return Thumbnail((shaken * light + rng.normal(0, noise, shaken.shape)).clip(0, 255).astype(np.uint8))


def test_noise_shake_and_a_little_light_are_no_change():
    rng = np.random.default_rng(1)
    for pixels in (CLUTTER, CLUTTER // 8, np.zeros_like(CLUTTER)):
        first = filmed(pixels, rng)
        assert not any(filmed(pixels, rng, rng.uniform(0.9, 1.1)).differs_from(first) for _ in range(10))


@pytest.mark.parametrize("thing", [np.s_[130:170, 180:220], np.s_[60:240, 198:203]], ids=["small", "thin"])
def test_a_thing_is_seen_coming_and_going(thing):
    rng, bare = np.random.default_rng(2), np.full_like(CLUTTER, 150)
    laden = bare.copy()
    laden[thing] = 70
    assert filmed(laden, rng).differs_from(filmed(bare, rng)) and filmed(bare, rng).differs_from(filmed(laden, rng))
    assert not Thumbnail(laden[:, :160]).differs_from(Thumbnail(bare[:, :160]))


def test_another_light_or_plain_colour_is_a_change():
    assert Thumbnail(CLUTTER // 2).differs_from(Thumbnail(CLUTTER))
    assert Thumbnail(np.full((8, 8, 3), (200, 0, 0), np.uint8)).differs_from(
        Thumbnail(np.full((8, 8, 3), 200, np.uint8))
    )


def questions(frames, settle_s=0.4, views=3):
    """The frames, at 10 a second, at which it asks, with the reasons."""
    trigger, glances = Trigger(settle_s, views), {id(frame): Thumbnail(frame) for frame in frames}
    reasons = [trigger.see(index / 10, glances[id(frame)]) for index, frame in enumerate(frames)]
    return [(index, reason) for index, reason in enumerate(reasons) if reason is not Reason.NONE]


def test_it_asks_once_when_a_thing_has_come_to_rest():
    frames = [scene()] * 10 + [scene("red", left) for left in range(80, 16, -8)] + [scene("red")] * 100
    assert questions(frames) == [(4, Reason.TAUGHT), (22, Reason.SETTLED)]
    assert questions(frames, settle_s=0.9) == [(9, Reason.TAUGHT), (27, Reason.SETTLED)]
    assert questions(frames, views=8) == [(7, Reason.TAUGHT), (25, Reason.SETTLED)]


def test_a_slow_slide_is_not_rest():
    frames = [scene()] * 10 + [scene("red", left) for left in range(80, 16, -2)] + [scene("red")] * 10
    assert [index >= 42 for index, _ in questions(frames)] == [False, True]


def test_a_passing_hand_asks_nothing_and_a_still_scene_little():
    frames = [scene("red")] * 10 + [scene("pink", left) for left in (0, 20, 40)] + [scene("red")] * 600
    assert [(index // 10, reason) for index, reason in questions(frames)[1:]] == [
        (30, Reason.DRIFTED),
        (60, Reason.DRIFTED),
    ]


def test_a_subtle_change_is_asked_about_after_any_movement():
    trigger, frames = Trigger(0.4, 3, subtle=True), [scene("red")] * 10 + [scene("pink", 40)] + [scene("red")] * 10
    reasons = [trigger.see(index / 10, Thumbnail(frame)) for index, frame in enumerate(frames)]
    assert [reason for reason in reasons if reason is not Reason.NONE] == [Reason.TAUGHT, Reason.SETTLED]


def test_a_slow_dusk_is_asked_about_though_nothing_moves():
    asked = questions([(scene("red") * light).astype(np.uint8) for light in np.linspace(1, 0.4, 200)])
    assert 2 <= len(asked[1:]) <= 5 and {reason for _, reason in asked[1:]} == {Reason.DRIFTED}


def test_what_never_rests_is_asked_about_in_the_end():
    asked = questions([scene("red", 0), scene("red", 30)] * 45)
    assert asked == [(index, Reason.DRIFTED) for index in (54, 64, 74, 84)]


def test_teaching_and_doubt_bring_a_question():
    trigger, thumbnail = Trigger(0, 1), Thumbnail(scene())
    assert [trigger.see(time_s, thumbnail) for time_s in (0, 0.1)] == [Reason.TAUGHT, Reason.NONE]
    trigger.note_teaching()
    assert [trigger.see(time_s, thumbnail) for time_s in (0.2, 2)] == [Reason.TAUGHT, Reason.NONE]
    assert trigger.see(3.5, thumbnail, in_doubt=True) is Reason.DRIFTED


def answer(**scores):
    top = tuple(sorted(scores.items(), key=lambda pair: -pair[1]))
    best, score = top[0]
    return Prediction("", best if score >= 0.5 else None, best, score, top, "known" if score >= 0.5 else "unknown")


EMPTY = Prediction("", None, "kiwi", 0.001, (), "empty")


def reported(answers, reason, frames=None):
    frames = frames or [scene() if each is EMPTY else scene("green") for each in answers]
    hysteresis, reasons = Hysteresis(), [Reason.TAUGHT] + [reason] * (len(answers) - 1)
    heard = [
        hysteresis.update(a, Thumbnail(frame), 0.5, why) for a, frame, why in zip(answers, frames, reasons, strict=True)
    ]
    return [verdict.label or verdict.state for verdict in heard if verdict]


def test_the_empty_scene_stays_empty_in_another_light_but_not_in_the_dark():
    answers, dim = [EMPTY, answer(kiwi=0.1), answer(kiwi=0.9), answer(kiwi=0.1)], (scene() * 0.6).astype(np.uint8)
    assert reported(answers, Reason.SETTLED, [scene(), dim, scene("green"), dim]) == ["empty", "kiwi", "empty"]
    assert reported(answers[:2], Reason.SETTLED, [scene(), scene() // 20]) == ["empty", "unknown"]
    assert reported(answers[:2], Reason.TAUGHT, [scene(), scene()]) == ["empty", "unknown"]


def test_it_does_not_flicker_at_the_threshold_or_between_two_labels():
    wavering = [answer(kiwi=0.55), answer(kiwi=0.4), answer(lime=0.6, kiwi=0.45), answer(kiwi=0.7)] * 3
    assert reported(wavering, Reason.SETTLED) == ["kiwi"]
    assert reported(wavering[1:], Reason.SETTLED) == ["unknown"]
    assert reported(wavering[:4], Reason.TAUGHT) == ["kiwi", "unknown", "lime", "kiwi"]


def test_a_clear_change_is_reported_and_an_empty_scene_starts_afresh():
    answers = [
        answer(kiwi=0.9),
        answer(lime=0.9, kiwi=0.3),
        answer(lime=0.1),
        answer(kiwi=0.8),
        EMPTY,
        answer(kiwi=0.4),
    ]
    assert reported(answers, Reason.SETTLED) == ["kiwi", "lime", "unknown", "kiwi", "empty", "unknown"]


def test_a_change_with_no_movement_needs_three_like_answers():
    kiwi, lime = answer(kiwi=0.9), answer(lime=0.9)
    assert reported([kiwi, lime, lime, kiwi, lime, lime, EMPTY, lime, lime], Reason.DRIFTED) == ["kiwi"]
    assert reported([kiwi, lime, lime, lime, lime], Reason.DRIFTED) == ["kiwi", "lime"]
