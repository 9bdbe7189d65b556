"""The gain that follows each band's rises and decays."""

import numpy as np
import pytest

from node.selection.precedence import emphasise_onsets

TIMES = np.arange(24_000) / 48_000
EARLY, LATE = slice(12_000, 12_200), slice(13_500, 14_500)


def emphasised(samples, fade=None):
    return emphasise_onsets(samples.astype(np.float32), fade, 8000.0)


def tone(hz):
    return np.sin(2 * np.pi * hz * TIMES)


def gain(samples, where):
    return emphasised(samples)[where].std() / samples[where].std()


def test_a_steady_sound_passes_unchanged():
    samples = 0.3 + tone(700) + 0.1 * tone(3100)
    np.testing.assert_allclose(emphasised(samples), samples, atol=0.01)


@pytest.mark.parametrize("level", [1e-5, 1])
def test_a_sound_is_turned_up_as_it_begins_and_down_as_it_decays(level):
    samples = level * tone(2000) * (TIMES > 0.25) * np.exp(-np.abs(TIMES - 0.25) / 0.02)
    assert gain(samples, EARLY) > 2
    assert gain(samples, LATE) < 0.7


def test_an_onset_leaves_another_band_alone_and_keeps_its_own_phase():
    added = (emphasised(mixed := tone(500) + tone(4000) * (TIMES > 0.25)) - mixed)[11_000:14_000]
    [low, high] = (added @ np.exp(2j * np.pi * hz * TIMES[11_000:14_000]) for hz in (500, 4000))
    assert abs(low) < 0.01 * abs(high)
    assert np.angle(high) == pytest.approx(np.pi / 2, abs=0.02)


def test_a_fade_is_no_onset():
    fade = np.clip((TIMES - 0.24) / 0.025, 0, 1).astype(np.float32)
    samples = tone(2000) * fade
    np.testing.assert_allclose(emphasised(samples, fade), samples, atol=0.1)
