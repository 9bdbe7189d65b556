"""Among many nodes, one that is only ever late may be hidden. Arrivals here are exact."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support.free_field import LAYOUT, MICROPHONES

from fusion_center.sync.integrity.identification import identify
from fusion_center.sync.integrity.line_of_sight import LineOfSight
from fusion_center.tdoa.observations import Arrivals, Observation

SEATS = np.array([(1.5, 1.5, 1.2), (4.5, 3.5, 1.5), (2, 3.8, 1.1)])


@pytest.mark.parametrize(("sign", "is_faulty"), [(1, False), (-1, True)])
def test_a_node_is_named_for_early_arrivals_and_not_for_detours(sign, is_faulty):
    ranges_m = cdist(SEATS, MICROPHONES)
    ranges_m[:, -1] += sign * np.array([0.4, 0.9, 0.6])
    arrivals = Arrivals(
        names=LAYOUT.names,
        time_s=0,
        times_s=[0] * 3,
        delays_s=(ranges_m / LAYOUT.speed_of_sound).tolist(),
        leads_s=np.zeros_like(ranges_m).tolist(),
        drifts=[0] * 8,
        drift_errors=[1e-6] * 8,
        one_clock_s=[0] * 8,
    )
    assert identify(arrivals, LAYOUT, np.full(8, 3e-5), own_clock=True) == (None, is_faulty)


@pytest.mark.parametrize(
    ("seen", "asked", "factor"), [(8, 8, 1), (5, 5, 1), (6, 8, 2.56), (10, 32, 1)]
)
def test_the_clocks_count_as_vaguer_where_hidden_nodes_leave_few_to_spare(seen, asked, factor):
    sight, names = LineOfSight(), tuple(map(str, range(asked)))
    assert sight.variance_factor(4) == 1
    sight.add(Observation(0, names[:seen], (1,) * seen, np.zeros((seen, 1))), SEATS[0], names)
    assert sight.variance_factor(4) == pytest.approx(factor, abs=0.01)
