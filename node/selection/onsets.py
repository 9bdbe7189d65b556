"""Picks and weights the tiles in which the sound just rose, for those hold the direct path."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from node.rate_limit import SAVINGS_S
from node.selection.beeps import tone_arrival
from node.selection.clips import is_clip, risen_spectra
from node.selection.cues import Cue, Cues
from node.selection.edges import find_edges, frames_holding, gated_frames, heard_about
from node.selection.precedence import SILENT_POWER
from node.selection.steady import (
    LEAST_FRAMES,
    MERIT_POWER,
    PREDICTED_FROM,
    find_partials,
    frame_merits,
    has_structure,
)
from node.selection.stft import EMPTY_BAND, bin_power, smoothed, stft, tile_means
from protocol.arrays import Complexes, Flags, Floats, Integers
from protocol.codec.encoding import Encoding
from protocol.codec.matrix import bin_signs
from protocol.codec.tiles import MOST_TILES, Tiles, tile_bits
from protocol.codec.tiling import HIGHEST_HZ, OnsetTiling

FLOOR_SHARE = 0.5  # of a band's noise floor, added to what came before: noise alone rises little
LEAST_WEIGHT = 0.25  # of a bin that did not rise: it still holds some of the direct path
# Scores are in nepers: the RMS over a tile of ln(1 + power / power before).
GATE = 0.9  # below this a tile of a brief sound's block is mostly noise
RARE = 1.2  # noise seldom scores more
EMPHASIS_MARGIN = 0.15  # by which the emphasis of onsets raises those highest scores of noise
TRIGGER = 0.7  # a frame's summed excess over RARE; few blocks of noise in a hundred do
TILES_PER_EXCESS_S = 80  # so that a false trigger costs little, and a clear one fills the packet
CLEAR_RATIO = 6.0  # a tile this far above its band's floor is free of the noise
NOISE_PENALTY = 0.3  # off the score, for each neper that a tile falls short of that
LEVEL_EDGES = np.array([1.1, 1.7, 2.7])  # between the scores of the four levels
PULSE_SCORE = 3.5  # at the peak of a beep's pulse, as for a clear onset
CLIP_SCORE = 9.0  # for a unit RMS of what rises in a clip: an onset fills little of a frame
LEAST_PULSE = 0.3  # of its peak: beyond, the pulse says little
SHARED_MERIT = 1.3  # of the best steady tile: above the rises of noise, and below a clear onset
WAVER_PENALTY = 1.0  # a partial swells by this much at one microphone while it fades at the next
PLAIN_SHARE = 0.01  # of a band with no partial: with more, nodes agree on mere reverberation
PROBE_EVERY_S = 16.0  # featureless noise is sampled this often, in case it is a source
PROBE_TILES = 40  # enough for a source with no echoes, and cheap

Pulsed = tuple[int, Flags]  # a frame, and its bands that a pulse covers


@dataclass
class _Block:
    """Its bins `(frames, bins)` with their power and rise; `snr` is `(frames, bands)`.

    `usable` marks the frames that a steady sound may be sent from.
    """

    spectra: Complexes
    power: Floats
    rise: Floats
    snr: Floats
    usable: Flags


class Onsets:
    """The default analysis. Nodes choose alone; they agree because they hear the same rises.

    Where nothing rises, they agree because they take the frames in the same order. With
    `cues`, only the tiles in those are sent.
    """

    def __init__(self, encoding: Encoding, stream: int, cues: Sequence[Cue] | None = None) -> None:
        self._encoding = encoding
        self._cues = None if cues is None else Cues(cues, encoding)
        self._signs = bin_signs(encoding, stream)
        self._bins = encoding.tile_bins
        margin = EMPHASIS_MARGIN * encoding.emphasis
        self._rare, self._shared_merit = RARE + margin, SHARED_MERIT + margin
        self._level_edges = LEVEL_EDGES + margin * (LEVEL_EDGES > RARE)
        # Low bands bear errors of position better, and hold more of most sounds.
        centres_hz = encoding.frequencies_hz[self._bins // 2 :: self._bins].astype(np.float32)
        top_hz = max(encoding.limits_hz[1], HIGHEST_HZ)
        self._worth = (centres_hz / 1000) ** -0.2 * np.exp(-0.5 * (centres_hz / top_hz) ** 2)
        most_bits = 8 * (encoding.budget or math.inf) * (SAVINGS_S + encoding.block_s)
        self._most_tiles = int(min(most_bits / tile_bits(encoding), MOST_TILES))
        self._last: tuple[int, Floats] | None = None
        self._is_first = True
        self._nothing = Tiles(np.empty(0, int), np.empty(0), np.empty((0, 2 * self._bins), "f4"))
        self._probe_blocks = round(PROBE_EVERY_S / encoding.block_s)

    def __call__(self, samples: Floats, block: int) -> Tiles:
        hop, bins = self._encoding.hop_samples, self._bins
        cued = self._cues.merits(block) if self._cues else None
        if cued is not None and not cued.any():
            return self._nothing
        heard = np.isfinite(samples)
        has_gap = np.count_nonzero(heard) < len(heard)
        whole = heard[hop::hop]
        settled: Flags | slice = slice(None)
        if has_gap:
            whole = whole & heard[:-hop:hop] & heard[2 * hop - 1 :: hop]
            settled = whole if whole.any() else ~whole
        spectra = stft(samples, heard if has_gap else None, self._encoding)
        power = bin_power(spectra)
        settled_power = power[settled]
        tile_power = tile_means(power, bins)
        floor = np.sort(tile_power[settled], axis=0)[len(settled_power) // 10]
        floor = np.maximum(floor, EMPTY_BAND * np.sort(floor).item(-len(floor) // 4))
        before = self._before(power, whole, settled_power, block)
        before += (FLOOR_SHARE * floor).repeat(bins)
        sound = _Block(spectra, power, power / before, tile_power / floor, whole.copy())
        is_first, self._is_first = self._is_first, False

        steady = has_structure(settled_power) and _varies(samples)
        edges = find_edges(samples)
        is_plain = self._encoding.emphasis and cued is None and not (steady or edges)
        if is_first and is_plain and is_clip(samples, heard):
            return self._clip_tiles(samples, heard)
        shares, penalties = self._predict(sound, whole) if steady else (PLAIN_SHARE, None)
        pulses = self._follow_edges(sound, samples, heard, edges)
        scores, pulsed = self._scores(sound, pulses)
        if steady or (is_first and len(settled_power) < LEAST_FRAMES):  # too brief to tell
            wanted, count = None, scores.size
        else:
            wanted, count = self._wanted(scores, is_first or block % self._probe_blocks == 0)
        if (not count and cued is None) or power.item(power.argmax()) < 2 * SILENT_POWER:
            return self._nothing
        merits = _merits(scores, sound.snr, pulsed)
        if cued is not None:
            cued *= whole[:, None]
            ranked = (-np.maximum(merits, cued)).argsort(axis=None)
            return self._tiles(sound, ranked[cued.take(ranked) > 0][: self._most_tiles], merits)
        order = frame_merits(block * len(whole), len(whole)) * sound.usable
        shared = order[:, None] * (self._shared_merit * shares**MERIT_POWER)
        own = (merits if penalties is None else merits - penalties) * self._worth
        ranked = (-np.maximum(own, shared)).argsort(axis=None)
        numbers = ranked if wanted is None else ranked[wanted.take(ranked)]
        return self._tiles(sound, numbers[: min(count, self._most_tiles)], merits)

    def _before(self, power: Floats, whole: Flags, settled: Floats, block: int) -> Floats:
        """What each bin would hold had nothing new happened: as much as in its last frame."""
        last = self._last[1] if self._last and self._last[0] == block - 1 else None
        self._last = (block, power[-1:].copy()) if whole[-1] else None
        before = np.concatenate([np.zeros_like(power[:1]) if last is None else last, power[:-1]])
        if last is None or np.count_nonzero(whole[:-1]) < len(whole) - 1:
            # After a gap, a sound that is on has not just begun.
            unknown = np.concatenate([[last is None], ~whole[:-1]])
            usual = np.sort(settled, axis=0)[len(settled) // 2]
            before[unknown] = np.maximum(before[unknown], usual)
        return before

    def _predict(self, sound: _Block, whole: Flags) -> tuple[Floats | float, Floats | None]:
        """Put the innovations in place of partials that waver.

        Gives each band's share of signal, and the penalty on its rises.
        """
        first = int(whole.argmax())
        run = slice(first, first + np.count_nonzero(whole))
        if not (whole[first] and whole[run].all()):
            return PLAIN_SHARE, None
        partials = find_partials(sound.spectra[run], sound.power[run], self._bins)
        if partials is None:
            return PLAIN_SHARE, None
        if partials.innovations is not None:
            held = slice(first + PREDICTED_FROM, run.stop), partials.bands.repeat(self._bins)
            sound.spectra[held] = partials.innovations
            sound.power[held] = bin_power(partials.innovations)
            sound.usable[: first + PREDICTED_FROM] = False
        return np.maximum(partials.shares, PLAIN_SHARE), np.float32(WAVER_PENALTY) * partials.bands

    def _follow_edges(
        self, sound: _Block, samples: Floats, heard: Flags, edges: list[int]
    ) -> dict[int, Complexes]:
        """Gate the frames of an edge near a gap. Gives the pulses of beeps, by frame."""
        encoding, pulses, reach = self._encoding, {}, 2 * self._encoding.frame_samples
        for edge in edges:
            start, run = heard_about(samples, heard, edge)
            if arrival := tone_arrival(run, edge - start):
                for frame in frames_holding(edge, encoding):
                    origin = frame * encoding.hop_samples - start
                    pulses[frame] = arrival.pulse(encoding.frequencies_hz, origin)
            if heard[max(edge - reach, 0) : edge + reach].all():
                continue
            for frame, spectrum, background in gated_frames(run, start, edge, encoding):
                sound.spectra[frame], sound.power[frame] = spectrum, bin_power(spectrum)
                before = ((1 + FLOOR_SHARE) * background).repeat(self._bins)
                sound.rise[frame] = sound.power[frame] / before
                sound.snr[frame] = tile_means(sound.power[frame], self._bins) / background
        return pulses

    def _scores(self, sound: _Block, pulses: dict[int, Complexes]) -> tuple[Floats, list[Pulsed]]:
        """Each tile's onset score, and the tiles that the pulses cover and take the place of."""
        nepers = np.log(1 + sound.rise)
        nepers *= nepers
        scores, pulsed = smoothed(np.sqrt(tile_means(nepers, self._bins))), []
        for frame, pulse in pulses.items():
            heights = tile_means(np.abs(pulse), self._bins)
            bands = heights > LEAST_PULSE
            scores[frame, bands] = PULSE_SCORE * heights[bands]
            pulsed.append((frame, bands))
            own = frame, bands.repeat(self._bins)
            sound.spectra[own], sound.power[own], sound.rise[own] = pulse[own[1]], 1, np.inf
        return scores, pulsed

    def _wanted(self, scores: Floats, probing: bool) -> tuple[Flags | None, int]:
        """With no steady sound: which tiles are worth their bytes (None for any), and how many."""
        excess = max(np.add.reduce(np.maximum(scores - self._rare, 0), axis=1).tolist())
        if excess > TRIGGER:
            return scores > GATE, int(excess * TILES_PER_EXCESS_S * self._encoding.block_s)
        return None, PROBE_TILES if probing else 0

    def _tiles(self, sound: _Block, numbers: Integers, merits: Floats) -> Tiles:
        """These tiles, whitened, and weighted by the share of each bin's power that is new."""
        spectra, power, rise = (
            values.reshape(-1, self._bins).take(numbers, axis=0)
            for values in (sound.spectra, sound.power, sound.rise)
        )
        weights = np.maximum(1 - 1 / rise, LEAST_WEIGHT) / np.sqrt(power)
        return self._signed(numbers, np.asarray(spectra * weights), merits)

    def _clip_tiles(self, samples: Floats, heard: Flags) -> Tiles:
        """Even the faint ones fill the packet, since a tile counts only where nodes share it."""
        spectra = risen_spectra(samples, heard, self._encoding)
        power = bin_power(spectra)
        merits = CLIP_SCORE * np.sqrt(smoothed(tile_means(power, self._bins)))
        numbers = (-merits * self._worth).argsort(axis=None)[: self._most_tiles]
        numbers = numbers[spectra.reshape(-1, self._bins)[numbers, 0] != 0]
        half_whitened = (spectra * power**-0.25).reshape(-1, self._bins)
        return self._signed(numbers, half_whitened[numbers], merits)

    def _signed(self, numbers: Integers, values: Complexes, merits: Floats) -> Tiles:
        signed = values * self._signs.take(numbers % len(self._signs), axis=0)
        levels = OnsetTiling.levels[self._level_edges.searchsorted(merits.take(numbers))]
        return Tiles(numbers, levels, signed.view(np.float32))


def _varies(samples: Floats) -> bool:
    """A stuck converter's rounding errors have structure too."""
    return bool(samples[0] != samples[1] or (samples != samples[0]).any())


def _merits(scores: Floats, snr: Floats, pulsed: list[Pulsed]) -> Floats:
    """The scores, made less near the noise floor. A pulse is free of the noise."""
    clear = np.minimum(np.maximum(smoothed(snr), 1) / CLEAR_RATIO, 1)
    for tiles in pulsed:
        clear[tiles] = 1
    return np.asarray(scores + NOISE_PENALTY * np.log(clear))
