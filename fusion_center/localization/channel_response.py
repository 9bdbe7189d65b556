"""When a source's sound reaches one channel, as told by all the others together."""

import numpy as np

from fusion_center.localization.gcc import Correlations
from fusion_center.localization.propagation import gains
from protocol.arrays import Floats


class ChannelResponse:
    """The channel's match with the others' beam on the source: a rough impulse response."""

    def __init__(self, correlations: Correlations, lengths_m: Floats, channel: int) -> None:
        """`lengths_m` are the source's paths `(channels, paths)`."""
        self._lag_m = correlations.lag_m
        size = correlations.values.shape[1]
        own = np.flatnonzero((correlations.first == channel) | (correlations.second == channel))
        others = correlations.first[own] + correlations.second[own] - channel
        delays = np.rint(lengths_m / self._lag_m).astype(int)
        self._start = delays[channel, 0] - size // 2
        weights = gains(lengths_m)[others]
        chance = correlations.variances[own] @ np.sum(weights**2, axis=1)
        self._response = np.zeros(2 * size, np.float32)
        for pair, other, shares in zip(own, others, weights / np.sqrt(chance), strict=True):
            row = correlations.values[pair]
            if other < channel:  # the pair's lags run the other way
                row = np.roll(row[::-1], 1)
            for shift, share in zip(delays[other] - delays[channel, 0], shares, strict=True):
                start, stop = max(shift, 0), min(shift + size, 2 * size)
                if start < stop:
                    self._response[start:stop] += share * row[start - shift : stop - shift]

    def support(self, lengths_m: Floats) -> Floats:
        """In deviations, were the channel's paths each of these `(paths, guesses)`."""
        index = np.rint(lengths_m / self._lag_m).astype(int) - self._start
        weights = gains(lengths_m[None])[0]
        heard = np.einsum("kn,kn->n", self._response.take(index, mode="clip"), weights)
        return np.asarray(heard / np.sqrt(np.einsum("kn,kn->n", weights, weights)))
