"""The baseline for speed: SRP-PHAT (DiBiase, 2000) on raw audio, in numpy."""

from itertools import product

import numpy as np
import shapely
from numpy.lib.stride_tricks import sliding_window_view

from protocol.arrays import Floats, running_maximum
from protocol.codec.encoding import SAMPLE_RATE
from protocol.layout import Layout

BAND_HZ = (400.0, 8_000.0)  # lower, the room rings; higher, the positions are too rough
POSITION_ERROR_M = 0.01  # of the microphones: frequencies whose phase it spoils count for less
FRAME_IN_DELAYS = 2  # a frame holds the longest delay between two microphones this many times
SHORTEST_FRAME = 4096
GRID_M = 0.1
REFINED_POINTS = 40
FINE_STEPS_M = np.arange(-3, 4) * 0.02
CHUNK_FRAMES = 64  # transformed at a time, to bound the memory
CHUNK_POINTS = 16_384  # steered at a time, to stay in the cache


def srp_phat(audio: Floats, layout: Layout) -> Floats:
    """The point of the highest steered power, for audio `(channels, samples)` at 48 kHz."""
    return highest_power(_correlations(audio, longest_lag(layout), layout.speed_of_sound), layout)


def longest_lag(layout: Layout) -> int:
    """How far to either side `highest_power` reads a correlation, in samples."""
    span_m = np.linalg.norm(np.ptp(layout.microphones, axis=0))
    return int((span_m + GRID_M / 2) * SAMPLE_RATE / layout.speed_of_sound) + 3


def highest_power(lags: Floats, layout: Layout) -> Floats:
    """The point of the layout's region at which the correlations `(pairs, lags)` sum highest."""
    samples_per_m = SAMPLE_RATE / layout.speed_of_sound
    microphones = (layout.microphones * samples_per_m).astype(np.float32)
    # A peak is narrower than a cell, so the grid sees each lag's best within half a cell.
    widened = running_maximum(lags, round(GRID_M / 2 * samples_per_m))

    floor, (low, high) = layout.region.floor, layout.bounds
    axes = [np.arange(a, b + GRID_M / 2, GRID_M).clip(a, b) for a, b in zip(low, high, strict=True)]
    across = np.array(np.meshgrid(*axes[:2])).reshape(2, -1)
    across = across[:, shapely.intersects_xy(floor, *across)]
    grid = np.empty((3, across.shape[1], len(axes[2])), np.float32)
    grid[:2], grid[2] = across[..., None], axes[2]
    points = grid.reshape(3, -1)
    power = _steer(widened, microphones, points * np.float32(samples_per_m))
    best = points.T[np.argpartition(-power, min(REFINED_POINTS, len(power) - 1))[:REFINED_POINTS]]

    steps = list(product(*(FINE_STEPS_M if len(axis) > 1 else [0.0] for axis in axes)))
    fine = np.clip(best[:, None] + steps, low, high).reshape(-1, 3)
    power = _steer(lags, microphones, np.ascontiguousarray(fine.T * samples_per_m, np.float32))
    return np.asarray(layout.region.nearest(fine[[power.argmax()]])[0])


def _correlations(audio: Floats, reach: int, speed_of_sound: float) -> Floats:
    """GCC-PHAT, `(pairs, 2·reach + 1)`: the sum over frames of XᵢXⱼ*/|XᵢXⱼ|, as lags."""
    size = max(SHORTEST_FRAME, 1 << (FRAME_IN_DELAYS * reach).bit_length())
    if audio.shape[1] < size:
        audio = np.pad(audio, ((0, 0), (0, size - audio.shape[1])))
    frames = sliding_window_view(audio, size, axis=1)[:, :: size // 2]
    window = np.hanning(size).astype(np.float32)
    hz = np.fft.rfftfreq(size, 1 / SAMPLE_RATE)
    band = slice(*hz.searchsorted(BAND_HZ))
    first, second = np.triu_indices(len(audio), k=1)
    cross = np.zeros((len(first), band.stop), np.complex64)
    for start in range(0, frames.shape[1], CHUNK_FRAMES):
        spectra = np.fft.rfft(frames[:, start : start + CHUNK_FRAMES] * window)[..., band]
        spectra *= 1 / (abs(spectra) + 1e-20)
        phases = np.ascontiguousarray(spectra.transpose(2, 0, 1))
        cross[:, band] += (phases @ phases.conj().mT)[:, first, second].T
    cross[:, band] *= np.exp(-((2 * np.pi * hz[band] * POSITION_ERROR_M / speed_of_sound) ** 2))
    return np.fft.irfft(cross, size)[:, np.arange(-reach, reach + 1)]


def _steer(lags: Floats, microphones: Floats, points: Floats) -> Floats:
    """Each point's sum over the pairs. Points are `(3, n)`, and all lengths are in samples."""
    power = np.zeros(points.shape[1], np.float32)
    pairs = np.transpose(np.triu_indices(len(microphones), k=1)).tolist()
    for start in range(0, len(power), CHUNK_POINTS):
        chunk = slice(start, start + CHUNK_POINTS)
        squares = sum(np.square(points[a, chunk] - microphones[:, a, None]) for a in range(3))
        delays = np.rint(np.sqrt(squares)).astype(np.intp)
        centred = delays + lags.shape[1] // 2
        for row, (first, second) in zip(lags, pairs, strict=True):
            power[chunk] += row.take(centred[first] - delays[second], mode="clip")
    return power
