"""Indoors, an event is a stretch in which one track sounds at one position."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fusion_center.events.detection import Span
from fusion_center.events.event import LONGEST_EVENT_S, PAUSE_S, Event, joined
from fusion_center.localization.confidence import REPORTED
from fusion_center.stages import Source, Window
from protocol.codec.encoding import SAMPLE_RATE
from protocol.layout import Layout

ACTIVE_SHARE = 0.1  # of a source's best frame: below lie its reverberation and chance
MOVED_M = 0.5  # a track that has gone further begins a new event
BAND_QUANTILES = (0.02, 0.98)  # of the tiles' weight: the rest are stray


class IndoorEvents:
    """Joins the tracker's sources into events. With spans, each gets the surest one within it."""

    def __init__(self, layout: Layout, spans: Sequence[Span] | None = None) -> None:
        self.faults: dict[int, str] = {}
        self._layout, self._spans = layout, spans
        self._open: dict[int, Event] = {}  # by track, or by span

    def add(self, window: Window, sources: Sequence[Source]) -> list[Event]:
        """Take a block and its tracked sources; give the events that have ended."""
        done = []
        for source in sources:
            for event in self._stretches(window, source) if source.confidence >= REPORTED else ():
                if self._spans is not None:
                    self._offer(event, self._spans)
                elif (last := self._open.get(source.id)) and _goes_on(last, event):
                    self._open[source.id] = joined(last, event)
                else:
                    done += [last] if last else []
                    self._open[source.id] = event
        if self._spans is None:
            now_s = window.frame_times_s[-1]
            ended = [key for key, event in self._open.items() if event.end_s + PAUSE_S < now_s]
            done += map(self._open.pop, ended)
        return sorted(done, key=lambda event: event.start_s)

    def finish(self) -> list[Event]:
        """The events that are left when the sound ends."""
        events, self._open = self._open.values(), {}
        return sorted(events, key=lambda event: event.start_s)

    def _offer(self, event: Event, spans: Sequence[Span]) -> None:
        for number, span in enumerate(spans):
            if event.start_s > span.end_s or event.end_s < span.start_s:
                continue
            low_hz, high_hz = span.band_hz or event.band_hz
            if event.band_hz[0] > high_hz or event.band_hz[1] < low_hz:
                continue
            own = replace(event, span=number)
            best = self._open.setdefault(number, own)
            if math.dist(best.position, own.position) < MOVED_M:
                self._open[number] = joined(best, own)
            elif own.confidence > best.confidence:
                self._open[number] = own

    def _stretches(self, window: Window, source: Source) -> list[Event]:
        """The runs of the block's frames in which the source sounds."""
        encoding, times_s = window.encoding, window.frame_times_s
        hop_s = encoding.hop_samples / SAMPLE_RATE
        activity = np.ones(window.frames) if source.activity is None else source.activity
        [active] = (activity[-window.frames :] > ACTIVE_SHARE * activity.max()).nonzero()
        travel_s = np.linalg.norm(self._layout.microphones - source.position, axis=1)
        travel_s /= self._layout.speed_of_sound
        channels, residuals_s = np.array([*window.tiles]), np.zeros(len(window.tiles))
        if source.paths and len(source.paths.channels):
            channels = source.paths.channels
            residuals_s = source.paths.delays_s - travel_s[channels]
            residuals_s -= residuals_s.mean()
        events = []
        for run in np.split(active, np.flatnonzero(np.diff(active) * hop_s > PAUSE_S) + 1):
            if not len(run):
                continue
            start_s, end_s = (
                times_s[run[[0, -1]]] - travel_s[channels].mean() + [-hop_s / 2, hop_s / 2]
            )
            arrivals_s = start_s + travel_s[channels] + residuals_s
            events.append(
                Event(
                    float(start_s),
                    float(end_s),
                    source.position,
                    source.covariance,
                    source.confidence,
                    source.radius_m,
                    _band_hz(window, run.tolist()),
                    dict(zip(channels.tolist(), arrivals_s.tolist(), strict=True)),
                    dict(zip(channels.tolist(), residuals_s.tolist(), strict=True)),
                    doubt=source.doubt,
                    room=source.room,
                )
            )
        return events


def _goes_on(last: Event, event: Event) -> bool:
    return (
        event.start_s - last.end_s <= PAUSE_S
        and event.end_s - last.start_s <= LONGEST_EVENT_S
        and math.dist(last.position, event.position) < MOVED_M
    )


def _band_hz(window: Window, frames: list[int]) -> tuple[float, float]:
    """Of what the nodes sent in these frames."""
    encoding = window.encoding
    weights = np.zeros(window.frames * encoding.bands)
    for tiles in window.tiles.values():
        weights[tiles.numbers] += tiles.levels**2
    sums = weights.reshape(window.frames, -1)[frames].sum(axis=0).cumsum()
    if not encoding.scheme.marks_onsets or not sums[-1]:
        return encoding.limits_hz
    return encoding.band_of(*sums.searchsorted(np.multiply(BAND_QUANTILES, sums[-1])).tolist())
