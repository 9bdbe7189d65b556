import numpy as np
import pytest

from node.inputs.blocks import Block
from node.inputs.dropouts import DropoutCounter
from node.inputs.sample_counter import SampleCounter
from protocol.codec.encoding import SAMPLE_RATE

TONE_HZ = 440.3


def capture(rate, buffers, *, overflow_at=None, arrival=lambda end_s: end_s):
    """The blocks of these 40 ms buffers of a tone whose phase tells the time."""
    counter, size, blocks = SampleCounter(rate, 2), rate // 25, []
    for number in buffers:
        tone = np.sin(2 * np.pi * TONE_HZ * (number * size + np.arange(size)) / rate)
        frames = np.c_[tone, -tone].astype(np.float32)
        arrived_s = arrival((number + 1) * size / rate)
        blocks += counter.count(frames, arrived_s, overflowed=number == overflow_at)
    return blocks


def origins_s(blocks):
    """For each clock, the time of its sample 0, on which all its blocks must agree."""
    origins = {}
    for block in blocks:
        origin_s = block.arrived_s - block.end_sample / SAMPLE_RATE
        assert origins.setdefault(block.clock, origin_s) == pytest.approx(origin_s, abs=1e-9)
    return list(origins.values())


@pytest.mark.parametrize("rate", [16_000, 44_100, 48_000, 96_000])
def test_any_rate_gives_an_exact_count_with_steady_arrivals(rate):
    blocks = capture(rate, range(500))
    assert origins_s(blocks) == pytest.approx([0], abs=1e-9)
    assert [b.first_sample for b in blocks] == [0] + [b.end_sample for b in blocks[:-1]]
    heard = np.hstack([block.samples for block in blocks])
    tone = np.sin(2 * np.pi * TONE_HZ * np.arange(heard.shape[1]) / SAMPLE_RATE)
    assert heard.shape[1] > 19.9 * SAMPLE_RATE
    np.testing.assert_allclose(heard[:, 1000:], [tone[1000:], -tone[1000:]], atol=1e-3)


@pytest.mark.parametrize("rate", [44_100, 48_000])
def test_an_overflow_starts_a_new_clock_at_once(rate):
    blocks = capture(rate, [*range(10), *range(11, 20)], overflow_at=11)
    assert origins_s(blocks) == pytest.approx([0, 0.44], abs=1e-9)


@pytest.mark.parametrize("lost", [2, 30, 1000])
def test_an_unreported_loss_shifts_no_block(lost):
    assert len(origins_s(capture(44_100, [*range(10), *range(10 + lost, 60 + lost)]))) == 2


def test_buffers_that_were_only_held_up_keep_their_clock():
    blocks = capture(48_000, range(50), arrival=lambda end_s: 1.5 if 1 < end_s < 1.5 else end_s)
    assert len(blocks) == 50
    assert len({block.clock for block in blocks}) == 1


def jittery(ppm, seconds, lost_s=lambda _: 0):
    """Each block's clock, count and arrival, from a card that is this far off 48 kHz."""
    counter, frames = SampleCounter(SAMPLE_RATE, 1), np.zeros((1920, 1), np.float32)
    ends_s = np.arange(1, seconds * 25) / 25 / (1 + ppm / 1e6)
    late_s = np.random.default_rng(0).exponential(0.004, len(ends_s))
    arrivals_s = np.maximum.accumulate(ends_s + late_s + lost_s(ends_s))
    blocks = (block for at_s in arrivals_s for block in counter.count(frames, at_s))
    return np.array([(b.clock, b.end_sample, b.arrived_s) for b in blocks], float).T


@pytest.mark.parametrize("ppm", [-5000, -500, 400, 2000])
def test_a_card_that_is_steadily_off_its_rate_is_resampled_from_its_true_one(ppm):
    clocks, counts, arrivals_s = jittery(ppm, 300)
    settled = arrivals_s > 45
    assert len(set(clocks[settled])) == 1
    rate = np.polyfit(arrivals_s[settled], counts[settled], 1)[0]
    assert rate == pytest.approx(SAMPLE_RATE, rel=50e-6)


@pytest.mark.parametrize("ppm", [-200, 0, 200])
def test_neither_a_crystal_nor_a_small_loss_is_taken_for_another_rate(ppm):
    clocks, *_ = jittery(ppm, 300, lost_s=lambda ends_s: 0.02 * (ends_s > 100))
    assert len(set(clocks)) == 1


def test_losses_are_all_counted_and_seldom_logged(caplog):
    losses = DropoutCounter()
    for n in range(100):
        losses.follow(Block(1 + n // 50, n * 4800, np.zeros((1, 4320)), n / 10))
    assert len(caplog.records) == 1
    assert losses.report()
    assert "98 gap(s) of 0.98 s in all, and 1 overflow" in caplog.messages[-1]
    assert not losses.report()
