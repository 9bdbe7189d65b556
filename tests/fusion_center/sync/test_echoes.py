"""Echoes show the errors of clocks that mimic a shift of a still source."""

import numpy as np
import pytest
from support.free_field import LAYOUT, MICROPHONES, SOURCE

from fusion_center.stages import Echo
from fusion_center.sync.echo_update import MOST_REPEATS, RECENT_SOUNDS, Repeats
from fusion_center.sync.state import SyncState
from fusion_center.tdoa.observations import Observation
from protocol.codec.encoding import SAMPLE_RATE
from sonomesh.offline.pipeline import locate_blocks
from sonomesh.presets import PRESETS
from sonomesh.studies import scenes

SHIFT_M = np.array([0.1, -0.1, 0.1])
CLOCKS = tuple(range(1, 9))


def flights_s(source, layout=LAYOUT, microphones=MICROPHONES):
    """Of the direct path and of each plane's echo, `(microphones, 1 + planes)`."""
    images = layout.propagation.images(source[None])[0]
    return np.linalg.norm(microphones[:, None] - images, axis=2) / layout.speed_of_sound


def clock_error_us(echoes):
    state = SyncState()
    errors_s = (flights_s(SOURCE + SHIFT_M) - flights_s(SOURCE))[:, 0]
    for name, clock, error_s in zip(LAYOUT.names, CLOCKS, errors_s, strict=True):
        state.model.clocks[name] = clock
        state.model.filter.reset({("offset", clock): (error_s, 300e-6), ("drift", clock): (0, 0)})
    state.confirm(LAYOUT.names)
    sound = Observation(0, LAYOUT.names, CLOCKS, flights_s(SOURCE)[:, :1], echoes=echoes)
    for _ in range(10):
        state.update(sound, LAYOUT, LAYOUT.names, located=SOURCE + SHIFT_M)
    return 1e6 * state.model.offsets_s(CLOCKS, 0).std()


@pytest.mark.parametrize("wrong_s", [0, 0.01])
def test_echoes_correct_them_even_if_one_is_false(wrong_s):
    delays_s = flights_s(SOURCE)[:, 1:] - flights_s(SOURCE)[:, :1]
    delays_s[0, 0] += wrong_s
    planes = [*map(tuple, LAYOUT.propagation.planes)]
    echoes = {n: [*map(Echo, planes, own)] for n, own in zip(LAYOUT.names, delays_s, strict=True)}
    assert clock_error_us(echoes) < 40
    assert clock_error_us({}) > 200


def test_a_seats_echoes_count_only_so_often_and_another_seats_anew():
    repeats, echoes = Repeats(), {LAYOUT.names[0]: [Echo((0, 0, 1, 0), 0.004)]}
    sound = Observation(0, LAYOUT.names, CLOCKS, flights_s(SOURCE)[:, :1], echoes=echoes)
    used = [bool(repeats.thinned(sound, SOURCE).echoes) for _ in range(2 * RECENT_SOUNDS)]
    assert sum(used[:RECENT_SOUNDS]) == sum(used[RECENT_SOUNDS:]) == MOST_REPEATS
    assert not repeats.thinned(sound, SOURCE + SHIFT_M).echoes
    assert repeats.thinned(sound, SOURCE + 1).echoes


def test_the_solver_tells_each_echo_with_its_plane():
    room = scenes.office(1)
    layout, planes = room.layout, [*map(tuple, room.layout.propagation.planes)]
    [source] = locate_blocks([room.audio], SAMPLE_RATE, layout, PRESETS["default"]).sources
    true_s = flights_s(room.truth[0], layout, layout.microphones[source.paths.channels])
    errors_s = [
        echo.delay_s - own_s[1 + planes.index(echo.plane)] + own_s[0]
        for own_s, echoes in zip(true_s, source.paths.echoes, strict=True)
        for echo in echoes
    ]
    assert len(errors_s) > 10
    assert np.quantile(np.abs(errors_s), 0.8) < 100e-6
