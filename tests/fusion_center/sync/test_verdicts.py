from types import SimpleNamespace

import numpy as np
import pytest

from fusion_center.stages import Source
from fusion_center.sync.subarrays import Subarray
from fusion_center.sync.verdicts import UNCHECKED, with_clock_error
from protocol.layout import Layout

CORNERS = [(0.5, 0.5, 1.5), (6.5, 0.5, 1.4), (0.5, 5.5, 1.6), (3.5, 0.3, 1.5), (6.5, 5.5, 1.5)]
LAYOUT = Layout(tuple("abcde"), np.array(CORNERS), (7, 6, 3), height=1.2)


@pytest.mark.parametrize(("seen", "doubt"), [("abcde", None), ("abcd", UNCHECKED)])
def test_with_two_spare_nodes_one_that_had_no_direct_path_checks_nothing(seen, doubt):
    subarray = Subarray("", LAYOUT, {})
    subarray.synchronized = LAYOUT.names
    one_clock = SimpleNamespace(
        time_s=0.0,
        clocks=dict.fromkeys(LAYOUT.names, 7),
        offset_stds_s=lambda names: np.full(len(names), 1e-4),
    )
    source = Source((3.5, 3.5, 1.2), 0.97, np.eye(3))
    assert with_clock_error(source, subarray, [*seen], one_clock, LAYOUT).doubt == doubt
