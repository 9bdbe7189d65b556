"""When one node's burst reached another node: by the pattern of its onsets, and by its phase."""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft

from fusion_center.events.history import EXPLAINED, RISEN_POWER, Recovered
from protocol.arrays import Complexes, Floats, Integers
from protocol.codec.encoding import SAMPLE_RATE, Encoding

CONTEXT_S = 1.5  # about a burst, in which the rhythm tells one round or syllable from the next
CONTEXT_WEIGHT = 0.5  # of its onsets against the burst's own: they may be another source's
POOLED_BANDS = 2  # whose envelopes are added: one alone is mostly speckle
PAST_STEPS = 10  # of an envelope, 40 ms, over which it must rise
PAST_FACTOR = 1.0
PATTERN_POWER = 6.0  # a match with 0.9 of the best one's score is half as likely
PHASE_POWER = 4.0
CHANCE_Z2 = 10.0  # the squared z-score that a GCC's highest peak has by chance
PROVEN_Z2 = 25.0  # and one at which the phase is as likely coherent as not
LEAST_VARIANCE = 0.05  # of the greatest: where few tiles overlap, a z-score has long tails
HALF_MATCH = 30.0  # the power of matching tiles that is as likely chance as not: two clear ones
MOST_PATTERN = 0.9  # the probability that a pattern alone can give: other sounds have it too
MOST_CANDIDATES = 5
LEAST_SHARE = 0.01
PATTERN_ERROR_S = 0.003
PHASE_ERROR_S = 1e-4


class Candidate(NamedTuple):
    """A time by which the sound may have come later to this node than to the template's."""

    lag_s: float
    deviation_s: float
    probability: float  # that it is this one; what a node's candidates leave of 1 is for none
    coherent: float  # the part of that which the phase proves


class Template:
    """A burst at one node, with what that node sent about it, ready to be sought at others.

    The lags sought are at most `reach_s` either way.
    """

    def __init__(self, burst: Recovered, sent: Recovered, encoding: Encoding, reach_s: float):
        self.burst, self._bins = burst, encoding.tile_bins
        self._hop_s = encoding.hop_samples / SAMPLE_RATE
        self._step_s = self._hop_s / self._bins
        first, last, self._lowest, self._highest = burst.box
        self._turns = encoding.bins.start + self._lowest * self._bins
        context = round(CONTEXT_S / self._hop_s)
        self._reach = math.ceil(reach_s / self._hop_s) + 1
        self._first = first - context - self._reach
        self._frames = fft.next_fast_len(last + 3 + context + self._reach - self._first, real=True)
        about = sent.between(first - context, last + context).in_bands(self._lowest, self._highest)
        own = self._envelopes(burst)
        onsets, others = _onsets(own), _onsets(self._envelopes(about))
        others[:, onsets.any(axis=0)] = 0
        others *= CONTEXT_WEIGHT * min(1, math.sqrt(np.sum(onsets**2) / (np.sum(others**2) + 1)))
        self._onsets = fft.rfft(onsets + others).conj()
        self._envelope = fft.rfft(own).conj()
        self._samples = fft.next_fast_len(self._bins * (self._highest + 1 - self._lowest))  # a hop
        self._short = fft.next_fast_len(last + 3 - first + 2 * self._reach)
        self._spectrum = self._transform(burst).conj()

    def candidates(self, sent: Recovered, reach_s: float) -> list[Candidate]:
        """The likeliest lags of the burst among another node's tiles, up to `reach_s`."""
        first, last, lowest, highest = self.burst.box
        about = sent.between(self._first, self._first + self._frames - 2).in_bands(lowest, highest)
        near = about.between(first - self._reach, last + self._reach)
        if not (near.states != EXPLAINED).any():
            return []
        envelopes = self._envelopes(about)
        pattern = _correlation(self._onsets, _onsets(envelopes))
        if not pattern.max() > 0:
            return []
        pattern = (np.maximum(pattern, 0) / pattern.max()).astype(float) ** PATTERN_POWER
        steps = math.ceil(reach_s / self._step_s)
        inside = np.arange(-steps, steps + 1)
        # A match that no position could give shows how often the pattern recurs by chance.
        total = pattern.sum() - pattern[inside].sum()

        per_step = self._samples / self._bins
        fine = np.arange(-int(steps * per_step), int(steps * per_step) + 1)
        variance = _correlation(self._envelope, envelopes)[inside]
        variance = np.maximum(variance, LEAST_VARIANCE * variance.max() + 1e-3)
        variance *= 2 * per_step**2 * self._bins / 2
        gcc = fft.ifft(self._spectrum * self._transform(near))[fine]
        z2 = np.abs(gcc) ** 2 / np.interp(fine / per_step, inside, variance)
        coarse = np.interp(fine / per_step, inside, pattern[inside])
        weights = (coarse + 1e-4) * (1 + (z2 / CHANCE_Z2) ** PHASE_POWER) / per_step
        total += weights.sum()

        found = []
        by_step = np.convolve(
            np.bincount((fine / per_step + steps + 0.5).astype(int), weights), [1, 1, 1], "same"
        )
        for _ in range(MOST_CANDIDATES):
            peak = int(by_step.argmax())
            low, high = _lobe(by_step, peak)
            part = slice(max(round((low - 0.5) * per_step), 0), round((high + 0.5) * per_step))
            own, lags_s = weights[part], fine[part] * (self._step_s / per_step)
            if (share := own.sum() / total) < LEAST_SHARE:
                break
            lag_s = float(own @ lags_s / own.sum())
            proof = 1 - 1 / (1 + (z2[part].max() / PROVEN_Z2) ** 4)
            least_s = proof * PHASE_ERROR_S + (1 - proof) * PATTERN_ERROR_S
            deviation_s = math.sqrt(own @ (lags_s - lag_s) ** 2 / own.sum() + least_s**2)
            matching = near[self.burst.covers(near, self.frames_of(lag_s))]
            risen = matching.powers * (matching.powers > RISEN_POWER)
            unexplained = matching.states != EXPLAINED
            fresh = (matching.powers @ unexplained / (matching.powers.sum() + 1e-9)) ** 2
            alike = MOST_PATTERN * (1 - 1 / (1 + (risen @ unexplained / HALF_MATCH) ** 2))
            probability = (
                share * max(fresh, proof) * (proof + (1 - proof) * alike) * (unexplained.any())
            )
            if probability > LEAST_SHARE:
                found.append(Candidate(lag_s, deviation_s, probability, probability * proof))
            weights[part], by_step[low : high + 1] = 0, 0
        return found

    def onset_of(self, tiles: Recovered) -> float:
        """When these tiles of the burst first rise, in seconds."""
        rise = _first_rise(_onsets(self._envelopes(tiles)))
        return (self._first - 1) * self._hop_s + self._step_s * rise

    def frames_of(self, lag_s: float) -> tuple[int, int]:
        """The whole numbers of frames on either side of a lag."""
        frames = math.floor(lag_s / self._hop_s)
        return frames, frames + 1

    def _envelopes(self, tiles: Recovered) -> Floats:
        """The power `(pooled bands, steps)` over the template's frames, by overlap-add."""
        bins, rows = self._bins, (self._highest - self._lowest) // POOLED_BANDS + 1
        power = np.abs(fft.ifft(tiles.values, 2 * bins, norm="forward") * _window(2 * bins)) ** 2
        row = (tiles.bands - self._lowest) // POOLED_BANDS
        at = (row * self._frames + tiles.frames - self._first)[:, None] * bins + np.arange(2 * bins)
        sums = np.bincount(at.ravel(), power.ravel(), rows * self._frames * bins)
        return sums.astype(np.float32).reshape(rows, -1)

    def _transform(self, tiles: Recovered) -> Complexes:
        """The spectrum of the tiles' complex waveform, shifted down to the lowest band."""
        bins, hop = self._bins, self._samples
        frames, rows = np.unique(tiles.frames, return_inverse=True)
        spectra = np.zeros((len(frames), 2 * hop), np.complex64)
        spectra[rows[:, None], (tiles.bands - self._lowest)[:, None] * bins + np.arange(bins)] = (
            tiles.values
        )
        # The shift turns each frame by half a cycle for each bin that lies below the lowest.
        spectra[frames * self._turns % 2 == 1] *= -1
        halves = (fft.ifft(spectra, norm="forward") * _window(2 * hop)).reshape(-1, 2, hop)
        waveform = np.zeros((self._short, hop), np.complex64)
        at = frames - (self.burst.box[0] - self._reach)
        waveform[at] = halves[:, 0]
        waveform[at + 1] += halves[:, 1]
        return np.asarray(fft.fft(waveform.ravel()))


def _window(size: int) -> Floats:
    return np.sin(np.arange(size, dtype=np.float32) * (np.pi / size))


def _onsets(envelopes: Floats) -> Floats:
    """How far each band's amplitude stands above its recent past. Echoes mostly stay below it."""
    amplitudes = np.sqrt(envelopes)
    sums = np.cumsum(amplitudes, axis=1)
    past = sums[:, PAST_STEPS:-1] - sums[:, : -PAST_STEPS - 1]
    amplitudes[:, PAST_STEPS + 1 :] -= past * np.float32(PAST_FACTOR / PAST_STEPS)
    return np.asarray(np.maximum(amplitudes, 0))


def _first_rise(onsets: Floats) -> int:
    rises = onsets.sum(axis=0)
    return int(np.argmax(rises > rises.max() / 2))


def _correlation(conjugate: Complexes, rows: Floats) -> Floats:
    """Circular, and summed over the rows."""
    return np.asarray(fft.irfft(np.einsum("ij,ij->j", conjugate, fft.rfft(rows)), rows.shape[1]))


def _lobe(values: Floats | Integers, peak: int) -> tuple[int, int]:
    """The ends of the slopes that fall away from a peak."""
    low = high = peak
    while low > 0 and 0 < values[low - 1] <= values[low]:
        low -= 1
    while high < len(values) - 1 and 0 < values[high + 1] <= values[high]:
        high += 1
    return low, high
