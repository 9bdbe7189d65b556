import numpy as np
import pytest

from simulator.scene.clocks import ClockFault, Clocks
from simulator.sound_cards import FreeCard


@pytest.mark.parametrize(
    "fault", [{"step_ppm": 50}, {"jump_s": 0.002}, {"gap_s": 0.2}, {"reopen": True}]
)
def test_a_card_records_the_room_where_its_truth_says(fault):
    def room(samples):
        return np.sin(2 * np.pi * 3000 * samples / 48_000)

    faults = [ClockFault(microphone=1, at_s=0.5, **fault)]
    card = FreeCard(Clocks(), faults, np.random.default_rng(0))
    clocks, end = {card.clock}, None
    for start in range(0, 24 * 4096, 4096):
        first, heard = card.record(room(start + np.arange(4096)).astype(np.float32))
        known = np.array([start - 50_000, start + 50_000])
        samples = np.interp(first + np.arange(len(heard)), [*map(card.count_at, known)], known)
        if start:
            np.testing.assert_allclose(heard, room(samples), atol=0.04)
            assert first == end or (
                (start == 6 * 4096) and not {"gap_s", "reopen"}.isdisjoint(fault)
            )
        end = first + len(heard)
        clocks.add(card.clock)
    assert len(clocks) == 1 + ("reopen" in fault)
