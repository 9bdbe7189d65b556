"""A large site is solved in small groups, and each source is reported once."""

from itertools import product

import numpy as np
import pytest
from support.free_field import bursts, error_m, heard

import sonomesh.api
from fusion_center.localization import groups, localizer
from fusion_center.localization.search import Search

HALL = (27, 21, 4)
_random = np.random.default_rng(0)
_floor = 3 * np.array([*product(range(9), range(7))]) + _random.uniform(1, 2, (63, 2))
MICROPHONES = np.column_stack([_floor, _random.uniform(0.5, 3.5, 63)])
TALKERS = np.array([(4, 5, 1.5), (22, 6, 1.2), (13, 17, 1.7)])


@pytest.fixture(scope="module")
def audio():
    sounds = (np.roll(bursts(1.0, seed), 3100 * seed) for seed in range(3))
    return sum(heard(sound, at, MICROPHONES) for sound, at in zip(sounds, TALKERS, strict=True))


def test_three_talkers_in_a_hall_are_each_found_once_by_a_dozen_nodes(audio, monkeypatch):
    sizes = []

    def recording(gcc, neighbourhood, microphones, *rest):
        sizes.append((len(microphones), neighbourhood.space.floor.area))
        return Search(gcc, neighbourhood, microphones, *rest)

    monkeypatch.setattr(localizer, "Search", recording)
    result = sonomesh.locate(audio, 48_000, MICROPHONES, room=HALL)
    assert len(result.sources) == 3
    for talker in TALKERS:
        assert min(error_m(source, talker) for source in result.sources) < 0.05
    assert all(count == groups.GROUP_CHANNELS and area < 27 * 21 / 2 for count, area in sizes)
    x, y, _ = np.unravel_index(result.map.power.argmax(), result.map.power.shape)
    assert np.hypot(*(TALKERS[:, :2] - (result.map.x[x], result.map.y[y])).T).min() < 0.6


def test_distance_from_the_talker_is_no_fault_but_deafness_near_them_is():
    talker = MICROPHONES[24] + (0.12, 0, 0)
    audio = heard(bursts(1.0), talker, MICROPHONES)
    order = np.linalg.norm(MICROPHONES - talker, axis=1).argsort()
    deaf = order[[2, -1]]  # beyond earshot, a healthy one may hear no more than that
    audio[deaf] = np.random.default_rng(2).normal(0, audio[deaf].std(1)[:, None], (2, 48_000))
    result = sonomesh.locate(audio, 48_000, MICROPHONES, room=HALL)
    assert result.faults == {deaf[0]: "noise only: it misses what the others hear"}


def test_a_walker_keeps_one_id_from_group_to_group():
    path = [(3 + 0.7 * step, 10, 1.6) for step in range(18)]
    steps = [heard(bursts(0.512, seed), at, MICROPHONES) for seed, at in enumerate(path)]
    estimates = list(sonomesh.track(np.hstack(steps), 48_000, MICROPHONES, room=HALL))
    assert [len(estimate.sources) for estimate in estimates] == [1] * len(path)
    assert len({estimate.sources[0].id for estimate in estimates}) == 1
    assert max(error_m(e.sources[0], at) for e, at in zip(estimates, path, strict=True)) < 0.2


def test_a_small_room_full_of_nodes_is_one_group():
    microphones = np.random.default_rng(1).uniform(0.2, (6.8, 5.8, 2.8), (48, 3))
    audio = heard(bursts(0.5), np.array([6.2, 0.8, 1.4]), microphones)
    [source] = sonomesh.locate(audio, 48_000, microphones, room=(7, 6, 3)).sources
    assert error_m(source, (6.2, 0.8, 1.4)) < 0.03
    assert source.confidence > 0.9
