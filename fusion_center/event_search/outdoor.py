"""Finds the events in the open, block by block, in bounded memory. No I/O."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fusion_center.event_search.arrival_model import warm_up
from fusion_center.event_search.clock_slips import LONGEST_SLIP_S, ClockSlips
from fusion_center.event_search.history import EXPLAINED, GAP_FRAMES, RISEN_POWER, TRIED, Recovered
from fusion_center.event_search.locating import Located, Locator
from fusion_center.event_search.matching import CONTEXT_S
from fusion_center.events.detection import Span
from fusion_center.events.event import LONGEST_EVENT_S, PAUSE_S, Event, joined
from fusion_center.localization.confidence import LIKELY, SURE
from fusion_center.stages import Spectra
from protocol.codec.encoding import Encoding
from protocol.errors import InputError
from protocol.layout import Layout

LEAST_POWER = 100.0  # of a burst's tiles: four clear ones, or more than noise sends together
LONGEST_BURST_S = 2.5  # a longer sound is located in parts
PART_S = 0.4  # of a burst, that is tried alone if the whole gives no likely position
MOST_PART = 0.8  # of the burst's power: with more, the part would give the same answer
LONG_S = 0.6  # a burst that lasts this long may repeat itself
OPINIONS = 2  # other nodes' bursts that are tried, if such a one gives no sure position
REMNANT = 0.7  # the confidence below which an event beside a surer one is the rest of that sound
REMNANT_S = 1.0  # between the two: half a trill may have gone unsent for lack of bytes
NEAR_BANDS = 2  # to either side of a sound's tiles, into which it leaks
TEMPLATES = 2  # microphones that are tried for a detection
BRIEFER = 3.0  # times: detections of one sound differ less in length
SAME_SIGMAS = 3.0  # between an unsure position and another of the same source
CUT_FRAMES = 3  # at a recording's start: a sound that was on seems to begin there at all nodes
ECHOES_S = 0.25  # after a sound, what rises in its bands is its echoes
REAL = 0.4  # an event that is less likely than this to be one source is not reported


def require_onsets(encoding: Encoding) -> None:
    if not encoding.scheme.marks_onsets:
        raise InputError("Whole frames locate nothing outdoors: use the default preset.")


class OutdoorEvents:
    """Takes the strongest burst that is not yet explained, locates it, and removes its tiles.

    With spans it locates the sound in each of them instead.
    """

    def __init__(
        self, layout: Layout, encoding: Encoding, spans: Sequence[Span] | None = None
    ) -> None:
        require_onsets(encoding)
        warm_up()
        self._encoding, self._locator = encoding, Locator(layout, encoding)
        self._nothing = Recovered.of(np.zeros((0, 1, encoding.tile_bins), np.complex64), 0)
        self._sent = [self._nothing for _ in layout.names]
        self._slips = ClockSlips(self._locator, encoding)
        self._open: list[Event] = []
        self._given: deque[Event] = deque(maxlen=8)  # the latest that were completed
        self._searched = self._newest = -(2**62)  # frames
        self._waiting = self._frames(self._locator.reach_s + CONTEXT_S)
        self._answers: deque[tuple[float, Located]] = deque(maxlen=16)
        self._has_spans = spans is not None
        self._spans = sorted(enumerate(spans or ()), key=lambda item: -_end_s(item[1]))

    @property
    def faults(self) -> dict[int, str]:
        """By channel, each clock that is off by whole seconds."""
        return self._slips.faults

    def add(self, spectra: Spectra, first_frame: int) -> list[Event]:
        """Take the next block; give the events that no later sound can add to."""
        frames, hop_s = spectra.values.shape[1], self._locator.hop_s
        oldest_s = (first_frame - 2 * self._waiting) * hop_s - LONGEST_BURST_S - 2 * LONGEST_SLIP_S
        oldest = math.floor(oldest_s / hop_s)
        cut = max(CUT_FRAMES - first_frame, 0)
        for channel, values in zip(spectra.channels, spectra.values, strict=True):
            tiles = values.reshape(frames, -1, self._encoding.tile_bins)
            kept = self._sent[channel].between(oldest, first_frame - 1)
            self._sent[channel] = kept + Recovered.of(tiles[cut:], first_frame + cut)
        self._newest = first_frame + frames - 1
        self._slips.check(self._sent, self._newest * hop_s)
        ready = self._newest - self._waiting
        return self._answered(ready * hop_s) if self._has_spans else self._completed(ready)

    def finish(self) -> list[Event]:
        """The events that are left when the sound ends."""
        if self._has_spans:
            events = self._answered(math.inf)
        else:
            events = [*self._completed(self._newest + GAP_FRAMES), *self._open]
        self._slips.check(self._sent, math.inf)
        self._open = []
        return sorted(events, key=lambda event: event.start_s)

    def _answered(self, ready_s: float) -> list[Event]:
        events = []
        while self._spans and _end_s(self._spans[-1][1]) <= ready_s:
            number, span = self._spans.pop()
            if event := self._at(span):
                events.append(replace(event, span=number))
        return events

    def _completed(self, ready: int) -> list[Event]:
        for event in self._search(ready):
            self._keep(event)
        self._searched = ready - GAP_FRAMES - self._frames(LONGEST_BURST_S)
        untried = (s.between(self._searched, self._newest) for s in self._sent)
        firsts = [int(s.frames[new.argmax()]) for s in untried if (new := s.is_seed).any()]
        # No event that is still to be found starts before this.
        next_s = min([ready, *firsts]) * self._locator.hop_s - self._locator.reach_s
        self._open.sort(key=lambda event: event.start_s)
        done = [event for event in self._open if event.end_s + PAUSE_S < next_s]
        self._open = [event for event in self._open if event not in done]
        self._given += done
        return done

    def _at(self, span: Span) -> Event | None:
        """The event of a detection, whatever else was found."""
        hop_s, locator = self._locator.hop_s, self._locator
        frames = math.floor(span.start_s / hop_s), math.ceil(_end_s(span) / hop_s)
        bands = self._encoding.bands_in(span.band_hz)
        channels = span.channels or range(len(self._sent))
        boxes = {c: self._sent[c].between(*frames).in_bands(*bands) for c in channels}
        boxes = {c: self._without_briefer(box, c, span) for c, box in boxes.items()}
        # The times may be those at any microphone. The clearest makes the best template.
        clearest = sorted(boxes, key=lambda c: -(boxes[c].powers - 1).sum())
        for channel in [c for c in clearest if len(boxes[c])][:TEMPLATES]:
            others = [c for c in span.channels or () if c != channel]
            if len(others) + 1 < locator.layout.nodes_needed:
                others = locator.neighbours(channel)
            if located := self._located(boxes[channel], channel, others)[1]:
                self._answers.append((span.end_s - span.start_s, located))
                locator.clocks.add(located.fit)
                return located.event
        return None

    def _without_briefer(self, tiles: Recovered, channel: int, span: Span) -> Recovered:
        """A detection that is much briefer than this one, and within it, is another source."""
        for length_s, other in self._answers:
            if BRIEFER * length_s < span.end_s - span.start_s and channel in other.lags_s:
                tiles = tiles[~other.shared.covers(tiles, self._wake(other, channel), NEAR_BANDS)]
        return tiles

    def _search(self, ready: int) -> Iterator[Event]:
        bursts = {c: self._strongest(c, ready) for c in range(len(self._sent))}
        while any(bursts.values()):
            channel = max(bursts, key=lambda c: bursts[c].powers.sum())
            others = self._locator.neighbours(channel)
            tried, located = self._located(bursts[channel], channel, others)
            if located and located.event.confidence < SURE:
                located = self._second_opinion(bursts, channel) or located
            if located:
                for c in located.lags_s:
                    self._mark(located.shared, c, EXPLAINED, self._wake(located, c), NEAR_BANDS)
                self._locator.clocks.add(located.fit)
                yield located.event
            else:
                self._mark(tried, channel, TRIED)
            bursts |= {
                c: self._strongest(c, ready) for c in (located.lags_s if located else [channel])
            }

    def _second_opinion(self, bursts: dict[int, Recovered], channel: int) -> Located | None:
        """A sure source of the same long sound, from the next strongest nodes' bursts.

        A node that spent its bytes early on a trill has a burst that matches at each note.
        """
        first, last, *_ = bursts[channel].box
        if last - first < self._frames(LONG_S):
            return None
        near = [c for c in self._locator.neighbours(channel) if len(bursts[c].between(first, last))]
        for other in sorted(near, key=lambda c: -bursts[c].powers.sum())[:OPINIONS]:
            located = self._located(bursts[other], other, self._locator.neighbours(other))[1]
            if located and located.event.confidence >= SURE:
                return located
        return None

    def _located(
        self, burst: Recovered, channel: int, others: Sequence[int]
    ) -> tuple[Recovered, Located | None]:
        """The tiles that were tried, and their source if it is real.

        A long burst may be several sources, of which its strongest part is more likely one.
        """
        best, part = None, burst.strongest(self._frames(PART_S))
        rises = burst.powers.mean() > RISEN_POWER  # a held note needs all its length
        divides = rises and part.powers.sum() < MOST_PART * burst.powers.sum()
        for tiles in (burst, part) if divides else (burst,):
            located = self._locator.locate(tiles, channel, others, self._sent)
            if located and located.reality >= REAL:
                best = max(best or located, located, key=lambda each: each.event.confidence)
                if best.event.confidence >= LIKELY:
                    break
        if best:
            self._slips.add(best, channel, self._sent)
        return tiles, best

    def _strongest(self, channel: int, ready: int) -> Recovered:
        """Of the bursts that have ended by this frame, or are long. Faint ones are dropped."""
        sent, longest = (
            self._sent[channel].between(self._searched, ready),
            self._frames(LONGEST_BURST_S),
        )
        best, most = self._nothing, 0.0
        for tiles in sent.bursts():
            first, last = sent.frames[tiles[[0, -1]]]
            if last > ready - GAP_FRAMES and first > ready - longest:
                continue
            tiles = tiles[sent.frames[tiles] <= first + longest]
            if (power := sent.powers[tiles].sum()) < LEAST_POWER:
                sent.states[tiles] = TRIED
            elif power > most:
                best, most = sent[tiles], power
        return best

    def _wake(self, located: Located, channel: int) -> tuple[int, int]:
        """The frames after each of its tiles in which a channel has that sound or its echoes."""
        least, most = located.template.frames_of(located.lags_s[channel])
        return least - 1, most + self._frames(ECHOES_S)

    def _mark(
        self,
        tiles: Recovered,
        channel: int,
        state: int,
        frames: tuple[int, int] = (0, 0),
        bands: int = 0,
    ) -> None:
        sent = self._sent[channel].between(tiles.box[0] + frames[0], tiles.box[1] + frames[1])
        sent.states[tiles.covers(sent, frames, bands) & (sent.states < state)] = state

    def _keep(self, event: Event) -> None:
        for other in [other for other in self._open if _are_one(event, other)]:
            self._open.remove(other)
            event = joined(other, event)
        self._open.append(event)
        others = [*self._open, *self._given]
        self._open = [a for a in self._open if not any(_is_remnant(a, b) for b in others)]

    def _frames(self, seconds: float) -> int:
        return math.ceil(seconds / self._locator.hop_s)


def _end_s(span: Span) -> float:
    return min(span.end_s, span.start_s + LONGEST_EVENT_S)


def _is_remnant(event: Event, of: Event) -> bool:
    """Whether it is unsure, and lies in the band of a surer event and at its side in time."""
    if event.confidence >= min(of.confidence, REMNANT):
        return False
    (low_hz, high_hz), (lowest_hz, highest_hz) = event.band_hz, of.band_hz
    is_inside = min(high_hz, highest_hz) - max(low_hz, lowest_hz) > (high_hz - low_hz) / 2
    return is_inside and max(event.start_s, of.start_s) - min(event.end_s, of.end_s) < REMNANT_S


def _are_one(a: Event, b: Event) -> bool:
    """Whether they follow each other closely, and either's uncertainty takes in the other."""
    if max(a.end_s, b.end_s) - min(a.start_s, b.start_s) > LONGEST_EVENT_S:
        return False
    if max(a.start_s, b.start_s) - min(a.end_s, b.end_s) > PAUSE_S:
        return False
    offset = np.subtract(a.position, b.position)[:2]
    if math.hypot(*offset) < a.radius_m:
        return True
    covariance = (a.covariance + b.covariance)[:2, :2]
    is_unsure = min(a.confidence, b.confidence) < SURE
    return is_unsure and bool(offset @ np.linalg.solve(covariance, offset) < SAME_SIGMAS**2)
