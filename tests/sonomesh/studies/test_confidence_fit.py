import numpy as np
import pytest
from scipy.special import expit

from fusion_center.localization.fitted import weights
from sonomesh.studies import confidence_fit
from sonomesh.studies.confidence_fit import Example


def test_the_belief_fit_recovers_the_weights_that_drew_its_examples(monkeypatch):
    monkeypatch.setattr(confidence_fit, "MISS_WEIGHT", 1)
    random = np.random.default_rng(0)
    leads, posteriors = random.normal(size=4000), random.uniform(0.6, 1, 4000)
    hits = random.random(4000) < posteriors * expit(1 + 2 * leads)
    examples = [
        Example({"base": 1, "lead": lead}, posterior, 0.0 if hit else 0.3, {}, np.empty(0))
        for lead, posterior, hit in zip(leads, posteriors, hits, strict=True)
    ]
    assert confidence_fit.fit_belief(examples) == pytest.approx({"base": 1, "lead": 2}, abs=0.25)


def test_the_ranking_fit_recovers_the_weights_that_chose_the_hits():
    random, examples = np.random.default_rng(0), []
    for count in random.integers(2, 8, 1500):
        good, bad = random.normal(size=(2, count))
        hit = np.argmax(2 * good - bad + random.gumbel(size=count))
        examples.append(Example({}, 1, 0, {"good": good, "bad": bad}, np.arange(count) != hit))
    assert confidence_fit.fit_ranking(examples) == pytest.approx({"good": 2, "bad": -1}, abs=0.2)


def test_the_shipped_weights_are_those_of_the_features():
    example = confidence_fit.examples(None, 0, 0)[0]
    assert example.features.keys() == weights("belief").keys()
    assert example.rivals.keys() == weights("ranking").keys()
