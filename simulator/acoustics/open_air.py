"""Impulse responses in the open: spreading, wind, air, ground, turbulence and trees."""

import math

import numpy as np
from scipy import fft, special

from protocol.arrays import Complexes, Floats, Integers
from protocol.codec.encoding import SAMPLE_RATE
from simulator.acoustics.shoebox import NEAREST_M
from simulator.scene.config import Scene
from simulator.scene.outdoors import Ground, Outdoors

LENGTH = 2**14  # 0.34 s, in which the trees' echoes have died away
LEAD = 256  # samples before the arrival, for the ringing of a delay between samples
FLOW_RESISTIVITY: dict[Ground, float] = {"snow": 12.5, "forest": 50, "grass": 200, "hard": 20_000}
"""In kPa·s/m²."""
EDDY_M = 1.1  # the correlation length of the air's refractive index, near the ground
GUST = 0.2  # the standard deviation of the wind from one sound to the next, against its mean
EXTINCTION_PER_M = 0.03  # of the direct sound's energy in a dense wood at 4 kHz: 13 dB in 100 m
ALBEDO = 0.6  # the share of that which is scattered, and not absorbed
ECHO_DECAY_S = (0.02, 0.06)  # of the scattered energy by 1/e: near by, and at `FAR_M` or more
FAR_M = 200.0


def air_absorption_db_m(hz: Floats, temperature_c: float, humidity_percent: float) -> Floats:
    """The attenuation of a pure tone at sea level, by ISO 9613-1, in dB/m.

    >>> (1000 * air_absorption_db_m(np.array([1000, 3981]), 20, 70)).round(1).tolist()
    [5.0, 22.9]
    """
    kelvin = temperature_c + 273.15
    warmth = kelvin / 293.15
    vapour = humidity_percent * 10 ** (4.6151 - 6.8346 * (273.16 / kelvin) ** 1.261)
    oxygen_hz = 24 + 4.04e4 * vapour * (0.02 + vapour) / (0.391 + vapour)
    nitrogen_hz = (9 + 280 * vapour * math.exp(-4.17 * (warmth ** (-1 / 3) - 1))) / warmth**0.5
    oxygen = 0.01275 * math.exp(-2239.1 / kelvin) / (oxygen_hz + hz**2 / oxygen_hz)
    nitrogen = 0.1068 * math.exp(-3352 / kelvin) / (nitrogen_hz + hz**2 / nitrogen_hz)
    return np.asarray(8.686 * hz**2 * (1.84e-11 * warmth**0.5 + (oxygen + nitrogen) / warmth**2.5))


def travel_times_s(rays: Floats, speed_m_s: float, wind_m_s: Floats) -> Floats:
    """The t for which |ray − wind·t| = c·t: the wavefront is a sphere that drifts with the air."""
    along, slack = rays[..., :2] @ wind_m_s, speed_m_s**2 - wind_m_s @ wind_m_s
    return np.asarray((np.sqrt(along**2 + slack * np.square(rays).sum(axis=-1)) - along) / slack)


def ground_reflection(hz: Floats, ground: Ground, sines: Floats, times_s: Floats) -> Complexes:
    """The spherical wave's reflection coefficient, `(paths, frequencies)`, for delays of e^(−iωt).

    Each path grazes the ground at an angle with this sine, and takes this long. The impedance is
    Delany and Bazley's, and the coefficient that of Weyl and Van der Pol.
    """
    ratio = np.maximum(hz, 1) / FLOW_RESISTIVITY[ground]
    admittance = 1 / (1 + 9.08 * ratio**-0.75 + 11.9j * ratio**-0.73)
    plane = (sines[:, None] - admittance) / (sines[:, None] + admittance)
    distance = np.sqrt(1j * np.pi * hz * times_s[:, None]) * (sines[:, None] + admittance)
    ground_wave = 1 + 1j * math.sqrt(math.pi) * distance * special.wofz(distance)
    return np.asarray(np.conj(plane + (1 - plane) * ground_wave))


class OpenAir:
    """Responses to a scene's microphones, where they stand at `time_s`. No two are the same."""

    def __init__(self, scene: Scene, outdoors: Outdoors, purpose: str, time_s: float = 0.0) -> None:
        self._outdoors, self._speed_m_s = outdoors, scene.speed_of_sound
        self._microphones, self._random = scene.true_microphones(time_s), scene.random(purpose)
        self._hz = fft.rfftfreq(LENGTH, 1 / SAMPLE_RATE)
        self._air_db_m = air_absorption_db_m(
            self._hz, scene.temperature_c, outdoors.humidity_percent
        )
        self._extinction_per_m = outdoors.trees * EXTINCTION_PER_M * np.sqrt(self._hz / 4000)

    def response(self, position: Floats) -> tuple[Integers, Floats]:
        """Each channel's silent samples after the emission, and then `(channels, LENGTH)`."""
        rays = self._microphones - position
        distances_m = np.maximum(np.linalg.norm(rays, axis=1), NEAREST_M)
        arrivals = np.maximum(self._arrivals_s(rays, distances_m), 0) * SAMPLE_RATE
        silent = np.maximum(arrivals.astype(int) - LEAD, 0)
        delays = np.exp(-2j * np.pi * np.outer(arrivals - silent, self._hz / SAMPLE_RATE))
        spread = 10 ** (np.outer(distances_m, self._air_db_m) / -20) / distances_m[:, None]
        coherent = np.exp(-np.outer(distances_m, self._extinction_per_m))
        direct = np.sqrt(coherent) * (1 + self._ground_echo(position, distances_m))
        scattered = np.sqrt(ALBEDO * (1 - coherent)) * self._tree_echoes(distances_m)
        response = fft.irfft(delays * spread * (direct + scattered), LENGTH)
        response[:, -LEAD:] = 0  # what would have come before the emission
        return silent, response.astype(np.float32)

    def _arrivals_s(self, rays: Floats, distances_m: Floats) -> Floats:
        """In a gust that all paths share, and through eddies of their own (Gaussian spectrum)."""
        wind_m_s = np.array(self._outdoors.wind_m_s)
        wind_m_s = wind_m_s + self._random.normal(0, GUST * np.hypot(*wind_m_s), 2)
        path_variance = math.sqrt(math.pi) * self._outdoors.turbulence * EDDY_M * distances_m
        wander_s = self._random.normal(0, np.sqrt(path_variance)) / self._speed_m_s
        return np.asarray(travel_times_s(rays, self._speed_m_s, wind_m_s) + wander_s)

    def _ground_echo(self, position: Floats, distances_m: Floats) -> Complexes:
        """Against the direct sound."""
        rays = self._microphones - position * (1, 1, -1)
        lengths_m = np.maximum(np.linalg.norm(rays, axis=1), NEAREST_M)
        times_s, late_s = lengths_m / self._speed_m_s, (lengths_m - distances_m) / self._speed_m_s
        echo = ground_reflection(self._hz, self._outdoors.ground, rays[:, 2] / lengths_m, times_s)
        echo *= (distances_m / lengths_m * (late_s * SAMPLE_RATE < LENGTH / 2))[:, None]
        return np.asarray(echo * np.exp(-2j * np.pi * np.outer(late_s, self._hz)))

    def _tree_echoes(self, distances_m: Floats) -> Complexes:
        """The spectra of decaying noise of unit energy."""
        decays_s = np.interp(distances_m, (0, FAR_M), ECHO_DECAY_S)
        times_s = np.arange(LENGTH - 2 * LEAD) / SAMPLE_RATE
        envelopes = np.exp(-times_s / (2 * decays_s[:, None]))
        echoes = envelopes * self._random.standard_normal(envelopes.shape)
        return np.asarray(fft.rfft(echoes / np.linalg.norm(echoes, axis=1, keepdims=True), LENGTH))
