import numpy as np
import pytest

from node.inputs.blocks import Block
from node.inputs.host_clock import HostResampler
from protocol.messages.packet import HOST_CLOCK, HOST_SETTLING_S

UNIX_S, RATE, PERIOD, TONE_HZ = 1_800_000_000, 48_000, 1920, 200


def resampled(ppm, seconds, delay_s=0.012, step_s=0.0):
    """A card hears a tone whose phase is 0 at `UNIX_S`; at 10 s the host's clock may step."""
    random, resampler, blocks = np.random.default_rng(1), HostResampler(delay_s), []
    for first in range(0, seconds * RATE, PERIOD):
        times_s = 0.3 + np.arange(first, first + PERIOD + 1) / RATE / (1 + ppm * 1e-6)
        tone = np.sin(2 * np.pi * TONE_HZ * times_s[:-1]).astype(np.float32)
        arrived_s = times_s[-1] + delay_s + random.exponential(0.002)
        block = Block(7, 123_456 + first, tone[None], arrived_s)
        blocks.append(resampler.resampled(block, UNIX_S + step_s * (arrived_s > 10)))
    return [block for block in blocks if block]


def lateness_s(block):
    times_s = (block.first_sample - UNIX_S * RATE + np.arange(block.samples.shape[1])) / RATE
    angles = 2 * np.pi * TONE_HZ * times_s
    (sine, cosine), *_ = np.linalg.lstsq(np.c_[np.sin(angles), np.cos(angles)], block.samples[0])
    return -np.arctan2(cosine, sine) / (2 * np.pi * TONE_HZ)


@pytest.mark.parametrize("ppm", [-150, 0, 80])
def test_a_drifting_card_is_put_on_unix_time_with_no_click(ppm):
    blocks = resampled(ppm, 30)
    assert {block.clock for block in blocks} == {HOST_CLOCK}
    assert [block.first_sample for block in blocks[1:]] == [b.end_sample for b in blocks[:-1]]
    errors_s = np.abs([lateness_s(block) for block in blocks])
    assert errors_s.max() < 300e-6
    assert errors_s[-250:].max() < 80e-6
    sound = np.concatenate([block.samples[0] for block in blocks])
    assert np.abs(np.diff(sound, 2)).max() < 0.01  # one sample more or less would give 0.026


@pytest.mark.parametrize("step_s", [-0.03, 1.0])
def test_after_a_step_it_pauses_and_then_follows_the_new_time(step_s, caplog):
    blocks = resampled(50, 18, step_s=step_s)
    assert np.diff([block.arrived_s for block in blocks]).max() > HOST_SETTLING_S
    last = blocks[-1]
    assert last.end_sample / RATE - UNIX_S == pytest.approx(18.3 + step_s, abs=0.003)
    assert f"stepped by {step_s:+.3f} s" in caplog.text
