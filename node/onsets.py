"""Picks and weights the tiles in which the sound just rose, for those hold the direct path."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from node.steady import has_structure
from protocol.arrays import Flags, Floats, Integers
from protocol.encoding import HIGHEST_HZ, Encoding
from protocol.matrix import bin_signs
from protocol.tiles import LEVELS, Tiles

FADE_SAMPLES = 1200  # 25 ms: a sharper edge is a click that every node hears at the same time
FLOOR_SHARE = 0.5  # of a band's noise floor, added to what came before: noise alone rises little
LEAST_WEIGHT = 0.25  # of a bin that did not rise: it still holds some of the direct path
SILENT_POWER = 1e-24  # added to each bin, so that a channel of zeros divides
# Scores are in nepers: the RMS over a tile of ln(1 + power / power before).
GATE = 0.9  # below this a tile of a brief sound's block is mostly noise
RARE = 1.2  # noise seldom scores more
TRIGGER = 0.7  # a frame's summed excess over RARE; few blocks of noise in a hundred do
TILES_PER_EXCESS_S = 80  # so that a false trigger costs little, and a clear one fills the packet
LEVEL_EDGES = (1.2, 1.8, 2.8)  # between the scores of the four levels
QUIET_DB = -50.0  # of full scale: a steady sound under this is the room's background
PROBE_EVERY_S = 16.0  # a quiet room is sampled this often, in case its background is a source
PROBE_START_S = 2.0  # and all through its start, so that a short recording is heard
PROBE_TILES = 40  # of featureless noise: enough for a source with no echoes, and cheap


class Onsets:
    """The default analysis. Nodes choose alone; they agree because they hear the same rises."""

    def __init__(self, encoding: Encoding, stream: int) -> None:
        self._encoding = encoding
        self._signs = bin_signs(encoding, stream)
        # Scaled so that the bins' powers add up to the signal's mean square.
        window = np.hanning(encoding.frame_samples + 1)[:-1]
        self._window = (window / np.sqrt(len(window) * window @ window / 2)).astype(np.float32)
        # Low bands bear errors of place better, and hold more of most sounds.
        centres_hz = encoding.frequencies_hz[encoding.tile_bins // 2 :: encoding.tile_bins]
        self._worth = centres_hz**-0.2 * np.exp(-0.5 * (centres_hz / HIGHEST_HZ) ** 2)
        self._last: tuple[int, Floats] | None = None
        self._age_s = 0.0

    def __call__(self, samples: Floats, block: int) -> Tiles:
        encoding = self._encoding
        hop = encoding.hop_samples
        heard = np.isfinite(samples)
        frames = sliding_window_view(_faded(samples, heard), encoding.frame_samples)[::hop]
        spectra = np.fft.rfft(frames * self._window)[:, encoding.bins]
        power = _smoothed(spectra.real**2 + spectra.imag**2 + np.float32(SILENT_POWER))
        whole = heard[hop::hop] & heard[:-hop:hop]
        settled = power[whole] if whole.any() else power

        rise = power / self._before(power, settled, whole, block)
        scores = _smoothed(np.sqrt(self._tile_means(np.log1p(rise) ** 2)))
        ranked = np.argsort(-(scores * self._worth).ravel())
        numbers = self._wanted(ranked, scores, settled, block)
        self._age_s += encoding.block_s

        shape = (-1, encoding.tile_bins)
        weights = np.maximum(1 - 1 / rise, LEAST_WEIGHT) / np.sqrt(power)
        values = (spectra * (weights * self._signs.ravel())).reshape(shape)[numbers]
        levels = LEVELS["onsets"][np.searchsorted(LEVEL_EDGES, scores.ravel()[numbers])]
        return Tiles(numbers, levels, values.view(np.float32))

    def _before(self, power: Floats, settled: Floats, whole: Flags, block: int) -> Floats:
        """What each bin would hold had nothing new happened: its last frame, and some noise."""
        follows = self._last is not None and self._last[0] == block - 1
        before = np.vstack([self._last[1] if self._last and follows else power[0], power[:-1]])
        unknown = np.concatenate([[not follows], ~whole[:-1]])
        if unknown.any():  # after a gap, a sound that is on has not just begun
            usual = np.sort(settled, axis=0)[len(settled) // 2]
            before[unknown] = np.maximum(before[unknown], usual)
            before[0] = before[0] if follows else usual
        self._last = (block, power[-1]) if whole[-1] else None
        floor = np.sort(self._tile_means(settled), axis=0)[len(settled) // 10]
        return np.asarray(before + FLOOR_SHARE * floor.repeat(self._encoding.tile_bins))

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
        bins = self._encoding.tile_bins
        return values.reshape(len(values), -1, bins) @ np.full(bins, 1 / bins, np.float32)


def _smoothed(values: Floats) -> Floats:
    """Each value with half of each neighbour in frequency."""
    padded = np.concatenate([values[:, :1], values, values[:, -1:]], axis=1)
    return values / 2 + (padded[:, 2:] + padded[:, :-2]) / 4


def _faded(samples: Floats, heard: Flags) -> Floats:
    """Zeros for what was not heard, with a fade on either side."""
    edges = np.flatnonzero(heard[1:] != heard[:-1]) + 1
    if not len(edges):
        return samples
    faded = np.where(heard, samples - samples[heard].mean(), np.float32(0))
    ramp = np.sin(np.linspace(0, np.pi / 2, FADE_SAMPLES, dtype=np.float32)) ** 2
    for edge in edges:
        side = (faded[edge:] if heard[edge] else faded[:edge][::-1])[:FADE_SAMPLES]
        side *= ramp[: len(side)]
    return faded
