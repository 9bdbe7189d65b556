"""What is found only when a window is solved again in parts."""

import numpy as np
import pytest

from fusion_center.stages import Finding, Source
from fusion_center.windowing import second_finds


def test_a_source_found_in_a_part_has_half_its_odds_and_an_unlikely_one_is_left_out():
    sources = tuple(Source((1, 2, 1), each, np.eye(3)) for each in (0.99, 0.92, 0.4))
    clear, marginal = second_finds([Finding(sources, None)])
    assert clear.confidence == pytest.approx(49.5 / 50.5)
    assert clear.doubt is None
    assert marginal.confidence < 0.9
    assert "only in a part" in marginal.doubt
