"""Joins detections into tracks, each with an id of its own. No I/O: time is an argument."""

import math
from collections.abc import Sequence
from dataclasses import replace
from heapq import heappop, heappush
from itertools import count

import numpy as np

from fusion_center.localization.confidence import HIT_M, LIKELY, SURE
from fusion_center.stages import Source
from fusion_center.tracking.detections import Detection
from protocol.arrays import Floats

FORGET_S = 30.0  # of silence ends a track: well past a pause in a conversation
MOST_TRACKS = 512  # four to each of the most rooms
FURTHEST_M = 8.0  # that a walker is followed through a silence; beyond, sources are unrelated
HISTORY_S = 1.2  # of detections behind a velocity: two or three blocks, and less than a turn takes
BASELINE_S = 0.15  # detections closer in time than this give no velocity
BORNE_OUT = 0.7  # a track's confidence, that a ghost which happens to recur seldom has
NEAR_M = 0.3  # detections this close are of one source, whenever they come
STEP_M = 0.8  # the furthest that a still source is followed at once; the next seat is further
FASTEST_M_S = 2.0  # a brisk walk
RISING_M_S = 0.5  # of a mouth, as someone stands up
WALKING_M_S = 0.3  # anything slower is swaying, or the error of the positions
UNKNOWN_M_S = 0.6  # a velocity's standard deviation along x and y, before there is a fit
SWAY_M_S = 0.1  # and with a fit, for a still source
TURNING = 0.35  # the share of its speed that adds to this, for one that walks
COAST_S = 1.5  # a walker keeps its course about this long
SCATTER_M = 0.05  # of a mouth about a straight course
GHOST_SHARE = 0.65  # of a walker's score: its smeared echoes leave ghosts of about half
LEVEL = np.diag([1.0, 1.0, 0.0])  # people walk on the floor
MOVED = "it was heard a moment before or after this time, and may have moved"


class Track:
    """A source's latest detections, and the straight course through them."""

    def __init__(self, number: int, first: Detection) -> None:
        self.id = number
        self.detections = [first]
        self.velocity: Floats | None = None  # in m/s
        self.speed_m_s = 0.0  # by the ground that it covers, as a turn cancels the velocity
        self.is_shown = False

    @property
    def heard_s(self) -> float:
        return self.detections[-1].time_s

    @property
    def point(self) -> Floats:
        return self.detections[-1].point

    def is_near(self, detection: Detection) -> bool:
        """Whether either might be taken for the other, or be its echo."""
        last, source = self.detections[-1].source, detection.source
        return last.room == source.room and math.dist(last.position, source.position) < FURTHEST_M

    @property
    def confidence(self) -> float:
        return max(detection.source.confidence for detection in self.detections)

    def add(self, detection: Detection) -> None:
        ordered = sorted([*self.detections, detection], key=lambda s: s.time_s)
        self.detections = [s for s in ordered if s.time_s > ordered[-1].time_s - HISTORY_S]
        times_s = np.array([s.time_s for s in self.detections])
        if np.ptp(times_s) >= BASELINE_S:
            weights = [
                math.sqrt((s.source.confidence + 1e-3) / (s.variance_m2 + SCATTER_M**2))
                for s in self.detections
            ]
            points = [s.point for s in self.detections]
            self.velocity = LEVEL @ np.polyfit(times_s - times_s[-1], points, 1, w=weights)[0]
            covered_m = math.hypot(*np.ptp(points, axis=0)[:2])
            self.speed_m_s = max(math.hypot(*self.velocity), covered_m / float(np.ptp(times_s)))
        elif self.speed_m_s > WALKING_M_S:
            self.velocity, self.speed_m_s = None, 0.0  # its course before the silence is stale

    def cost(self, detection: Detection) -> float:
        """−ln of the density of this source being seen there; infinite out of its reach."""
        likely = [s for s in self.detections if s.source.confidence >= LIKELY]
        known = min(likely or self.detections, key=lambda s: abs(s.time_s - detection.time_s))
        if math.dist(known.point, detection.point) > self._reach_m(known, detection):
            return math.inf
        shift, drift_m = self._motion(known, detection.time_s)
        covariance = known.source.covariance + detection.source.covariance
        rise_m = NEAR_M + RISING_M_S * known.gap_s(detection.time_s) + 3 * covariance[2, 2] ** 0.5
        if abs(detection.point[2] - known.point[2]) > rise_m:
            return math.inf
        covariance = covariance + drift_m**2 * LEVEL + SCATTER_M**2 * np.eye(3)
        innovation = detection.point - known.point - shift
        squared = float(innovation @ np.linalg.solve(covariance, innovation))
        # Student's t of 3 degrees, for its long tail: people turn.
        return 3 * math.log1p(squared / 3) + math.log(np.linalg.det(covariance)) / 2

    def source_at(self, time_s: float, detection: Detection) -> Source:
        """A detection carried to another time, and made as much less sure as that deserves."""
        source = detection.source
        shift, drift_m = self._motion(detection, time_s)
        x, y, z = (detection.point + shift).tolist()
        stays_near = -math.expm1(-(HIT_M**2) / (2 * drift_m**2)) if drift_m else 1.0
        confidence = source.confidence * stays_near
        return replace(
            source,
            id=self.id,
            position=(x, y, z),
            confidence=confidence,
            covariance=source.covariance + drift_m**2 * LEVEL,
            doubt=source.doubt or (MOVED if confidence < SURE <= source.confidence else None),
        )

    def _motion(self, known: Detection, time_s: float) -> tuple[Floats, float]:
        """The shift from a detection to this time, and its standard deviation along x and y."""
        if self.velocity is None:
            return np.zeros(3), UNKNOWN_M_S * known.gap_s(time_s)
        if self.speed_m_s < WALKING_M_S:
            return np.zeros(3), (SWAY_M_S + self.speed_m_s) * min(known.gap_s(time_s), COAST_S)
        elapsed_s = time_s - known.time_s
        shift = self.velocity * np.clip(elapsed_s, -COAST_S, COAST_S)
        return shift, (SWAY_M_S + TURNING * self.speed_m_s) * abs(elapsed_s)

    def _reach_m(self, known: Detection, detection: Detection) -> float:
        """How far apart two detections of this source can be. Two heard at once are two sources."""
        gap_s = max(known.gap_s(detection.time_s) - detection.spread_s, 0)
        on_course_m = self.speed_m_s * abs(detection.time_s - known.time_s)
        walked_m = NEAR_M + max(FASTEST_M_S * gap_s, on_course_m)
        likely = detection.source.confidence >= LIKELY
        is_new = self.confidence >= LIKELY and self.velocity is None and gap_s < COAST_S
        may_walk = self.speed_m_s > WALKING_M_S or is_new
        return walked_m if likely and may_walk else min(walked_m, STEP_M)


class Tracker:
    """Reports only what it has just been shown: a silent track keeps its id, and no position."""

    def __init__(self) -> None:
        self.tracks: list[Track] = []
        self._ids = count(1)

    def expected(self, time_s: float) -> tuple[Source, ...]:
        """Where each likely track would be at this time, with its confidence; the latest first."""
        return tuple(
            replace(track.source_at(time_s, track.detections[-1]), confidence=track.confidence)
            for track in self.tracks
            if track.confidence >= LIKELY
        )

    def update(self, detections: Sequence[Detection], time_s: float) -> tuple[Source, ...]:
        """Take a window's detections, strongest first; give each one's track at `time_s`."""
        self.tracks = [
            t for t in self.tracks if time_s - t.heard_s < (FORGET_S if t.is_shown else COAST_S)
        ]
        known = set(self.tracks)
        owners = self._assign(detections)
        walkers = [(s, track) for s, track in owners.items() if track.speed_m_s > WALKING_M_S]
        busy = [t for t in known if t.confidence >= LIKELY and time_s - t.heard_s < COAST_S]

        def may_be_ghost(detection: Detection) -> bool:
            source = detection.source
            scores = (s.source.score for s, track in walkers if track.is_near(detection))
            others = (track for track in busy if track is not owners[detection])
            is_doubtful = source.confidence < SURE and any(t.is_near(detection) for t in others)
            return is_doubtful or source.score < GHOST_SHARE * max(scores, default=0)

        heard: dict[Track, list[Source]] = {}
        for detection in detections:
            track = owners[detection]
            # What may be another source's ghost shows only once a later window bears it out.
            is_borne_out = track in known and (track.is_shown or track.confidence > BORNE_OUT)
            if is_borne_out or not may_be_ghost(detection):
                track.is_shown = True
                heard.setdefault(track, []).append(track.source_at(time_s, detection))
        self.tracks.sort(key=lambda track: (track.confidence < LIKELY, -track.heard_s))
        del self.tracks[MOST_TRACKS:]
        return tuple(max(sources, key=lambda s: s.confidence) for sources in heard.values())

    def _assign(self, detections: Sequence[Detection]) -> dict[Detection, Track]:
        """The clearest pair first. A track may take several, as a walker leaves several."""
        owners: dict[Detection, Track] = {}
        points = np.reshape([detection.point for detection in detections], (-1, 3))
        # A heap of (is not shown, cost, turn, detection, track), in which each track's latest
        # offers count. One that may be a ghost takes nothing from one that was reported.
        offers: list[tuple[bool, float, int, Detection, Track]] = []
        turns, valid_from = count(), dict[Track, int]()

        def offer(track: Track) -> None:
            valid_from[track] = next(turns)
            gaps_m = np.linalg.norm(points - track.point, axis=1)
            for row in np.flatnonzero(gaps_m < FURTHEST_M).tolist():
                if (near := detections[row]) not in owners and (
                    cost := track.cost(near)
                ) < math.inf:
                    heappush(offers, (not track.is_shown, cost, next(turns), near, track))

        for track in self.tracks:
            offer(track)
        unowned = (detection for detection in detections if detection not in owners)
        while len(owners) < len(detections):
            if offers:
                *_, turn, detection, track = heappop(offers)
                if detection in owners or turn < valid_from[track]:
                    continue
                track.add(detection)
            else:
                detection = next(unowned)
                self.tracks.append(track := Track(self._id_for(detection, owners), detection))
            owners[detection] = track
            offer(track)
        return owners

    def _id_for(self, detection: Detection, owners: dict[Detection, Track]) -> int:
        """A new one, unless this likely source corrects a guess that was just reported."""
        for track in self.tracks:
            if not (track.is_shown and track.is_near(detection) and track.confidence < LIKELY):
                continue
            is_free = detection.time_s - track.heard_s < COAST_S and track not in owners.values()
            if is_free and detection.source.confidence >= LIKELY:
                self.tracks.remove(track)
                return track.id
        return next(self._ids)
