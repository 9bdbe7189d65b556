"""When a beep began. A tone's own few bins fit many delays, but its first edge fits one."""

from typing import NamedTuple

import numpy as np

from node.selection.edges import MS, PAST_MS
from node.selection.stft import hann
from protocol.arrays import Complexes, Floats
from protocol.codec.encoding import SAMPLE_RATE
from protocol.codec.tiling import HIGHEST_HZ

TONE_MS = 10  # after the edge, in which its frequency is measured
TONE_STEP_HZ = 25
TONE_WIDTH_HZ = 300
SWEPT_HZ = 150  # a tone that has moved further in that time is a chirp, whose own bins time it
TONE_SHARE = 0.7  # of the power after an edge lies so near to one frequency, if it is a tone's
LOWEST_TONE_HZ = 1000  # lower, a vowel may pass for a tone, and one cycle outlasts the edge

STEPS_PER_MS = 8  # of the tone's envelope
NOISE_STEPS = 4  # summed to measure the noise: few, so that the past holds many such sums
LEVEL_STEPS = 12  # summed to find the tone
LEAVES_NOISE = 16.0  # the power of that sum over the noise's, which chance never gives
LEAST_NOISE = 1e-5  # of the tone's power: less is the ringing of a converter's filter
EARLIER_MS = 12  # that a weak direct sound may come before the echo that made the edge
FIT_MS = (-6, 0.5)  # about where the tone leaves the noise; any later, and echoes bend the fit
ATTACKS_MS = np.array([1, 2, 4])  # the lengths of ramp that are tried
LEAST_DEVIATION_S = 1.5e-4  # a real attack is no straight ramp


class Arrival(NamedTuple):
    """A tone's start in samples, its standard deviation, and the frequency and phase there."""

    sample: float
    deviation_s: float
    hz: float
    phase: float

    def pulse(self, frequencies_hz: Floats, origin: int) -> Complexes:
        """The spectrum of the tone under the posterior of its start, a Gaussian, peaking at 1.

        Two such pulses correlate as the posterior of their time difference.
        """
        spread = 2 * np.pi * (frequencies_hz - self.hz) * self.deviation_s
        delay = 2 * np.pi * frequencies_hz * (self.sample - origin) / SAMPLE_RATE
        return np.asarray(np.exp(-(spread**2) / 2 + 1j * (self.phase - delay)), np.complex64)


def tone_arrival(samples: Floats, edge: int) -> Arrival | None:
    """The start of the tone that makes the edge at this sample, if a tone does."""
    first = max(edge - PAST_MS * MS, 0)
    slopes = np.diff(samples[first : edge + TONE_MS * MS])  # takes out hum and rumble
    hz = _tone_hz(slopes[edge - first :])
    later = np.diff(samples[edge + TONE_MS * MS :][: TONE_MS * MS])
    if hz is None or (
        len(later) == TONE_MS * MS - 1 and abs((_tone_hz(later) or 0) - hz) > SWEPT_HZ
    ):
        return None
    step, turn = MS // STEPS_PER_MS, 2 * np.pi * hz / SAMPLE_RATE
    steps = slopes[: len(slopes) // step * step].reshape(-1, step)
    envelope = steps @ np.exp(-1j * turn * np.arange(step))
    envelope *= np.exp(-1j * turn * step * np.arange(len(steps)))
    fit = _fit_ramp(envelope, (edge - first) // step)
    if fit is None:
        return None
    start, deviation, phase = fit
    deviation_s = float(np.hypot(deviation * step / SAMPLE_RATE, LEAST_DEVIATION_S))
    phase += turn * (start * step - 0.5) - np.pi / 2  # a slope leads by that much
    return Arrival(first + start * step, deviation_s, hz, phase)


def _tone_hz(samples: Floats) -> float | None:
    if len(samples) < TONE_MS * MS // 2:
        return None
    spectrum = np.fft.rfft(samples * hann(len(samples)), SAMPLE_RATE // TONE_STEP_HZ, norm="ortho")
    power = np.abs(spectrum[: int(HIGHEST_HZ) // TONE_STEP_HZ]) ** 2
    peak, reach = int(power.argmax()), TONE_WIDTH_HZ // TONE_STEP_HZ
    alone = power[max(peak - reach, 0) : peak + reach].sum() > TONE_SHARE * power.sum()
    return peak * TONE_STEP_HZ if alone and peak * TONE_STEP_HZ >= LOWEST_TONE_HZ else None


def _fit_ramp(envelope: Complexes, edge: int) -> tuple[float, float, float] | None:
    """Where a ramp leaves white noise: the posterior mean and deviation in steps; its phase."""
    level = _summed_power(envelope, LEVEL_STEPS)
    quiet = np.sort(_summed_power(envelope[: max(edge - STEPS_PER_MS, 1)], NOISE_STEPS))
    noise = max(quiet[len(quiet) // 2] / np.log(2), LEAST_NOISE * level.max())
    earliest = max(edge - EARLIER_MS * STEPS_PER_MS, 0)
    [above] = np.nonzero(level[earliest:] > LEAVES_NOISE * noise)
    if not len(above):
        return None
    left = earliest + int(above[0])
    first, stop = (max(left + round(ms * STEPS_PER_MS), 0) for ms in FIT_MS)
    seen, starts = envelope[first:stop], np.arange(0, left - first + 0.5, 0.5)
    since = np.maximum(np.arange(len(seen)) + 0.5 - starts[:, None], 0)
    ramps = np.minimum(since, STEPS_PER_MS * ATTACKS_MS[:, None, None])
    matched = ramps @ seen.real + 1j * (ramps @ seen.imag)
    log_likelihood = np.abs(matched) ** 2 / np.vecdot(ramps, ramps) / noise
    posterior = np.exp(log_likelihood - log_likelihood.max()).sum(axis=0)
    posterior /= posterior.sum()
    mean = posterior @ starts
    phase = np.angle(matched.flat[log_likelihood.argmax()])
    return first + mean, np.sqrt(posterior @ (starts - mean) ** 2), phase


def _summed_power(envelope: Complexes, steps: int) -> Floats:
    """Of the sum of so many steps up to each. White noise keeps its power."""
    return np.asarray(np.abs(np.convolve(envelope, np.ones(steps))[: len(envelope)]) ** 2 / steps)
