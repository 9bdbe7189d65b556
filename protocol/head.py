"""Head-related impulse responses (HRIRs), which the robot assumes and the simulator renders."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
import soxr

from protocol.arrays import Complexes, Floats, Integers
from protocol.errors import InputError
from protocol.sofa import read_sofa

EAR_RATE = 16_000
SPEED_OF_SOUND = 343.0
TAPS = 64
LEAD_TAPS = 10  # before the first ear is reached, for the ringing of a band-limited onset
FFT_SIZE = 256
RADIUS_M = 0.0875  # of an average adult's head
EAR_AZIMUTH = np.radians(100)  # ears sit a little behind its middle
PINNA_DB = 5.0  # that the outer ear takes from sound behind it
PINNA_HZ = 3500.0  # from about here up
WIDEST_GAP_DEG = 30.0  # between two measured directions
LEVEL_DEG = 10.0  # the furthest from horizontal that the nearest ring may be
ONSET_SHARE = 0.05  # of the peak's energy
FADE_TAPS = 8  # at the end, as a cut would ring
SERIES_ORDERS = 30  # twice the sphere's circumference in wavelengths at 8 kHz, and some more
FARTHEST_SHARE = 0.95  # of the largest distance in a file: the source should be far
PAD_S = 0.002  # before a measured response, for the resampler's ringing
LAG_STEPS = 8  # in a sample, of the delay between two measured directions


@dataclass(frozen=True, eq=False)
class Head:
    """`responses[a]` is `(2, TAPS)`, left ear first, for a far source a degrees to the left."""

    responses: Floats

    @classmethod
    def of(cls, spectra: Complexes) -> Self:
        """From `(360, 2, FFT_SIZE // 2 + 1)`: cut to `TAPS`, with a mean gain of 1 in front."""
        responses = np.fft.irfft(spectra, FFT_SIZE)
        energy = np.sum(responses**2, axis=(0, 1))
        loudest = int(energy.argmax())
        energy = np.roll(energy, TAPS - loudest)
        onset = loudest - TAPS + int(np.argmax(energy > ONSET_SHARE * energy.max()))
        responses = responses.take(np.arange(TAPS) + onset - LEAD_TAPS, axis=2, mode="wrap")
        responses[..., -FADE_TAPS:] *= np.hanning(2 * FADE_TAPS + 1)[FADE_TAPS:-1]
        gain = np.sqrt(np.sum(responses[0] ** 2) / 2)
        return cls((responses / gain).astype(np.float32))

    def scaled(self, factor: float) -> Self:
        """The same shape, so many times as large."""
        phases = np.outer(np.arange(TAPS), np.fft.rfftfreq(FFT_SIZE) * factor)
        return self.of(self.responses @ (np.exp(-2j * np.pi * phases) * (phases[1] <= 0.5)))


@cache
def load_head(path: Path | None = None) -> Head:
    """The horizontal HRIRs of a SOFA file, or with none those of a sphere with simple pinnae.

    The file needs a horizontal ring measured every 30° or less, or `InputError` is raised. The
    responses are resampled to 16 kHz and interpolated to each degree, counted to the left.

    >>> load_head().responses.shape  # (azimuth in degrees, left and right ear, taps)
    (360, 2, 64)
    """
    return sphere() if path is None else _measured(path)


def sphere(
    radius_m: float = RADIUS_M,
    ear_azimuths: tuple[float, float] = (EAR_AZIMUTH, -EAR_AZIMUTH),
    pinna_db: float = PINNA_DB,
) -> Head:
    """Rayleigh's series for a plane wave on a rigid sphere, with ears at these radians."""
    from scipy import special

    hz = np.maximum(np.fft.rfftfreq(FFT_SIZE, 1 / EAR_RATE), 1.0)
    size = 2 * np.pi * hz * radius_m / SPEED_OF_SOUND
    orders = np.arange(SERIES_ORDERS)[:, None]
    bessel = special.spherical_jn(orders, size, derivative=True)
    neumann = special.spherical_yn(orders, size, derivative=True)
    slopes = bessel - 1j * neumann
    terms = 1j ** (orders - 1) * (2 * orders + 1) / (slopes * size**2)
    azimuths = np.radians(np.arange(360))[:, None]
    cosines = np.cos(azimuths - ear_azimuths)
    spectra = special.eval_legendre(orders.T[None], cosines[..., None]) @ terms
    behind = (1 - np.cos(azimuths - np.radians([45, -45]))) / 2
    shadow_db = pinna_db * behind[..., None] * hz**4 / (hz**4 + PINNA_HZ**4)
    roll_off = np.cos(np.pi / 2 * (hz / hz[-1]) ** 16)  # to nothing at half the rate
    return Head.of(spectra * 10 ** (-shadow_db / 20) * roll_off)


def _measured(path: Path) -> Head:
    positions, responses, delays, rate = read_sofa(path)
    ring, azimuths = _horizontal_ring(positions, path)
    columns = responses[ring].reshape(2 * len(ring), -1).T
    columns = np.ascontiguousarray(np.pad(columns, ((round(PAD_S * rate), 0), (0, 0))))
    resampled = soxr.resample(columns, rate, EAR_RATE).T
    loudest = int(np.sum(resampled**2, axis=0).argmax())
    kept = resampled[:, max(loudest - TAPS, 0) :]
    spectra = np.fft.rfft(kept, FFT_SIZE).reshape(len(ring), 2, -1)
    delays = delays[ring, :, None] * EAR_RATE / rate
    delayed = spectra * np.exp(-2j * np.pi * delays * np.fft.rfftfreq(FFT_SIZE))
    return Head.of(_interpolated(delayed, azimuths))


def _horizontal_ring(positions: Floats, path: Path) -> tuple[Integers, Floats]:
    """The rows of least elevation and greatest distance, and their azimuths."""
    elevations = np.abs(np.round(positions[:, 1]))
    ring = np.flatnonzero(elevations == elevations.min())
    ring = ring[positions[ring, 2] >= FARTHEST_SHARE * positions[ring, 2].max()]
    azimuths, first = np.unique(np.round(positions[ring, 0], 1) % 360, return_index=True)
    ring = ring[first]
    gaps = np.diff([*azimuths, azimuths[0] + 360])
    if elevations.min() > LEVEL_DEG or gaps.max() > WIDEST_GAP_DEG:
        raise InputError(
            f"{path} lacks a horizontal ring: give one measured every {WIDEST_GAP_DEG:g}° or less."
        )
    return ring, azimuths


def _interpolated(spectra: Complexes, azimuths: Floats) -> Complexes:
    """To each degree, in magnitude and phase: a mix of two delays would comb-filter."""
    degrees = np.arange(360)
    before = np.searchsorted(azimuths, degrees, side="right") - 1
    after = (before + 1) % len(azimuths)
    share = ((degrees - azimuths[before]) % 360) / ((azimuths[after] - azimuths[before]) % 360)
    share, first, second = share[:, None, None], spectra[before], spectra[after]
    magnitudes = (1 - share) * np.abs(first) + share * np.abs(second)
    cross = second * first.conj()
    lags = np.argmax(np.fft.irfft(cross, LAG_STEPS * FFT_SIZE), axis=2)[..., None] / LAG_STEPS
    lags = (lags + FFT_SIZE / 2) % FFT_SIZE - FFT_SIZE / 2
    ramp = -2 * np.pi * lags * np.fft.rfftfreq(FFT_SIZE)
    phases = ramp + np.angle(cross * np.exp(-1j * ramp))  # unwrapped about the delay's own ramp
    return np.asarray(magnitudes * np.exp(1j * (np.angle(first) + share * phases)))
