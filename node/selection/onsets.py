"""Picks and weights the tiles in which the sound just rose, for those hold the direct path."""

from functools import lru_cache
from itertools import pairwise

import numpy as np

from node.selection.steady import has_structure, tones
from protocol.arrays import Flags, Floats, Integers
from protocol.codec.encoding import Encoding
from protocol.codec.matrix import bin_signs
from protocol.codec.tiles import Tiles
from protocol.codec.tiling import HIGHEST_HZ, OnsetTiling

FADE_SAMPLES = 1200  # 25 ms: a sharper edge is a click that every node hears at the same time
FLOOR_SHARE = 0.5  # of a band's noise floor, added to what came before: noise alone rises little
LEAST_WEIGHT = 0.25  # of a bin that did not rise: it still holds some of the direct path
SILENT_POWER = 1e-24  # added to each bin, so that a channel of zeros divides
# Scores are in nepers: the RMS over a tile of ln(1 + power / power before).
GATE = 0.9  # below this a tile of a brief sound's block is mostly noise
RARE = 1.2  # noise seldom scores more
TRIGGER = 0.7  # a frame's summed excess over RARE; few blocks of noise in a hundred do
TILES_PER_EXCESS_S = 80  # so that a false trigger costs little, and a clear one fills the packet
CLEAR_RATIO = 6.0  # a tile this far above its band's floor is free of the noise
NOISE_PENALTY = 0.3  # off the score, for each neper that a tile falls short of that
LEVEL_EDGES = np.array([1.1, 1.7, 2.7])  # between the scores of the four levels
TONE_MERIT = 1.2  # a constant tone never rises, but is worth more than the best of the noise
TONE_FRAMES = 8  # one frame in so many holds all that a tone has to tell
QUIET_DB = -50.0  # of full scale: a steady sound under this is the room's background
PROBE_EVERY_S = 16.0  # a quiet room is sampled this often, in case its background is a source
PROBE_START_S = 2.0  # and all through its start, so that a short recording is heard
PROBE_TILES = 40  # of featureless noise: enough for a source with no echoes, and cheap

FADE = np.sin(np.linspace(0, np.pi / 2, FADE_SAMPLES, dtype=np.float32)) ** 2


class Onsets:
    """The default analysis. Nodes choose alone; they agree because they hear the same rises."""

    def __init__(self, encoding: Encoding, stream: int) -> None:
        self._encoding = encoding
        self._signs = bin_signs(encoding, stream)
        self._window, self._worth = _tapers(encoding)
        self._tile_mean = np.full(encoding.tile_bins, 1 / encoding.tile_bins, np.float32)
        self._last: tuple[int, Floats] | None = None
        self._age_s = 0.0

    def __call__(self, samples: Floats, block: int) -> Tiles:
        hop, bins = self._encoding.hop_samples, self._encoding.tile_bins
        heard = np.isfinite(samples)
        halves = _faded(samples, heard).reshape(-1, hop)
        frames = np.concatenate([halves[:-1], halves[1:]], axis=1)
        frames *= self._window
        spectra = np.fft.rfft(frames, norm="forward")[:, self._encoding.bins].copy()
        power = _smoothed(np.abs(spectra) ** 2 + np.float32(SILENT_POWER))
        whole = heard[hop::hop] & heard[:-hop:hop] & heard[2 * hop - 1 :: hop]
        settled = whole if whole.any() else ~whole

        settled_power = power[settled]
        tile_power = self._tile_means(power)
        floor = np.sort(tile_power[settled], axis=0)[len(settled_power) // 10]
        before = self._before(power, whole, settled_power, block)
        before += (FLOOR_SHARE * floor).repeat(bins)
        rise = power / before
        scores = _smoothed(np.sqrt(self._tile_means(np.log(1 + rise) ** 2)))
        clear = np.minimum(np.maximum(_smoothed(tile_power / floor), 1) / CLEAR_RATIO, 1)
        merits = scores + NOISE_PENALTY * np.log(clear)
        humming = np.flatnonzero(tones(settled_power)) // bins
        merits[1::TONE_FRAMES, humming] = TONE_MERIT
        ranked = np.argsort(-(merits * self._worth).ravel())
        numbers = self._wanted(ranked, scores, settled_power, block)
        self._age_s += self._encoding.block_s

        weights = np.maximum(1 - 1 / rise, LEAST_WEIGHT) / np.sqrt(power) * self._signs.ravel()
        values = (spectra * weights).reshape(-1, bins).take(numbers, axis=0)
        levels = OnsetTiling.levels[LEVEL_EDGES.searchsorted(merits.take(numbers))]
        return Tiles(numbers, levels, values.view(np.float32))

    def _before(self, power: Floats, whole: Flags, settled: Floats, block: int) -> Floats:
        """What each bin would hold had nothing new happened: as much as in its last frame."""
        last = self._last[1] if self._last and self._last[0] == block - 1 else None
        self._last = (block, power[-1]) if whole[-1] else None
        before = np.concatenate([[np.zeros_like(power[0]) if last is None else last], power[:-1]])
        unknown = np.concatenate([[last is None], ~whole[:-1]])
        if unknown.any():  # after a gap, a sound that is on has not just begun
            usual = np.sort(settled, axis=0)[len(settled) // 2]
            before[unknown] = np.maximum(before[unknown], usual)
        return before

    def _wanted(self, numbers: Integers, scores: Floats, settled: Floats, block: int) -> Integers:
        """Of all tiles, best first, those worth their bytes."""
        block_s = self._encoding.block_s
        if settled.max() < 2 * SILENT_POWER:
            return numbers[:0]
        probing = block % round(PROBE_EVERY_S / block_s) == 0
        loud = 10 * np.log10(settled.sum() / len(settled)) > QUIET_DB
        if (loud or probing or self._age_s < PROBE_START_S) and has_structure(settled):
            return numbers
        excess = np.maximum(scores - RARE, 0).sum(axis=1).max()
        if excess > TRIGGER:
            return numbers[scores.ravel()[numbers] > GATE][
                : int(excess * TILES_PER_EXCESS_S * block_s)
            ]
        return numbers[: PROBE_TILES if probing or not self._age_s else 0]

    def _tile_means(self, values: Floats) -> Floats:
        means = values.reshape(-1, len(self._tile_mean)) @ self._tile_mean
        return np.asarray(means.reshape(len(values), -1))


@lru_cache(maxsize=8)
def _tapers(encoding: Encoding) -> tuple[Floats, Floats]:
    """The window, scaled so that the bins' powers add up to the mean square; each band's worth."""
    window = np.hanning(encoding.frame_samples + 1)[:-1]
    window /= np.sqrt(np.mean(window**2) / 2)
    # Low bands bear errors of position better, and hold more of most sounds.
    centres_hz = encoding.frequencies_hz[encoding.tile_bins // 2 :: encoding.tile_bins]
    worth = centres_hz**-0.2 * np.exp(-0.5 * (centres_hz / HIGHEST_HZ) ** 2)
    return window.astype(np.float32), worth.astype(np.float32)


def _smoothed(values: Floats) -> Floats:
    """Each value with half of each neighbour in frequency."""
    padded = np.concatenate([values[:, :1], values, values[:, -1:]], axis=1)
    pairs = padded[:, 1:] + padded[:, :-1]
    return np.asarray((pairs[:, 1:] + pairs[:, :-1]) * np.float32(0.25))


def _faded(samples: Floats, heard: Flags) -> Floats:
    """Zeros for what was not heard, with a fade on either side."""
    if heard.all():
        return samples
    faded = np.zeros_like(samples)
    edges = [0, *np.flatnonzero(heard[1:] != heard[:-1]) + 1, len(samples)]
    for start, stop in pairwise(edges):
        if heard[start]:
            run = faded[start:stop]
            np.subtract(samples[start:stop], samples[start:stop].mean(), out=run)
            fade = FADE[: len(run)]
            run[: len(fade)] *= fade if start else 1
            run[::-1][: len(fade)] *= fade if stop < len(samples) else 1
    return faded
