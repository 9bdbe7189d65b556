import numpy as np
import pytest
from scipy.special import expit

from fusion_center.localization.confidence import weights
from sonomesh.studies import confidence, runner


def test_the_fit_recovers_the_weights_that_drew_its_examples(monkeypatch):
    monkeypatch.setattr(confidence, "MISS_WEIGHT", 1)
    random = np.random.default_rng(0)
    leads, posteriors = random.normal(size=4000), random.uniform(0.6, 1, 4000)
    hits = random.random(4000) < posteriors * expit(1 + 2 * leads)
    examples = [
        confidence.Example({"base": 1, "lead": lead}, posterior, 0.0 if hit else 0.3)
        for lead, posterior, hit in zip(leads, posteriors, hits, strict=True)
    ]
    assert confidence.fit(examples) == pytest.approx({"base": 1, "lead": 2}, abs=0.25)


def test_the_shipped_weights_are_those_of_the_features():
    assert confidence.examples(None, 0, 0)[0].features.keys() == weights().keys()


def test_the_study_bins_every_position_and_draws_the_curve(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "run_trials", lambda trials, _: [trial() for trial in trials])
    *bins, total = runner.run_study("confidence", runs=3, out=tmp_path).rows
    assert sum(row["positions"] for row in bins) == total["positions"] > 0
    assert (tmp_path / "reliability.png").is_file()
