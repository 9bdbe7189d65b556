import math

import numpy as np
import pytest
from scipy import fft, signal

from protocol.errors import InputError
from simulator.acoustics.open_air import LENGTH, OpenAir
from simulator.offline import simulate
from simulator.scene.config import load_scene
from simulator.signals.calls import CALLS

STILL = {"trees": 0, "turbulence": 0}
HZ = fft.rfftfreq(LENGTH, 1 / 48_000)


def scene_of(places, sound="shot", at=(0, 0, 2), outdoors=STILL, **keys):
    sources = [{"sound": sound, "at": at}]
    return load_scene(
        {"outdoors": outdoors, "microphones": {"places": places}, "sources": sources} | keys
    )


def responses(places, outdoors, at=(0, 0, 2), times=1):
    scene = scene_of(places, outdoors=outdoors)
    air = OpenAir(scene, scene.outdoors, "test")
    return [air.response(np.array(at, float)) for _ in range(times)]


def test_a_shot_arrives_after_its_travel_time_over_kilometres():
    places = [(0, 3, 2), (400, 0, 30), (0, -1500, 60)]
    simulation = simulate(scene_of(places, snr_db=math.inf, duration_s=7.5))
    fired_s = simulation.calls[0].start_s
    for place, heard in zip(places, abs(simulation.audio), strict=True):
        due_s = fired_s + math.dist(place, (0, 0, 2)) / 343.2
        heard = heard[: round((due_s + 0.5) * 48_000)]
        assert np.argmax(heard > heard.max() / 3) / 48_000 == pytest.approx(due_s, abs=1e-3)


def test_sound_is_early_downwind_and_late_upwind():
    places = [(300, 0, 30), (-300, 0, 30), (0, 300, 30)]
    drawn = responses(places, STILL | {"wind_m_s": (5, 0)}, at=(0, 0, 30), times=12)
    arrivals = np.mean([silent + abs(each).argmax(axis=1) for silent, each in drawn], axis=0)
    assert 300 * 48_000 / arrivals == pytest.approx([348.2, 338.2, 343.2], abs=1)


def test_hard_ground_doubles_low_sound_and_grass_cancels_some():
    places, at = [(100, 0, 1.5), (0, 100, 1.5), (-100, 0, 1.5)], (0, 0, 1.5)
    gains = {}
    for ground in ("hard", "grass"):
        [(_, response)] = responses(places, STILL | {"ground": ground}, at)
        gains[ground] = np.interp([60, 500], HZ, 100 * abs(fft.rfft(response[0])))
    assert gains["hard"] == pytest.approx([2, 1.8], abs=0.2)
    assert gains["grass"][0] > 1.7
    assert gains["grass"][1] < 0.5


def test_trees_take_the_coherence_with_distance():
    places = [(10, 0, 2), (0, 300, 2), (-50, 0, 2)]
    (_, first), (_, second) = responses(places, STILL | {"trees": 0.6}, times=2)
    a, b = (fft.rfft(each)[:, (HZ > 3000) & (HZ < 5000)] for each in (first, second))
    near, far, _ = abs(np.sum(a * b.conj(), axis=1)) / np.sum(abs(a) ** 2, axis=1)
    assert near > 0.85
    assert far < 0.2


@pytest.mark.parametrize("sound", [sound for sound in CALLS if sound != "shot"])
def test_the_snr_holds_in_the_songs_band_at_the_median_microphone(sound):
    scene = scene_of([(20, 0, 2), (0, 50, 2), (-90, 0, 2)], sound, noise="outdoor", duration_s=4.5)
    clean = simulate(scene.changed(snr_db=math.inf))
    noise = simulate(scene.changed(snr_db=10)).audio - clean.audio
    [call] = clean.calls
    hz, density = signal.periodogram(clean.audio[1], 48_000)
    low, high = hz[density.cumsum().searchsorted(density.sum() * np.array([0.025, 0.975]))]
    in_band = signal.periodogram(noise, 48_000)[1][:, (hz >= low) & (hz <= high)]
    ratio = density.sum() * 4.5 / (call.end_s - call.start_s) / in_band.sum(axis=1).mean()
    assert 10 * np.log10(ratio) == pytest.approx(10, abs=1.5)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"room": (9, 9, 3)}, "`room` has no meaning"),
        ({"sources": [{"at": (0, 0, -1)}]}, "under the ground"),
        ({"sources": [{"at": (9000, 0, 1)}]}, "over 5000 m"),
        ({"outdoors": {"wind_m_s": (90, 0)}}, "The wind is"),
    ],
)
def test_what_cannot_be_outdoors_is_refused(keys, said):
    with pytest.raises(InputError, match=said):
        load_scene({"outdoors": {}} | keys)
