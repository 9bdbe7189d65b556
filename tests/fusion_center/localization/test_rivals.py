from types import SimpleNamespace

import numpy as np
import pytest

from fusion_center.localization.ranking import Ranking
from fusion_center.localization.rivals import Rivals


def rivals(gaps_m, log_odds, evidence):
    evidence = np.array(evidence, float)
    found = SimpleNamespace(arrivals=SimpleNamespace(evidence=evidence), early_costs=0 * evidence)
    ranking = Ranking(found, dict.fromkeys(["srp", "z"], np.zeros(len(gaps_m))), np.array(log_odds))
    return Rivals(ranking, np.outer(gaps_m, [1.0, 0, 0]), 0.2)


def test_a_lead_that_rests_on_one_channel_is_gone_without_it():
    features = rivals([0, 0.6], [0.0, -4.0], [[5, 5, 12], [5, 5, 2]]).by_channel
    assert np.sign(features["lead_without"]).tolist() == [1, 1, -1]
    assert np.sign(features["rival_gain"]).tolist() == [0, 0, -1]


def test_only_hypotheses_beyond_the_radius_take_from_the_mass_and_the_lead():
    each = rivals([0, 0.1, 0.3, 0.9], np.log([4, 3, 2, 1]), np.zeros((4, 3)))
    assert each.near_mass == pytest.approx(0.7)
    assert each.covariance[0, 0] == pytest.approx(0.3 * 0.01 + 0.2 * 0.09 + 0.1 * 0.81)
    assert np.sinh([each.whole["lead"], each.whole["far_lead"]]) * 2 == pytest.approx(
        np.log([2, 4])
    )


def test_a_lone_hypothesis_has_finite_features():
    lone = rivals([0], [0.0], [[1, 2, 3]])
    assert np.isfinite([*lone.whole.values(), *np.ravel([*lone.by_channel.values()])]).all()
