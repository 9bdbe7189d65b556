"""Resamples a recording that has gaps, and takes the zeros that pad a file for a gap too."""

from collections.abc import Iterator

import numpy as np

from protocol.arrays import Flags, Floats, Integers
from protocol.codec.encoding import SAMPLE_RATE
from sonomesh.offline.resampling import resampled

STEP_S = 0.01  # gaps are kept to this, and widened by it, which covers the resampler's ringing
STEADY_STEPS = 40  # of sound beside digital silence that show a noise floor, and so a cut
STEADY_RATIO = 10.0  # of the power at the cut to the median of those, either way
PIECE_STEPS = 200  # worked on at a time


def resampled_with_gaps(audio: Iterator[Floats], sample_rate: float) -> Iterator[Floats]:
    """Chunks `(channels, samples)` at 48 kHz, which are NaN where a recorder had no sound.

    Recorders and editors pad with zeros. Where the noise floor sets in after those, a node would
    hear an onset. A sound that rises out of zeros and dies away, as a rendered one does, is kept.
    """
    step = round(STEP_S * sample_rate)
    gaps: list[tuple[int, int, int]] = []  # channel, and first and last sample at 48 kHz

    def filled() -> Iterator[Floats]:
        for start, piece, missing in _pieces(audio, step):
            for channel in np.flatnonzero(missing.any(axis=1)).tolist():
                edges = _runs(missing[channel])
                samples = np.round((start + edges * step) * (SAMPLE_RATE / sample_rate)).astype(int)
                gaps.extend((channel, a, b) for a, b in samples.tolist())
            yield np.nan_to_num(piece, posinf=0, neginf=0) if missing.any() else piece

    at = 0
    for chunk in resampled(filled(), sample_rate):
        for channel, first, stop in gaps:
            chunk[channel, max(first - at, 0) : max(stop - at, 0)] = np.nan
        at += chunk.shape[1]
        gaps[:] = [gap for gap in gaps if gap[2] > at]
        yield chunk


def _pieces(audio: Iterator[Floats], step: int) -> Iterator[tuple[int, Floats, Flags]]:
    """Each piece's first sample, its samples, and which of its steps are missing."""
    margin, size = (STEADY_STEPS + 2) * step, PIECE_STEPS * step
    held, start, before = None, 0, 0
    for chunk in audio:
        for at in range(0, chunk.shape[1], size):
            part = chunk[:, at : at + size].astype(np.float32)
            held = part if held is None else np.concatenate([held, part], axis=1)
            if held.shape[1] >= before + size + margin:
                missing = _missing(held, step)[:, before // step :][:, :PIECE_STEPS]
                yield start, held[:, before : before + size].copy(), missing
                held, start, before = held[:, before + size - margin :], start + size, margin
    if held is not None:
        yield start, held[:, before:], _missing(held, step)[:, before // step :]


def _missing(samples: Floats, step: int) -> Flags:
    steps = samples[:, : samples.shape[1] // step * step].reshape(len(samples), -1, step)
    rest = samples[:, steps.shape[1] * step :]
    powers = np.column_stack([np.vecdot(steps, steps), np.vecdot(rest, rest) + 1e-30])
    missing, silent = ~np.isfinite(powers), powers == 0
    for channel in np.flatnonzero(silent.any(axis=1)):
        for first, stop in _runs(silent[channel]):
            sides = powers[channel, :first][::-1], powers[channel, stop:]
            missing[channel, first:stop] = any(map(_is_cut, sides))
    wider = missing.copy()
    wider[:, 1:] |= missing[:, :-1]
    wider[:, :-1] |= missing[:, 1:]
    return np.asarray(wider)


def _is_cut(powers: Floats) -> bool:
    """Whether the steps that lead away from a silence are a noise floor from the first."""
    sound = powers[1 : STEADY_STEPS + 1]  # the first is part silence
    if len(sound) < STEADY_STEPS or not sound.all():
        return False
    usual = np.median(sound)
    return bool(usual / STEADY_RATIO < sound[:3].mean() < usual * STEADY_RATIO)


def _runs(flags: Flags) -> Integers:
    """The start and the stop of each run of True, `(runs, 2)`."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
