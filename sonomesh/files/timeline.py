"""Files that start at different times, read as one stream of all the microphones."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from protocol.arrays import Floats
from protocol.codec.encoding import BLOCK_SAMPLES, SAMPLE_RATE
from protocol.sound_files.reader import SoundFile
from sonomesh.offline.gaps import resampled_with_gaps

Stretch = tuple[float, float]
"""A start and an end, in seconds on the timeline."""


@dataclass(frozen=True)
class Take:
    """A file on the timeline, with the channel, from 0, that each of its microphones is on."""

    file: SoundFile
    start_s: float
    channels: Mapping[str, int]

    @property
    def end_s(self) -> float:
        return self.start_s + self.file.samples / self.file.sample_rate

    def is_continued_by(self, other: "Take") -> bool:
        rate = self.file.sample_rate
        is_alike = (rate, self.channels) == (other.file.sample_rate, other.channels)
        return is_alike and abs(other.start_s - self.end_s) * rate < 0.5


def chunks(
    takes: Sequence[Take], names: Sequence[str], stretch: Stretch, rate: int = SAMPLE_RATE
) -> Iterator[Floats]:
    """`(names, samples)` at the rate that `common_rate` gives or at 48 kHz, NaN in the gaps.

    Where two of a microphone's files overlap the later counts, as its clock was set more recently.
    Only the files that a chunk touches are open.
    """
    first, stop = (round(time_s * rate) for time_s in stretch)
    within = [take for take in takes if take.start_s < stretch[1] and take.end_s > stretch[0]]
    waiting = deque(_Run(run, names, stretch[0], rate) for run in _runs(within))
    reading: list[_Run] = []
    for start in range(first, stop, BLOCK_SAMPLES):
        chunk = np.full((len(names), min(BLOCK_SAMPLES, stop - start)), np.nan, np.float32)
        while waiting and waiting[0].position < start + chunk.shape[1]:
            reading.append(waiting.popleft())
        reading = [run for run in reading if run.fill(chunk, start)]
        yield chunk


def common_rate(takes: Iterable[Take]) -> int:
    """The files' own rate if they share one, so that they are resampled together."""
    rate, *others = {take.file.sample_rate for take in takes}
    return SAMPLE_RATE if others else rate


def recorded(takes: Iterable[Take], least: int) -> list[Stretch]:
    """When at least so many microphones have sound."""
    own: dict[str, list[Stretch]] = {}
    for take in takes:
        for name in take.channels:
            own.setdefault(name, []).append((take.start_s, take.end_s))
    return _covered([stretch for each in own.values() for stretch in union(each)], least)


def union(stretches: Iterable[Stretch], margin_s: float = 0.0) -> list[Stretch]:
    """In order, each widened by the margin, and joined where they then touch.

    >>> union([(5, 6), (0, 1), (2, 3)], 0.5)
    [(-0.5, 3.5), (4.5, 6.5)]
    """
    return _covered([(start - margin_s, end + margin_s) for start, end in stretches], 1)


def intersection(first: Iterable[Stretch], second: Iterable[Stretch]) -> list[Stretch]:
    return _covered([*union(first), *union(second)], 2)


def _covered(stretches: Sequence[Stretch], least: int) -> list[Stretch]:
    edges = sorted([(start, -1) for start, _ in stretches] + [(end, 1) for _, end in stretches])
    covered: list[Stretch] = []
    depth = 0
    for (time_s, step), (next_s, _) in pairwise(edges):
        depth -= step
        if depth >= least and next_s > time_s:
            is_joined = covered and covered[-1][1] == time_s
            covered.append((covered.pop()[0] if is_joined else time_s, next_s))
    return covered


def _runs(takes: Iterable[Take]) -> list[list[Take]]:
    """Files with no gap between them are resampled as one, or each joint would click."""
    runs: list[list[Take]] = []
    latest: dict[tuple[str, ...], list[Take]] = {}
    for take in sorted(takes, key=lambda take: take.start_s):
        run = latest.get(names := tuple(take.channels))
        if not run or not run[-1].is_continued_by(take):
            runs.append(run := [])
        run.append(take)
        latest[names] = run
    return runs


class _Run:
    """Reads a run of files from `from_s` on. `position` is its next sample on the timeline."""

    def __init__(
        self, takes: Sequence[Take], names: Sequence[str], from_s: float, rate: int
    ) -> None:
        first = takes[0]
        skipped_s = max(math.floor(from_s - first.start_s), 0)  # a whole sample at every rate
        self.position = round((first.start_s + skipped_s) * rate)
        self._rows = [names.index(name) for name in first.channels]
        blocks = (
            block[[*take.channels.values()]]
            for take in takes
            for block in take.file.blocks(skipped_s * take.file.sample_rate * (take is first))
        )
        own_rate = first.file.sample_rate
        self._pieces = blocks if own_rate == rate else resampled_with_gaps(blocks, own_rate)
        self._held: Floats = np.empty((len(self._rows), 0), np.float32)

    def fill(self, chunk: Floats, start: int) -> bool:
        """Write its part of the chunk that begins at `start`. False once it has ended."""
        while (room := start + chunk.shape[1] - self.position) > 0:
            if not self._held.size:
                if (piece := next(self._pieces, None)) is None:
                    return False
                self._held = piece
            part, self._held = self._held[:, :room], self._held[:, room:]
            at, self.position = self.position - start, self.position + part.shape[1]
            part = part[:, max(-at, 0) :]
            chunk[self._rows, max(at, 0) : max(at, 0) + part.shape[1]] = part
        return True
