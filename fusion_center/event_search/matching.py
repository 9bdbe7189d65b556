"""When one node's burst reached another node: by the pattern of its onsets, and by its phase."""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from fusion_center.event_search.history import EXPLAINED, RISEN_POWER, Recovered
from protocol.arrays import Complexes, Floats
from protocol.codec.encoding import SAMPLE_RATE, Encoding

CONTEXT_S = 1.5  # about a burst, in which the rhythm tells one round or syllable from the next
CONTEXT_WEIGHT = 0.5  # of its onsets against the burst's own: they may be another source's
POOLED_BANDS = 2  # whose envelopes are added: one alone is mostly speckle
PAST_STEPS = 10  # of an envelope, 40 ms: what does not rise above these is mostly reverberation
PAST_SHARE = 0.8  # of their mean is taken off, so that a slow swell still counts
PATTERN_POWER = 6.0  # a match with 0.9 of the best one's score is half as likely
LEAST_PATTERN = 0.01  # where the onsets do not match, as of a steady sound, the phase still may
PHASE_POWER = 6.0  # steep, as a likelihood ratio is, but no one peak outweighs all others
EVEN_Z2 = 3.5  # the GCC's squared z-score at which it weighs as much as the pattern
PROVEN_Z2 = 14.0  # and at which it is as likely coherent as not: chance peaks at 5 to 8
LEAST_VARIANCE = 0.05  # of the greatest: where few tiles overlap, a z-score has long tails
HALF_MATCH = 30.0  # the power of matching tiles that is as likely chance as not: two clear ones
MOST_PATTERN = 0.9  # the probability that a pattern alone can give: other sounds have it too
ECHO_S = (0.02, 0.45)  # that an echo comes after its sound; a second round comes later
HEAD_STEPS = 8  # of a burst's start, 32 ms, which hold none of its own echoes
FIRST_FACTOR = 1.5  # by which a direct sound stands above all that came just before it
HALF_FIRST = 0.2  # of its strongest echo: a fainter one is more likely chance
ECHO_ODDS = 5.0  # that a clear match before the best one is the direct sound
MOST_PEAKS = 5  # of either kind, and the least probability of one that is kept:
LEAST_SHARE = 0.01
PATTERN_ERROR_S = 0.003  # a tile's 125 Hz give an envelope no sharper
PHASE_ERROR_S = 1e-4  # the ground's echo shifts a GCC's peak by about this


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
        self._lowest_bin = encoding.bins.start + self._lowest * self._bins
        context = round(CONTEXT_S / self._hop_s)
        self._reach = math.ceil(reach_s / self._hop_s) + 1
        self._first = first - context - self._reach
        self._frames = 2 * fft.next_fast_len(
            (last + context + self._reach - self._first) // 2 + 2, real=True
        )
        about = sent.between(first - context, last + context).in_bands(self._lowest, self._highest)
        own = self._envelopes(burst)
        onsets, others = _onsets(own), _onsets(self._envelopes(about))
        others[:, onsets.any(axis=0)] = 0
        others *= CONTEXT_WEIGHT * min(1, math.sqrt(np.sum(onsets**2) / (np.sum(others**2) + 1)))
        head = onsets * (np.arange(onsets.shape[1]) < _first_rise(onsets) + HEAD_STEPS)
        self._onsets = fft.rfft([onsets + others, head]).conj()
        self._envelope = fft.rfft(own).conj()
        # The waveform's samples in a hop: twice what its band needs, so that peaks are smooth.
        self._samples = fft.next_fast_len(self._bins * (self._highest + 1 - self._lowest))
        self._short = fft.next_fast_len(last + 3 - first + 2 * self._reach)
        self._spectrum = self._transform(burst).conj()

    def candidates(self, sent: Recovered, reach_s: float) -> list[Candidate]:
        """The likeliest lags of the burst among another node's tiles, up to `reach_s`."""
        first, last, lowest, highest = self.burst.box
        about = sent.between(self._first, self._first + self._frames - 2).in_bands(lowest, highest)
        near = about.between(first - self._reach, last + self._reach)
        if not (near.states != EXPLAINED).any():
            return []
        envelopes, steps = self._envelopes(about), math.ceil(reach_s / self._step_s)
        pattern, inside = self._pattern(envelopes), np.arange(-steps, steps + 1)
        per_step = self._samples / self._bins
        fine = np.arange(-int(steps * per_step), int(steps * per_step) + 1)
        at = fine / per_step

        variance = _correlation(self._envelope, fft.rfft(envelopes))[inside]
        variance = np.maximum(variance, LEAST_VARIANCE * variance.max() + 1e-3)
        variance *= 2 * per_step**2  # a step's samples, times those in which a band decorrelates
        gcc = fft.ifft(self._spectrum * self._transform(near))[fine]
        z2 = np.abs(gcc) ** 2 / np.interp(at, inside, variance)
        phase = np.interp(at, inside, pattern[inside]) + LEAST_PATTERN
        phase *= (z2 / EVEN_Z2) ** PHASE_POWER / per_step
        # Matches that no position could give count too: they show how often chance gives one.
        total = pattern.sum() + phase.sum()

        found = []
        for weights, lags_s, least_s in (
            (pattern[inside], inside * self._step_s, PATTERN_ERROR_S),
            (phase, at * self._step_s, PHASE_ERROR_S),
        ):
            for peak in _peaks(weights, LEAST_SHARE * total):
                own = weights[peak] / weights[peak].sum()
                lag_s = float(own @ lags_s[peak])
                deviation_s = math.sqrt(own @ (lags_s[peak] - lag_s) ** 2 + least_s**2)
                proof = _saturating((z2[peak].max() / PROVEN_Z2) ** 2) if weights is phase else 0.0
                share = float(weights[peak].sum() / total)
                probability = share * self._plausibility(near, lag_s, proof)
                if probability > LEAST_SHARE:
                    found.append(Candidate(lag_s, deviation_s, probability, probability * proof))
        return found

    def _pattern(self, envelopes: Floats) -> Floats:
        """The weight of each lag by the onsets alone, in steps and circular. The best has 1."""
        onsets = fft.rfft(_onsets(envelopes))
        whole, head = (np.maximum(_correlation(own, onsets), 0) for own in self._onsets)
        weights = (whole / (whole.max() + 1e-9)).astype(float) ** PATTERN_POWER
        # An echo may be the best match. The direct sound is then what stands out before it.
        soonest, latest = (round(seconds / self._step_s) for seconds in ECHO_S)
        first = np.maximum(head - FIRST_FACTOR * _maxima(head, -latest, -soonest), 0)
        peaks = (first / (_maxima(first, -soonest, soonest) + 1e-9)) ** PATTERN_POWER
        clear = (first / (HALF_FIRST * _maxima(head, 0, latest) + 1e-9)) ** 2
        weights += ECHO_ODDS * peaks * clear / (1 + clear) * _maxima(weights, -1, latest)
        return np.asarray(weights / (weights.max() + 1e-9))

    def _plausibility(self, near: Recovered, lag_s: float, proof: float) -> float:
        """That the tiles at a lag are this sound, by their phase or by their rise, and no other."""
        matching = near[self.burst.covers(near, self.frames_of(lag_s))]
        free = matching.powers[matching.states != EXPLAINED]
        if not len(free):
            return 0.0
        alike = MOST_PATTERN * _saturating(free[free > RISEN_POWER].sum() / HALF_MATCH)
        return float(proof + (1 - proof) * alike * (free.sum() / matching.powers.sum()) ** 2)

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
        spectra[frames * self._lowest_bin % 2 == 1] *= -1
        halves = (fft.ifft(spectra, norm="forward") * _window(2 * hop)).reshape(-1, 2, hop)
        waveform = np.zeros((self._short, hop), np.complex64)
        at = frames - (self.burst.box[0] - self._reach)
        waveform[at] = halves[:, 0]
        waveform[at + 1] += halves[:, 1]
        return np.asarray(fft.fft(waveform.ravel()))


def _window(size: int) -> Floats:
    return np.sin(np.linspace(0, np.pi, size, endpoint=False, dtype=np.float32))


def _onsets(envelopes: Floats) -> Floats:
    """How far each band's amplitude stands above its recent past. Echoes mostly stay below it."""
    amplitudes = np.sqrt(envelopes)
    sums = np.cumsum(amplitudes, axis=1)
    past = sums[:, PAST_STEPS:-1] - sums[:, : -PAST_STEPS - 1]
    amplitudes[:, PAST_STEPS + 1 :] -= past * np.float32(PAST_SHARE / PAST_STEPS)
    return np.asarray(np.maximum(amplitudes, 0))


def _first_rise(onsets: Floats) -> int:
    rises = onsets.sum(axis=0)
    return int(np.argmax(rises > rises.max() / 2))


def _correlation(conjugates: Complexes, spectra: Complexes) -> Floats:
    """Circular, and summed over the rows."""
    return np.asarray(fft.irfft(np.einsum("ij,ij->j", conjugates, spectra)))


def _maxima(values: Floats, first: int, last: int) -> Floats:
    """The greatest from so many steps to so many steps after each value, round the circle."""
    size = last + 1 - first
    return np.roll(ndimage.maximum_filter1d(values, size, mode="wrap"), -first - size // 2)


def _saturating(ratio: float) -> float:
    return float(ratio**2 / (1 + ratio**2))


def _peaks(weights: Floats, least: float) -> list[slice]:
    """The heaviest stretches from one minimum to the next, if they weigh so much."""
    falls = weights[1:] < weights[:-1]
    starts = np.concatenate([[0], np.flatnonzero(falls[:-1] > falls[1:]) + 1, [len(weights)]])
    sums = np.add.reduceat(weights, starts[:-1])
    [heavy] = (sums > least).nonzero()
    return [slice(*starts[i : i + 2]) for i in heavy[np.argsort(-sums[heavy])[:MOST_PEAKS]]]
