import numpy as np
import pytest

from fusion_center.localization.array_geometry import distance_outside

TRIANGLE = [(0, 0, 1), (4, 0, 2), (0, 3, 1)]
LINE = [(0, 0, 1), (1, 0, 1), (2, 0, 2)]


@pytest.mark.parametrize(
    ("microphones", "position", "outside_m"),
    [(TRIANGLE, (1, 1, 9), 0), (TRIANGLE, (4, 3, 1), 2.4), (LINE, (1, -2, 0), 2)],
)
def test_the_distance_from_the_array_is_from_its_hull_in_the_plan(microphones, position, outside_m):
    assert distance_outside(np.array(position), np.array(microphones)) == pytest.approx(outside_m)
