"""The shipped model of a hit, as a function of its features."""

import numpy as np
import pytest

from fusion_center.localization.fitted import hit_model

MODEL = hit_model()


def drawn(scales, random, *shape):
    values = random.normal(scales.mean, scales.std / 2, (*shape, len(scales.names)))
    return dict(zip(scales.names, values.T, strict=True))


@pytest.fixture(params=[4, 9, 32])
def features(request):
    random = np.random.default_rng(request.param)
    return drawn(MODEL.channel_scales, random, request.param), drawn(MODEL.whole_scales, random)


def test_it_is_the_mean_of_each_networks_plain_equations(features):
    channels, whole = features
    rows = MODEL.channel_scales.scaled(np.column_stack([*channels.values()]))
    overall, chances = MODEL.whole_scales.scaled(np.array([*whole.values()])), []
    for layers in map(MODEL.layers._make, zip(*MODEL.layers, strict=True)):
        each = [np.maximum(row @ layers.of_channel + layers.channel_biases[0], 0) for row in rows]
        pooled = np.mean(each, axis=0) @ layers.of_mean + np.max(each, axis=0) @ layers.of_most
        hidden = np.maximum(pooled + overall @ layers.of_whole + layers.biases[0], 0)
        log_odds = hidden @ layers.of_hidden + overall @ layers.direct + layers.base[0]
        chances.append(1 / (1 + np.exp(-log_odds)))
    assert MODEL.probability(channels, whole) == pytest.approx(np.mean(chances))


def test_the_order_of_the_channels_does_not_matter(features):
    channels, whole = features
    reversed_ = {name: values[::-1] for name, values in channels.items()}
    assert MODEL.probability(reversed_, whole) == pytest.approx(MODEL.probability(channels, whole))


def test_a_feature_beyond_those_of_the_fit_adds_no_certainty(features):
    channels, whole = features
    most = MODEL.whole_scales.high[MODEL.whole_scales.names == "evidence"].item()
    within, beyond = (MODEL.probability(channels, whole | {"evidence": e}) for e in (most, 1e6))
    assert beyond == within
