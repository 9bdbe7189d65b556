"""Azimuth estimation: the interaural cues of onsets, matched against the head's HRIRs."""

from functools import lru_cache

import numpy as np
from scipy import fft

from binaural_robot.geometry import STEP_S
from binaural_robot.onsets import BINS, FRAME, WINDOW, is_steady, onsets, spectra_of, stokes
from protocol.arrays import Complexes, Floats
from protocol.head import EAR_RATE, FFT_SIZE, Head

SIZES = np.linspace(0.9, 1.1, 7)  # of the true head, over the assumed one
MATCHED_DEG = 2  # between the directions tried; the match is smooth enough to interpolate
DIRECTIONS = 720
OWN_NOISE = 0.02  # of a diffuse field's power, taken to differ between the ears
LEAST_MISMATCH = 0.015  # the mismatch, from 0 to 1, that even direct sound has
CHANCE_LEVEL = 0.11  # the mean probability that echoes or vibrato reach with no onset at all


def match(audio: Floats, head: Head) -> Floats | None:
    """How well each of `SIZES` and `DIRECTIONS` fits a step, or None if it has no onsets."""
    spectra = spectra_of(audio)
    if is_steady(spectra):
        return None
    whitener, templates = _templates(head)
    vectors, weights = onsets(whitener @ spectra)
    if weights.mean() < CHANCE_LEVEL:
        return None
    # The logarithm is a robust loss: an echo may be far off at little cost.
    losses = vectors @ templates
    np.log(np.subtract(1 + 2 * LEAST_MISMATCH, losses, out=losses), out=losses)
    scores = -(weights.ravel() @ losses.reshape(weights.size, -1)).reshape(len(SIZES), -1)
    return np.asarray(fft.irfft(fft.rfft(scores, norm="forward"), DIRECTIONS, norm="forward"))


def bearing(audio: Floats, head: Head) -> float | None:
    """Radians to the left of the nose, of a still source in `(2, samples)` at 16 kHz.

    None if the sound has no onsets, or is shorter than a step.
    """
    step = round(STEP_S * EAR_RATE)
    matches = [
        match(audio[:, end - step : end], head) for end in range(step, audio.shape[1] + 1, step)
    ]
    if not (heard := [each for each in matches if each is not None]):
        return None
    turns = np.sum(heard, axis=0).max(axis=0).argmax() / DIRECTIONS
    return float(2 * np.pi * (turns - round(turns)))


@lru_cache(maxsize=8)
def _templates(head: Head) -> tuple[Complexes, Floats]:
    """The whitener of a diffuse field, and each direction's unit Stokes vector after it."""
    diffuse = _covariances(head).mean(axis=1)
    diffuse += OWN_NOISE * np.trace(diffuse, axis1=1, axis2=2)[:, None, None] * np.eye(2)
    whitener = np.linalg.inv(np.linalg.cholesky(diffuse))
    each = np.concatenate([_covariances(head.scaled(size)) for size in SIZES], axis=1)
    each = whitener[:, None] @ each @ whitener.conj().mT[:, None]
    cross = np.asarray(each[..., 0, 1], complex)
    vectors = stokes(each[..., 0, 0].real, each[..., 1, 1].real, cross)[1:]
    vectors /= np.linalg.norm(vectors, axis=0)
    return whitener.astype(np.complex64), np.ascontiguousarray(vectors.swapaxes(0, 1), np.float32)


def _covariances(head: Head) -> Complexes:
    """`(bins, directions, 2, 2)` between the ears, for white sound seen through the window."""
    spectra = fft.rfft(head.responses[::MATCHED_DEG], FFT_SIZE)
    correlations = fft.irfft(spectra[:, :, None] * spectra[:, None].conj())
    correlations *= fft.irfft(np.abs(fft.rfft(WINDOW, FFT_SIZE)) ** 2)
    turns = np.outer(fft.fftfreq(FFT_SIZE, 1 / FFT_SIZE), BINS / FRAME)
    return np.asarray(
        np.moveaxis(np.tensordot(correlations, np.exp(-2j * np.pi * turns), 1), -1, 0)
    )
