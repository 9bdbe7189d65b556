"""A change of the site loses no event that is under way."""

from dataclasses import replace

import numpy as np
from support.free_field import LAYOUT, SOURCE, bursts, heard

from sonomesh.offline.pipeline import OfflineRun
from sonomesh.presets import PRESETS


def test_an_open_event_is_reported_once_with_the_new_channels():
    run = OfflineRun(LAYOUT, PRESETS["default"])
    assert not any(estimate.events for estimate in run.estimates([heard(bursts(1.0))], 48_000))
    fewer = replace(LAYOUT, names=LAYOUT.names[1:], microphones=LAYOUT.microphones[1:])
    run.center.change(fewer, PRESETS["default"])

    [event] = run.center.solve(None, 2.0).events
    assert np.linalg.norm(event.position - SOURCE) < 0.05
    assert event.arrivals_s.keys() == set(range(7))
    flights_s = np.linalg.norm(fewer.microphones - SOURCE, axis=1) / fewer.speed_of_sound
    assert np.ptp([event.arrivals_s[channel] for channel in range(7)] - flights_s) < 2e-4
    assert not run.center.solve(None, 4.0).events
    assert not run.center.last_events()
