import json

import numpy as np
import pytest
from scipy.special import expit

from fusion_center.localization.fitted import hit_model, ranking_weights
from fusion_center.localization.set_network import SetNetwork
from sonomesh.studies import confidence_fit
from sonomesh.studies.confidence_fit import Example
from sonomesh.studies.harness.network_fit import Case, as_json


def drawn(random):
    """Features whose worst channel decides, and the chance of a hit that they give."""
    misfits, lead = random.normal(size=random.choice([4, 8])), random.normal()
    return {"misfit": misfits}, {"lead": lead}, expit(3 + lead - 2 * misfits.max())


def fitted(miss_m):
    random = np.random.default_rng(0)
    cases = [drawn(random) for _ in range(4000)]
    examples = [
        Example(Case(channels, whole, miss_m * (random.random() > chance)), {}, np.empty(0))
        for channels, whole, chance in cases
    ]
    return SetNetwork.parsed(json.loads(as_json(confidence_fit.fit_hit_model(examples))))


def stated_and_true(network):
    random = np.random.default_rng(1)
    fresh = [drawn(random) for _ in range(300)]
    return np.array([(network.probability(each, whole), chance) for each, whole, chance in fresh]).T


def test_the_stored_hit_model_gives_the_chances_that_drew_its_examples(monkeypatch):
    monkeypatch.setattr(confidence_fit, "MISS_WEIGHT", 1)
    stated, true = stated_and_true(fitted(miss_m=0.3))
    assert np.abs(stated - true).mean() < 0.04


def test_gross_errors_lower_high_confidences_and_no_low_ones(monkeypatch):
    monkeypatch.setattr(confidence_fit, "MISS_WEIGHT", 1)
    stated, true = stated_and_true(fitted(miss_m=1.0))
    assert (stated - true)[true > 0.8].mean() < -0.1
    assert (stated - true)[true < 0.5].mean() > -0.02


def test_the_ranking_fit_recovers_the_weights_that_chose_the_hits():
    random, examples = np.random.default_rng(0), []
    for count in random.integers(2, 8, 1500):
        good, bad = random.normal(size=(2, count))
        hit = np.argmax(2 * good - bad + random.gumbel(size=count))
        examples.append(Example(None, {"good": good, "bad": bad}, np.arange(count) != hit))
    assert confidence_fit.fit_ranking(examples) == pytest.approx({"good": 2, "bad": -1}, abs=0.2)


def test_the_shipped_weights_are_those_of_the_features():
    example = confidence_fit.examples(None, 0, 0)[0]
    assert [*example.case.channels] == [*hit_model().channel_scales.names]
    assert [*example.case.whole] == [*hit_model().whole_scales.names]
    assert example.rivals.keys() == ranking_weights().keys()
