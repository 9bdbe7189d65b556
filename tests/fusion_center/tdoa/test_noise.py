"""The noise model, on residuals that are drawn from it."""

import numpy as np
import pytest

from fusion_center.tdoa.noise import Noise


@pytest.mark.parametrize(("std_m", "share"), [(0.006, 0.02), (0.03, 0.2)])
def test_the_scale_and_the_outlier_share_are_found(std_m, share):
    random = np.random.default_rng(0)
    residuals_m = std_m * random.standard_t(3, 4000)
    residuals_m[: round(share * 4000)] = random.uniform(-1.5, 1.5, round(share * 4000))
    noise = Noise().fitted(residuals_m, 0)
    assert noise.std_m == pytest.approx(std_m, rel=0.1)
    assert noise.outlier_share == pytest.approx(share, rel=0.2)
