"""The interaural time difference (ITD) of a step's onsets, and the azimuth that it stands for.

Heads differ much in level differences, and so in what tells front from back. Their ITDs differ by
a smooth curve over azimuth, which a filter can learn. So the ITD is what a step measures.
"""

from functools import lru_cache

import numpy as np
from scipy import fft, interpolate

from binaural_robot.geometry import STEP_S
from binaural_robot.onsets import BINS_HZ, WINDOW, cues, is_steady, onsets, spectra_of, stokes
from protocol.arrays import Complexes, Floats
from protocol.head import EAR_RATE, FFT_SIZE, Head

ITD_STEP_US = 4.0
ITDS_US = ITD_STEP_US * np.arange(-250, 251)  # positive where the left ear leads
MATCHED_US = ITDS_US[::5]  # the match is smooth enough to interpolate
AZIMUTHS = np.radians(np.arange(0, 360, 2))
SINES = 6  # in the curve of ITD over azimuth
OWN_NOISE = 0.4  # of a diffuse field's power, taken to differ between the ears
LEAST_MISMATCH = 0.025  # the mismatch, from 0 to 1, that even direct sound has
CHANCE_LEVEL = 0.04  # the mean probability that echoes or vibrato reach with no onset at all


def match(audio: Floats, head: Head) -> Floats | None:
    """How well each of `ITDS_US` fits a step, from the front and from behind: `(2, ITDs)`.

    None if the step has no onsets.
    """
    spectra = spectra_of(audio)
    if is_steady(spectra):
        return None
    whitener, templates = _templates(head)
    vectors, weights = onsets(whitener @ spectra)
    if weights.mean() < CHANCE_LEVEL:
        return None
    # The logarithm is a robust loss: an echo may be far off at little cost.
    losses = np.log(1 + 2 * LEAST_MISMATCH - vectors @ templates)
    scores = -(weights.ravel() @ losses.reshape(weights.size, -1)).reshape(2, -1)
    return np.asarray(interpolate.CubicSpline(MATCHED_US, scores, axis=1)(ITDS_US))


def bearing(audio: Floats, head: Head) -> float | None:
    """Radians to the left of the nose, of a still source in `(2, samples)` at 16 kHz.

    None if the sound has no onsets, or is shorter than a step. Front and back are told apart only
    if `head` is the one that heard.
    """
    step = round(STEP_S * EAR_RATE)
    matches = [
        match(audio[:, end - step : end], head) for end in range(step, audio.shape[1] + 1, step)
    ]
    if not (heard := [each for each in matches if each is not None]):
        return None
    azimuths = np.radians(np.arange(-180, 180, 0.5))
    itds_us = itd_curve(head) @ harmonics(azimuths)[0]
    front, back = (np.interp(itds_us, ITDS_US, half) for half in np.sum(heard, axis=0))
    return float(azimuths[np.where(np.cos(azimuths) > 0, front, back).argmax()])


def harmonics(azimuths: Floats) -> tuple[Floats, Floats]:
    """1, cos θ, sin θ, sin 2θ … as `(2 + SINES, ...)`, and their derivatives by θ.

    A head that is the same on both sides needs only the sines.
    """
    orders = np.arange(1, SINES + 1).reshape(-1, *[1] * azimuths.ndim)
    angles = (orders * azimuths).astype(np.float32)
    sines, cosines = np.sin(angles), np.cos(angles)
    ones = np.ones_like(sines[:1])
    values = np.concatenate([ones, cosines[:1], sines])
    return values, np.concatenate([0 * ones, -sines[:1], orders * cosines])


@lru_cache(maxsize=8)
def itd_curve(head: Head) -> Floats:
    """The weights of `harmonics`, in µs, that give this head's ITD at each azimuth."""
    cross = _covariances(head)[..., 0, 1]
    phases = np.exp(1j * np.angle(cross.T)) / np.sqrt(BINS_HZ)
    itds_us = ITDS_US[(phases @ _advances(-ITDS_US)).real.argmax(axis=1)]
    return np.asarray(np.linalg.lstsq(harmonics(AZIMUTHS)[0].T, itds_us)[0])


@lru_cache(maxsize=8)
def _templates(head: Head) -> tuple[Complexes, Floats]:
    """The whitener of a diffuse field, and after it each ITD's `cues`.

    They are those of the direction with the nearest ITD in each half, delayed by the rest.
    """
    covariances = _covariances(head)
    diffuse = covariances.mean(axis=1)
    diffuse += OWN_NOISE * np.trace(diffuse, axis1=1, axis2=2)[:, None, None] * np.eye(2)
    whitener = np.linalg.inv(np.linalg.cholesky(diffuse))
    rests_us = MATCHED_US[:, None] - itd_curve(head) @ harmonics(AZIMUTHS)[0]
    in_front = np.cos(AZIMUTHS) > 0
    misfits_us = np.vstack([np.where(h, np.abs(rests_us), np.inf) for h in (in_front, ~in_front)])
    nearest = misfits_us.argmin(axis=1)
    advances = _advances(np.tile(rests_us, (2, 1))[np.arange(len(nearest)), nearest])
    each = covariances[:, nearest]
    each[..., 0, 1] *= advances
    each[..., 1, 0] *= advances.conj()
    each = whitener[:, None] @ each @ whitener.conj().mT[:, None]
    cross = np.asarray(each[..., 0, 1], complex)
    vectors = cues(stokes(each[..., 0, 0].real, each[..., 1, 1].real, cross))
    return whitener.astype(np.complex64), np.ascontiguousarray(vectors.mT, np.float32)


def _covariances(head: Head) -> Complexes:
    """`(bins, AZIMUTHS, 2, 2)` between the ears, for white sound seen through the window."""
    spectra = fft.rfft(head.responses[np.rint(np.degrees(AZIMUTHS)).astype(int)], FFT_SIZE)
    correlations = fft.irfft(spectra[:, :, None] * spectra[:, None].conj())
    correlations *= fft.irfft(np.abs(fft.rfft(WINDOW, FFT_SIZE)) ** 2)
    lags_us = fft.fftfreq(FFT_SIZE, 1 / FFT_SIZE) * 1e6 / EAR_RATE
    return np.asarray(np.tensordot(_advances(-lags_us), correlations, (1, 3)))


def _advances(times_us: Floats) -> Complexes:
    """`(bins, times)`: the spectra of a sound that comes so much sooner."""
    return np.asarray(np.exp(2j * np.pi * np.outer(BINS_HZ, times_us * 1e-6)))
