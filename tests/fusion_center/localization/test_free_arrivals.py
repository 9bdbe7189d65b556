import numpy as np
import pytest

from fusion_center.localization.free_arrivals import free_power, power_at
from fusion_center.localization.gcc import Correlations
from protocol.codec.encoding import DEFAULT_ENCODING, SAMPLE_RATE

SPEED = 343.0


@pytest.mark.parametrize("seed", range(5))
def test_free_arrivals_find_delays_that_no_position_gives(seed):
    random = np.random.default_rng(seed)
    count, frequencies_hz = int(random.integers(4, 13)), DEFAULT_ENCODING.frequencies_hz
    lags = random.integers(-300, 300, count)

    def noise(channels):
        return random.normal(size=(channels, 8, len(frequencies_hz), 2)) @ [1, 1j]

    delays = np.exp(-2j * np.pi * lags[:, None, None] * frequencies_hz / SAMPLE_RATE)
    values = (noise(1) * delays + 3 * noise(count)).astype(np.complex64)
    gcc = Correlations.of(values, DEFAULT_ENCODING, random.uniform(0, 6, (count, 3)), SPEED)

    assert free_power(gcc) == pytest.approx(power_at(gcc, lags), rel=0.1)
    assert power_at(gcc, np.roll(lags, 1)) < free_power(gcc) / 4
