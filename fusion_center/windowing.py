"""Which parts of a window to solve: the newest for sources that move, all for still ones."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from fusion_center.localization.confidence import LIKELY, SURE, doubted
from fusion_center.stages import Finding, Source, Window

MOVING_WINDOW_S = 1.0  # of sound for a source too faint for one block: a few syllables
STILL_WINDOW_S = 8.0  # more finds no fainter source, and costs memory
FRESH_SHARE = 0.5  # of its even share of a window's score, in the last block: else it has stopped
HEARD_SHARE = 0.2  # the same, of its share by the onsets, for a source to account for a block
FEWEST_ONSETS = 8  # tiles of a block at the mean node: fewer locate nothing by themselves
CROWD, CROWD_M = 5, 8.0  # so many sources in one window, so near to one of them, may mask others

IN_PART = "it was found only in a part of the recording, where another position may fit by chance"

Locate = Callable[[Window], Finding]


def newest_sources(window: Window, locate: Locate) -> Finding:
    """From the last block, in which a walker has moved least; if unsure, the whole window."""
    block = window.last_block
    found = locate(block)
    if _confidence(found) >= LIKELY or window.blocks == 1 or not any(block.tiles.values()):
        return found
    whole = locate(window)
    whole = replace(whole, sources=tuple(s for s in whole.sources if _lasts(s, block.frames)))
    # A walker leaves a doubtful trace of where it was, so the whole must be sure to overrule.
    return whole if not found.sources or _confidence(whole) >= SURE else found


def still_sources(window: Window, locate: Locate) -> Iterator[Finding]:
    """From the whole window; and then from each half, for as long as some may have been missed."""
    yield (found := locate(window))
    if window.blocks > 1 and (_is_crowded(found) or _has_stray_onsets(window, found)):
        for half in window.halves():
            yield from still_sources(half, locate)


def second_finds(parts: Iterable[Finding]) -> Iterator[Source]:
    """The likely sources, at half their odds: a further search is a further chance to be lucky."""
    likely = (source for found in parts for source in found.sources if source.confidence >= LIKELY)
    return (doubted(source, 1 / (2 - source.confidence), IN_PART) for source in likely)


def _confidence(found: Finding) -> float:
    return max((source.confidence for source in found.sources), default=-1)


def _is_crowded(found: Finding) -> bool:
    positions = [source.position for source in found.sources]
    return any(sum(math.dist(a, b) < CROWD_M for b in positions) >= CROWD for a in positions)


def _lasts(source: Source, frames: int) -> bool:
    """Whether a window's source is known to sound in these last frames."""
    activity = source.activity
    return activity is not None and bool(activity[-frames:].mean() > FRESH_SHARE * activity.mean())


def _has_stray_onsets(window: Window, found: Finding) -> bool:
    """Whether some block has onsets, but none of the sources found sounds in it."""
    if not window.tiles or any(source.activity is None for source in found.sources):
        return False
    risen = np.concatenate([*window.onsets.values()])
    block_tiles = window.encoding.block_frames * window.encoding.bands
    onsets = np.bincount(risen // block_tiles, minlength=window.blocks)
    stray = onsets >= FEWEST_ONSETS * len(window.tiles)
    for source in found.sources:
        by_block = np.reshape(np.asarray(source.activity), (window.blocks, -1)).sum(axis=1)
        stray &= by_block * onsets.sum() < HEARD_SHARE * onsets * by_block.sum()
    return bool(stray.any())
