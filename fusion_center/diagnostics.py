"""Faults that show in a microphone's meter readings, and how long each fault lasts."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from statistics import median
from typing import NamedTuple

import numpy as np

from fusion_center.link_stats import LinkStats
from fusion_center.localization.groups import GROUP_CHANNELS, MOST_CHANNELS, earshot_m
from fusion_center.localization.path_model import DIFFUSE_M
from fusion_center.stages import Source, Window
from protocol.arrays import Flags, Floats, Integers
from protocol.layout import Layout
from protocol.messages.packet import SILENCE_DB

QUIETER_DB = 18  # than the median: more than distance explains, as reverberation evens levels out
LOUDER_DB = 22  # than the median: more than a microphone a hand's breadth from the source
DEAD_DB = 60  # below the median: under any working microphone's own noise
CLIPPED_PERMILLE = 8  # unclipped speech and noise keep a few samples in a thousand near the peak
PERIODIC_CLIPPED_PERMILLE = 50  # a held note keeps more there, and so does a vowel from close by
DRY_DB = 3  # over the reverberation alone: from here on, most of a channel's sound is direct
NEAREST_M = 0.25  # to a source: its position is not known well enough to expect more gain
CLIPPED_FACTOR = 6  # times the share of the next flattest: tones are flat at many microphones
MANY_RISES = 25  # at three channels in four: then even a distant one has some
MANY_ONSETS = 4  # frames with such rises: a lone clap may precede the first frame of one channel
DEAF_SHARE = 0.03  # of the rises at those
FAULTY_SHARE = 0.4  # of the votes: a faint window misses a fault more often than it invents one
LEAST_VOTES = 1  # one block blames nobody
LASTING_S = 10.0  # a fault that went away is reported if it stood this long, or half the time
MEMORY = 0.9  # of a vote that is left after each window with sound: about five seconds' worth
NO_SIGNAL = "dead: it gives no signal"


class _Proximity(NamedTuple):
    """What the located sources lead one to expect of each channel, `(channels,)`."""

    gains_db: Floats  # of the direct sound from the nearest one, over the reverberation alone
    is_distant: Flags  # out of earshot of them all

    @classmethod
    def of(cls, layout: Layout, sources: Sequence[Source]) -> "_Proximity":
        gains_db, is_distant = np.zeros(len(layout.names)), np.zeros(len(layout.names), bool)
        for room in layout.rooms:
            if positions := [source.position for source in sources if source.room == room.name]:
                gaps_m = np.linalg.norm(
                    room.layout.microphones - np.array(positions)[:, None], axis=2
                )
                nearest_m = np.maximum(gaps_m.min(axis=0), NEAREST_M)
                gains_db[room.channels] = 10 * np.log10(1 + (DIFFUSE_M / nearest_m) ** 2)
                is_distant[room.channels] = np.all([own > earshot_m(own) for own in gaps_m], axis=0)
        return cls(gains_db, is_distant)


def meter_faults(window: Window, layout: Layout, sources: Sequence[Source]) -> dict[int, str]:
    """What is wrong with each channel whose readings stand apart from its neighbours'.

    Its distance from the sources may explain them instead.
    """
    proximity = _Proximity.of(layout, sources)
    groups = (_standing_apart(window, group, layout, proximity) for group in neighbours(layout))
    return {channel: fault for faults in groups for channel, fault in faults.items()}


def silent(links: Sequence[LinkStats]) -> dict[int, str]:
    """The channels whose last block was digital silence. Outdoors, no other level is a fault."""
    return {c: NO_SIGNAL for c, link in enumerate(links) if link.level_db == SILENCE_DB}


@lru_cache(maxsize=4)
def neighbours(layout: Layout) -> list[list[int]]:
    """The channels, in groups that hear much the same: each room's, or those of a part of it."""

    def halved(channels: Integers, most: int) -> list[list[int]]:
        """As in a k-d tree."""
        if len(channels) <= most:
            return [channels.tolist()] if len(channels) else []
        positions = layout.microphones[channels]
        order = np.lexsort((layout.ranks[channels], positions[:, np.ptp(positions, 0).argmax()]))
        halves = np.array_split(channels[order], 2)
        return [group for half in halves for group in halved(half, GROUP_CHANNELS)]

    return [group for room in layout.rooms for group in halved(room.channels, MOST_CHANNELS)]


def _standing_apart(
    window: Window, channels: list[int], layout: Layout, proximity: _Proximity
) -> dict[int, str]:
    sent = {channel: window.packets[channel] for channel in channels if channel in window.packets}
    blocks: dict[int, dict[int, int]] = {}
    for channel, packets in sent.items():
        for packet in packets:
            blocks.setdefault(packet.block, {})[channel] = packet.level_db
    risen = {channel: window.onsets[channel] for channel in channels if channel in window.onsets}
    by_channel = [risen.get(channel, np.zeros(0, int)) for channel in channels]
    usual = sorted(map(len, by_channel))[len(channels) // 4]
    onsets = median(len(np.unique(numbers // window.encoding.bands)) for numbers in by_channel)
    faults = {
        channel: "noise only: it misses what the others hear"
        for channel, numbers in risen.items()
        if usual >= MANY_RISES
        and onsets >= MANY_ONSETS
        and len(numbers) < DEAF_SHARE * usual
        and not proximity.is_distant[channel]
        and window.encoding.scheme.marks_onsets
    }
    offsets_db: dict[int, list[float]] = {}
    flats = {c: np.mean([p.flat_permille for p in packets]) for c, packets in sent.items()}
    if len(flats) >= layout.nodes_needed:
        usual_flat = sorted(flats.values())[-2 - len(flats) // 6]  # a few may clip at once
        for channel, flat in flats.items():
            is_periodic = onsets < MANY_ONSETS or proximity.gains_db[channel] > DRY_DB
            least = PERIODIC_CLIPPED_PERMILLE if is_periodic else CLIPPED_PERMILLE
            if flat > max(least, CLIPPED_FACTOR * usual_flat):
                faults[channel] = "clipping: lower its gain"
    for readings in blocks.values():
        if len(readings) < layout.nodes_needed:
            continue
        usual_db = median(readings.values())
        for channel, level_db in readings.items():
            offsets_db.setdefault(channel, []).append(level_db - usual_db)
    for channel, offsets in offsets_db.items():
        offset_db = median(offsets)
        if offset_db < -DEAD_DB:
            faults[channel] = NO_SIGNAL
        elif not -QUIETER_DB <= offset_db <= LOUDER_DB + proximity.gains_db[channel]:
            side = "above" if offset_db > 0 else "below"
            faults[channel] = f"level {abs(offset_db):.0f} dB {side} the rest: check its gain"
    return faults


class FaultTally:
    """Names a channel while it is at fault in about half of the recent windows that it heard."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._groups = layout, np.full(len(layout.names), -1)
        for number, channels in enumerate(neighbours(layout)):
            self._groups[channels] = number
        self._windows, self._votes = np.zeros((2, len(layout.names)))
        self._latest: dict[int, str] = {}

    def add(self, faults: Mapping[int, str], sources: Sequence[Source]) -> None:
        heard = [*faults, *(c for source in sources for c in self._nearest(source))]
        judged = np.isin(self._groups, self._groups[heard])
        self._windows[judged] = MEMORY * self._windows[judged] + 1
        self._votes[judged] *= MEMORY
        self._votes[[*faults]] += 1
        self._latest |= faults

    @property
    def faults(self) -> dict[int, str]:
        named = self._votes > np.maximum(FAULTY_SHARE * self._windows, LEAST_VOTES)
        return {channel: fault for channel, fault in self._latest.items() if named[channel]}

    def _nearest(self, source: Source) -> Integers:
        """The channel of its room that is nearest to it, if there is any."""
        room = next((r for r in self._layout.rooms if r.name == source.room), self._layout.rooms[0])
        gaps_m = np.linalg.norm(room.layout.microphones - source.position, axis=1)
        return np.asarray(room.channels[gaps_m.argsort()[:1]])


class FaultHistory:
    """The faults of a whole recording: those at its end, and those that lasted a while before."""

    def __init__(self) -> None:
        self._latest: dict[int, _Spell] = {}
        self._longest: dict[int, _Spell] = {}
        self._end_s = 0.0

    def add(self, faults: Mapping[int, str], start_s: float, end_s: float) -> None:
        """The faults of the next window."""
        starts_s = {channel: spell.start_s for channel, spell in self._latest.items()}
        self._latest = {c: _Spell(f, starts_s.get(c, start_s), end_s) for c, f in faults.items()}
        for channel, spell in self._latest.items():
            if spell.length_s >= self._longest.get(channel, spell).length_s:
                self._longest[channel] = spell
        self._end_s = end_s

    def lasting(self) -> dict[int, str]:
        """By channel. One that held for only a part of the time says which part."""
        least_s = min(LASTING_S, self._end_s / 2)
        spells = self._latest | {c: s for c, s in self._longest.items() if s.length_s >= least_s}
        return {
            channel: spell.fault
            if spell.length_s > self._end_s - least_s
            else f"{spell.fault} (from {spell.start_s:.0f} s to {spell.end_s:.0f} s)"
            for channel, spell in spells.items()
        }


class _Spell(NamedTuple):
    fault: str
    start_s: float
    end_s: float

    @property
    def length_s(self) -> float:
        return self.end_s - self.start_s
