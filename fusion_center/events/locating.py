"""From one burst at one node to an event in the open."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fusion_center.events.arrival_model import ArrivalModel
from fusion_center.events.event import Event
from fusion_center.events.history import Recovered
from fusion_center.events.matching import Candidate, Template
from fusion_center.events.posterior import Posterior, posterior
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
RANGE_ERROR = 0.25  # of the range: with more, only the bearing is told
BEARING_ERROR = 0.2  # radians: a posterior that lies within this has a bearing
NO_RANGE = "it is too far from the microphones to tell its range; only the bearing holds"
FEW = "only {} microphones heard it, so little checks the position"
AMBIGUOUS = "its arrivals fit other positions too"


class Located(NamedTuple):
    """An event, and what its search knows beside.

    Attributes:
        event: As it is reported.
        reality: The probability that the nodes heard one source, from about that direction.
        lags_s: By channel, how much later than the template it came or should have come.
        template: The burst that was sought.
        shared: The part of it that other nodes sent too.
    """

    event: Event
    reality: float
    lags_s: Mapping[int, float]
    template: Template
    shared: Recovered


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

    def neighbours(self, channel: int) -> list[int]:
        """The others that are asked about a burst at this channel."""
        nearest = np.lexsort((self.layout.ranks, self._apart_m[channel]))[1:NEIGHBOURS]
        return [other for other in nearest.tolist() if self._apart_m[channel, other] < np.inf]

    def locate(
        self, burst: Recovered, channel: int, others: Sequence[int], sent: Sequence[Recovered]
    ) -> Located | None:
        """The source of a burst at a channel, if at least two others may have heard it."""
        reaches_s = {other: self._reach_s(self._apart_m[channel, other]) for other in others}
        if len(reaches_s) < 2:
            return None
        template = Template(burst, sent[channel], self._encoding, max(reaches_s.values()))
        found = {c: template.candidates(sent[c], reach_s) for c, reach_s in reaches_s.items()}
        found = {c: candidates for c, candidates in found.items() if candidates}
        shares = sorted(sum(each.probability for each in own) for own in found.values())
        if len(shares) < 2 or sum(shares[:-1]) < 0.3:
            return None
        chance = LOCAL_ODDS * math.prod(1 - sum(c.coherent for c in own) for own in found.values())
        found = {channel: [Candidate(0, 0, 1, 1)], **found}
        model = ArrivalModel(self.layout, [*found], [*found.values()], self.spacing_m)
        belief = posterior(model)
        real = belief.evidence / (belief.evidence + max(chance, 0))
        best, mass = belief.about(self.radius_m)
        far, along = _far_away(belief, model, mass)
        if far is not None:
            best, mass = far, belief.mass_about(far, self.radius_m)
        lags_s, residuals_s = self._heard(model, best, found)
        if len(lags_s) < self.layout.nodes_needed:
            return None

        position, speed = model.middle + best[:3], self.layout.speed_of_sound
        travel_s = np.linalg.norm(self.layout.microphones - position, axis=1) / speed
        left_s = best[3] / speed - travel_s[channel]
        expected_s = {c: float(left_s + travel_s[c]) for c in others}
        shared = burst[self._shared(template, {c: lags_s[c] for c in [*lags_s][1:]}, sent)]
        if not len(shared):
            return None
        onset_s = template.onset_of(shared)
        offsets = belief.draws[:, :3] - best[:3]
        # The prior's own variance is infinite, so the furthest draws count as less far.
        offsets /= np.maximum(np.hypot(*offsets[:, :2].T) / (3 * model.near_m), 1)[:, None]
        east, north, _ = position - self.layout.known_positions.mean(axis=0)
        confidence, doubt = float(real * mass), None
        if confidence < SURE:
            doubt = FEW.format(len(lags_s)) if len(lags_s) <= 4 else AMBIGUOUS
        x, y, z = position.tolist()
        event = Event(
            onset_s + left_s,
            max((shared.box[1] + 0.5) * self.hop_s, onset_s + self.hop_s) + left_s,
            (x, y, z if self.layout.height is None else self.layout.height),
            (offsets.T * belief.weights) @ offsets,
            confidence,
            self.radius_m,
            self._encoding.band_of(*shared.box[2:]),
            {c: onset_s + lags_s[c] for c in sorted(lags_s)},
            dict(sorted(residuals_s.items())),
            math.degrees(math.atan2(east, north)) % 360,
            has_range=far is None,
            doubt=doubt if far is None else NO_RANGE,
        )
        wide = belief.about(3 * self.radius_m)[1]
        return Located(event, float(real * max(wide, along)), expected_s | lags_s, template, shared)

    def _heard(
        self, model: ArrivalModel, best: Floats, found: Mapping[int, Sequence[Candidate]]
    ) -> tuple[dict[int, float], dict[int, float]]:
        """By channel, the lag of the candidate that fits, if one does, and its residual."""
        speed, lags_s, residuals_s = self.layout.speed_of_sound, {}, {}
        [expected_m] = model.lags_m(best[None])
        ratios = model.likelihoods(expected_m[None], model.errors_m[-1])[0, 0]
        for row, (channel, own) in enumerate(found.items()):
            if not row or ratios[row] > 2 * model.misses[row] + 1:
                expected_s = float(expected_m[row]) / speed
                lags_s[channel] = min((c.lag_s for c in own), key=lambda s: abs(s - expected_s))
                residuals_s[channel] = lags_s[channel] - expected_s
        return lags_s, residuals_s

    @staticmethod
    def _shared(
        template: Template, lags_s: Mapping[int, float], sent: Sequence[Recovered]
    ) -> Flags:
        """The burst's tiles that two more nodes sent too. The rest may be another source's."""
        burst, votes = template.burst, np.zeros(len(template.burst), int)
        for channel, lag_s in lags_s.items():
            least, most = template.frames_of(lag_s)
            if len(own := sent[channel].between(burst.box[0] + least, burst.box[1] + most)):
                votes += own.covers(burst, (-most, -least))
        return votes >= max(min(votes.max(), 2), 1)

    def _reach_s(self, apart_m: float) -> float:
        return float(SLOWEST * apart_m / self.layout.speed_of_sound + LEAST_REACH_S)


def _far_away(belief: Posterior, model: ArrivalModel, mass: float) -> tuple[Floats | None, float]:
    """A hypothesis at the median range, and the mass along its bearing, if only that is known."""
    across = belief.draws[:, 0] + 1j * belief.draws[:, 1]
    heading = belief.weights @ (across / np.abs(across))
    along = belief.weights * (np.abs(np.angle(across * heading.conj())) < BEARING_ERROR)
    if along.sum() <= max(mass, 0.5):
        return None, 0.0
    ranges_m = np.abs(across)
    low, middle, high = np.quantile(
        ranges_m, [0.16, 0.5, 0.84], weights=along, method="inverted_cdf"
    )
    if middle < model.radius_m or high - low < 2 * RANGE_ERROR * middle:
        return None, 0.0
    along *= np.abs(ranges_m - middle) < RANGE_ERROR * middle
    return along @ belief.draws / along.sum(), float(
        belief.weights @ (np.abs(np.angle(across * heading.conj())) < BEARING_ERROR)
    )
