"""The survey's solver, on made-up arrivals."""

import numpy as np
import pytest
from support.arrivals import SPEED, arrivals_of, positions_of
from support.free_field import MICROPHONES

from fusion_center.survey.microphones import find_microphones
from fusion_center.tdoa.acceptance import NotEnoughError
from fusion_center.tdoa.procrustes import fitted


@pytest.mark.parametrize("drift", [0, 30e-6])
def test_forty_positions_give_the_microphones_within_their_stated_errors(drift):
    found = find_microphones(arrivals_of(positions_of(40, 3), drift=drift), SPEED)
    errors_m = np.linalg.norm(fitted(found.microphones, MICROPHONES) - MICROPHONES, axis=1)
    assert errors_m.max() < 0.04
    assert (errors_m < 3 * found.errors_m).all()


def test_noisy_arrivals_with_many_echoes_are_accepted_with_wider_errors():
    found = find_microphones(arrivals_of(positions_of(70, 3), echoes=0.12, noise_m=0.01), SPEED)
    errors_m = np.linalg.norm(fitted(found.microphones, MICROPHONES) - MICROPHONES, axis=1)
    assert errors_m.max() < 0.15
    assert (errors_m < 3 * found.errors_m).all()


@pytest.mark.parametrize(
    ("positions", "cause"),
    [
        (positions_of(9, 0), "too few positions"),
        (np.linspace((0.3, 0.3, 1.3), (5.7, 4.7, 1.3), 30), "one line"),
        (positions_of(30, 0, (1, 1, 1.3), (5, 4, 1.3)), "one height"),
    ],
    ids=["few", "line", "height"],
)
def test_a_survey_refuses_and_says_why(positions, cause):
    with pytest.raises(NotEnoughError, match=cause):
        find_microphones(arrivals_of(positions), SPEED)


@pytest.mark.parametrize("fault", [{"echoes": 0.9}, {"noise_m": 0.2}], ids=["echoes", "noise"])
def test_arrivals_that_fit_no_positions_are_refused(fault):
    with pytest.raises(NotEnoughError):
        find_microphones(arrivals_of(positions_of(30, 0), **fault), SPEED)
