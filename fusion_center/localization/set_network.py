"""A probability from the features of any number of channels, in any order, and of the whole.

Each channel goes through one shared layer, and a second layer sees their mean and their maximum
(Zaheer et al. 2017). Several such networks are averaged, so it is sure only where they all are.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from protocol.arrays import Floats


class Layers(NamedTuple):
    """The weights. The first axis of each is the network, and the last is the layer's unit."""

    of_channel: Floats
    channel_biases: Floats
    of_mean: Floats
    of_most: Floats
    of_whole: Floats
    biases: Floats
    of_hidden: Floats
    direct: Floats
    base: Floats

    def log_odds(self, channels: Floats, whole: Floats) -> Floats:
        """`(networks, cases)`, from scaled `(cases, channels, features)` and `(cases, features)`.

        It calls no NumPy function, so that the fit can differentiate it.
        """
        cases, count, size = channels.shape
        each = _ramp(channels.reshape(-1, size) @ self.of_channel + self.channel_biases)
        each = each.reshape(len(self.base), cases, count, -1)
        pooled = each.mean(axis=2) @ self.of_mean + each.max(axis=2) @ self.of_most
        hidden = _ramp(pooled + whole @ self.of_whole + self.biases)
        log_odds: Floats = (hidden @ self.of_hidden + whole @ self.direct + self.base)[..., 0]
        return log_odds


def _ramp(values: Floats) -> Floats:
    return values * (values > 0)


class Scales(NamedTuple):
    """Of the named features in the fit. Nothing is known beyond their range, so it bounds them."""

    names: NDArray[np.str_]
    low: Floats
    high: Floats
    mean: Floats
    std: Floats

    def scaled(self, values: Floats) -> Floats:
        return np.asarray((values.clip(self.low, self.high) - self.mean) / self.std, np.float32)


@dataclass(frozen=True, eq=False)
class SetNetwork:
    channel_scales: Scales
    whole_scales: Scales
    layers: Layers

    @classmethod
    def parsed(cls, stored: dict[str, Any]) -> Self:
        """From the lists of each part's fields, by name."""
        parts = {name: {k: np.array(v) for k, v in part.items()} for name, part in stored.items()}
        return cls(
            Scales(**parts["channel_scales"]),
            Scales(**parts["whole_scales"]),
            Layers(**parts["layers"]),
        )

    def probability(self, channels: dict[str, Floats], whole: dict[str, float]) -> float:
        by_channel = np.column_stack([channels[name] for name in self.channel_scales.names])
        overall = np.array([whole[name] for name in self.whole_scales.names])
        log_odds = self.layers.log_odds(
            self.channel_scales.scaled(by_channel[None]), self.whole_scales.scaled(overall[None])
        )
        return float(1 + np.tanh(log_odds / 2).mean()) / 2
