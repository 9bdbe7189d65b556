import numpy as np
import pytest
from scipy import stats

from fusion_center.localization.confidence import HIT_M, nearness


@pytest.mark.parametrize("deviation_m", [0.01, 0.08, 0.5])
def test_nearness_is_students_t_along_the_loosest_axis(deviation_m):
    covariance = np.diag([0.001, deviation_m, 0.002]) ** 2
    assert nearness(covariance) == pytest.approx(2 * stats.t(3).cdf(HIT_M / deviation_m) - 1)
