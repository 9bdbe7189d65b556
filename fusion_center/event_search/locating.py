"""From one burst at one node to an event in the open."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fusion_center.event_search.arrival_model import ArrivalModel
from fusion_center.event_search.clock_quality import ClockQuality, Fit
from fusion_center.event_search.history import Recovered
from fusion_center.event_search.matching import Candidate, Template
from fusion_center.event_search.posterior import posteriors
from fusion_center.events.event import Event
from fusion_center.localization.confidence import SURE
from protocol.arrays import Flags, Floats
from protocol.codec.encoding import SAMPLE_RATE, Encoding
from protocol.layout import Layout

NEIGHBOURS = 12  # nodes that locate a sound: the one that heard it best, and those nearest to it
SLOWEST = 1.15  # a lag over that of the straight path, with cold air, a headwind and a detour
LEAST_REACH_S = 0.02  # so that a compact array's onsets still show their peak
# `radius_m` is a fifteenth of the spacing. What buildings and wind add grows more slowly than the
# spacing, so it stops at 18 m, and goes on only where a fortieth is more.
RADIUS_SHARE, WIDE_RADIUS_SHARE, RADII_M = 1 / 15, 1 / 40, (0.5, 18.0)
LOCAL_ODDS = 1.0  # that a burst which no phase ties to other nodes is rain or a twig at this one
SHARED = 0.5  # of the nodes that heard a sound send each of its tiles
LEAST_SECOND = 0.3  # the nodes expected to have heard it, beside the template's and the next best
DEAF, AS_NEAR = 0.3, 1.2  # the odds that a node misses what one about as far away has heard
BEARING_POWER = 3  # on the mass along a bearing, which chance gives more easily than a position
ROUGHLY = 3.0  # radii, within which a source is the one that was meant
FURTHEST = 3.0  # times the usual range: the prior's own variance is infinite
MISTIMED_RATIO = 0.7  # of good clocks against poor: with few nodes it is near 1, which says nothing
FEW_NODES = 4  # leave at most one arrival to check the others by
NO_RANGE = "it is too far from the microphones to tell its range; only the bearing holds"
FEW = "only {} microphones heard it, so little checks the position"
MISTIMED = "the arrivals misfit: the clocks may be milliseconds apart, or the positions misstated"
AMBIGUOUS = "its arrivals fit other positions too"


class Located(NamedTuple):
    """An event, and what its search knows beside.

    Attributes:
        event: As it is reported.
        reality: The probability that the nodes heard one source, from about that direction.
        lags_s: By channel, how much later than the template it came or should have come.
        template: The burst that was sought.
        shared: The part of it that other nodes sent too.
        fit: What it tells of the clocks.
    """

    event: Event
    reality: float
    lags_s: Mapping[int, float]
    template: Template
    shared: Recovered
    fit: Fit


class Locator:
    """Locates bursts at one site. `radius_m` and the errors expected follow the site's spacing."""

    def __init__(self, layout: Layout, encoding: Encoding) -> None:
        self.layout, self._encoding = layout, encoding
        self.hop_s = encoding.hop_samples / SAMPLE_RATE
        placed = np.array([name not in layout.unplaced for name in layout.names], bool)
        apart_m = np.linalg.norm(layout.microphones[:, None] - layout.microphones, axis=2)
        apart_m[~placed], apart_m[:, ~placed] = np.inf, np.inf
        self._apart_m = apart_m
        nearest_m = np.sort(apart_m[placed])[:, : min(NEIGHBOURS, placed.sum())]
        # To the second nearest, as recorders often stand in pairs.
        self.spacing_m = float(np.median(nearest_m[:, :3][:, -1])) if nearest_m.size else 0.0
        self.reach_s = self._reach_s(nearest_m.max(initial=0))
        least_m, usual_m = RADII_M
        most_m = max(usual_m, WIDE_RADIUS_SHARE * self.spacing_m)
        self.radius_m = float(f"{np.clip(RADIUS_SHARE * self.spacing_m, least_m, most_m):.2g}")
        self.clocks = ClockQuality(ROUGHLY * self.radius_m)

    def neighbours(self, channel: int) -> list[int]:
        """The others that are asked about a burst at this channel."""
        nearest = np.lexsort((self.layout.ranks, self._apart_m[channel]))[1:NEIGHBOURS]
        return [other for other in nearest.tolist() if self._apart_m[channel, other] < np.inf]

    def reach_among(self, channels: Sequence[int]) -> float:
        """The longest lag between these channels in seconds, or any that are asked if too few."""
        if len(channels) < self.layout.nodes_needed:
            return self.reach_s
        return self._reach_s(self._apart_m[np.ix_(channels, channels)].max())

    def locate(
        self, burst: Recovered, channel: int, others: Sequence[int], sent: Sequence[Recovered]
    ) -> Located | None:
        """The source of a burst at a channel, if at least two others may have heard it."""
        if len(others) + 1 < self.layout.nodes_needed:
            return None
        reaches_s = {other: self._reach_s(self._apart_m[channel, other]) for other in others}
        template = Template(burst, sent[channel], self._encoding, max(reaches_s.values()))
        found = {c: own for c, s in reaches_s.items() if (own := template.candidates(sent[c], s))}
        shares = sorted(sum(each.probability for each in own) for own in found.values())
        if sum(shares[:-1]) < LEAST_SECOND:
            return None
        local = LOCAL_ODDS * math.prod(1 - sum(c.coherent for c in own) for own in found.values())
        found = {channel: [Candidate(0, 0, 1, 1)], **found}
        model = ArrivalModel(self.layout, [*found], [*found.values()], self.spacing_m)
        belief, mistimed = posteriors(model)
        best, near = belief.about(self.radius_m)
        roughly = belief.mass_about(best, ROUGHLY * self.radius_m)
        if far := belief.along_bearing(model.radius_m, near):
            best, roughly = far[0], far[1] ** BEARING_POWER
        lags_s, residuals_s = self._heard(model, best, found)
        shared = burst[self._shared(template, {c: lags_s[c] for c in [*lags_s][1:]}, sent)]
        if len(lags_s) < self.layout.nodes_needed or not len(shared):
            return None

        position, speed = model.middle + best[:3], self.layout.speed_of_sound
        travel_s = np.linalg.norm(self.layout.microphones - position, axis=1) / speed
        onset_s, left_s = template.onset_of(shared), float(best[3] / speed - travel_s[channel])
        east, north, _ = position - self.layout.known_positions.mean(axis=0)
        x, y, z = position.tolist()
        furthest_s = travel_s[[*lags_s]].max()
        deaf = sum(c not in lags_s and travel_s[c] < furthest_s * AS_NEAR for c in others)
        evidence = belief.evidence * DEAF**deaf
        is_one_source = evidence / (evidence + max(local, 0) + 1e-300)
        poor = self.clocks.poor(fit := Fit((x, y), belief.evidence / mistimed.evidence))
        mass = near - poor * max(near - mistimed.mass_about(best, self.radius_m), 0)
        confidence = float(is_one_source * mass)
        event = Event(
            onset_s + left_s,
            max((shared.box[1] + 0.5) * self.hop_s, onset_s + self.hop_s) + left_s,
            (x, y, z if self.layout.height is None else self.layout.height),
            belief.covariance(best, FURTHEST * model.near_m),
            confidence,
            self.radius_m,
            self._encoding.band_of(*shared.box[2:]),
            {c: onset_s + lags_s[c] for c in sorted(lags_s)},
            dict(sorted(residuals_s.items())),
            math.degrees(math.atan2(east, north)) % 360,
            has_range=not far,
            doubt=NO_RANGE if far else _doubt(confidence, len(lags_s), self.clocks.ratio(fit)),
        )
        due_s = {c: float(left_s + travel_s[c]) for c in others}
        return Located(event, is_one_source * roughly, due_s | lags_s, template, shared, fit)

    def _heard(
        self, model: ArrivalModel, best: Floats, found: Mapping[int, Sequence[Candidate]]
    ) -> tuple[dict[int, float], dict[int, float]]:
        """By channel, the lag of the candidate that fits, if one does, and its residual."""
        speed, lags_s, residuals_s = self.layout.speed_of_sound, {}, {}
        error_s = model.errors_m[-1] / speed
        [expected_m] = model.lags_m(best[None])
        ratios = model.likelihoods(expected_m[None], model.errors_m[-1])[0, 0]
        for row, (channel, own) in enumerate(found.items()):
            # The fit must be likelier than a miss, and than a candidate that lies anywhere.
            if not row or ratios[row] > 2 * model.misses[row] + 1:
                expected_s = float(expected_m[row]) / speed
                lags_s[channel] = max(own, key=partial(_density, expected_s, error_s)).lag_s
                residuals_s[channel] = lags_s[channel] - expected_s
        return lags_s, residuals_s

    @staticmethod
    def _shared(
        template: Template, lags_s: Mapping[int, float], sent: Sequence[Recovered]
    ) -> Flags:
        """The burst's tiles that most nodes sent too. The rest may be another source's."""
        burst, votes = template.burst, np.zeros(len(template.burst), int)
        for channel, lag_s in lags_s.items():
            least, most = template.frames_of(lag_s)
            if len(own := sent[channel].between(burst.box[0] + least, burst.box[1] + most)):
                votes += own.covers(burst, (-most, -least))
        return votes >= max(min(votes.max(), max(2, SHARED * len(lags_s))), 1)

    def _reach_s(self, apart_m: float) -> float:
        return float(SLOWEST * apart_m / self.layout.speed_of_sound + LEAST_REACH_S)


def _density(expected_s: float, error_s: float, candidate: Candidate) -> float:
    """Cauchy's, so that the nearest wins where all are far."""
    error_s = math.hypot(error_s, candidate.deviation_s)
    return candidate.probability * error_s / (error_s**2 + (candidate.lag_s - expected_s) ** 2)


def _doubt(confidence: float, heard: int, good_clocks_ratio: float) -> str | None:
    if confidence >= SURE:
        return None
    if good_clocks_ratio < MISTIMED_RATIO:
        return MISTIMED
    return FEW.format(heard) if heard <= FEW_NODES else AMBIGUOUS
