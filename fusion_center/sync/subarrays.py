"""What is known of each area of the site, and which areas to listen to next."""

import math
from collections import deque
from collections.abc import Iterator, Mapping

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from fusion_center.stages import Window
from fusion_center.sync.acquisition import Acquisition
from fusion_center.sync.areas import Area, areas
from fusion_center.sync.coarse_alignment import CoarseAlignment
from fusion_center.sync.integrity.detection import FaultDetector
from fusion_center.sync.integrity.line_of_sight import LineOfSight
from fusion_center.sync.integrity.protection import Protection
from fusion_center.sync.storage import KnownDelay
from protocol.arrays import Floats
from protocol.layout import Layout

RECENT_SOUNDS = 6
STALE_SOUNDS = 5  # of those fit no position: then it is the clocks, not a second talker
PEAK_NODES = 8  # a subarray is listened to if a node hears clearer onsets than so many neighbours
SUBARRAYS_PER_BLOCK = 2  # that are listened to, whatever the site's size: the clocks change slowly
URGENCY = 4.0  # a subarray in which some node waits for its clock gets its turn so much sooner
LONGEST_WAIT_S = 10.0  # after this, the clearer sound goes first


class Subarray:
    """An area, and what its sounds have shown. `up` and `synchronized` are among its nodes."""

    def __init__(self, name: str, layout: Layout, delays: Mapping[str, KnownDelay]) -> None:
        self.name, self.layout = name, layout
        self.up: list[str] = []
        self.synchronized: list[str] = []
        self.alignment, self.acquisition = CoarseAlignment(), Acquisition(name, delays)
        self.detector, self.sight, self.protection = FaultDetector(), LineOfSight(), Protection()
        self.fitted: deque[bool] = deque(maxlen=RECENT_SOUNDS)  # whether each fitted a position
        self.listened_s = self.learned_s = -math.inf

    @property
    def placed(self) -> list[str]:
        return [name for name in self.up if name not in self.layout.unplaced]

    @property
    def variance_factor(self) -> float:
        return self.sight.variance_factor(self.layout.nodes_needed)

    @property
    def is_stale(self) -> bool:
        return self.fitted.count(False) >= STALE_SOUNDS

    @property
    def is_part_of_a_room(self) -> bool:
        return isinstance(self.layout, Area) and self.layout.box is not None


class Subarrays:
    """Of a site's layout, which `follow` must give first."""

    def __init__(self, delays: Mapping[str, KnownDelay]) -> None:
        self._delays, self._subarrays = delays, dict[str, Subarray]()
        self._divided: tuple[Layout, bool] | None = None

    def __iter__(self) -> Iterator[Subarray]:
        return iter(self._subarrays.values())

    def __len__(self) -> int:
        return len(self._subarrays)

    def follow(self, site: Layout, *, as_one: bool) -> None:
        """Divide the site anew if it has changed. A subarray that stays keeps what it knew."""
        if self._divided == (site, as_one):
            return
        self._divided, self._site, old = (site, as_one), site, self._subarrays
        layouts = {"": site} if as_one else areas(site)
        self._subarrays = {
            n: old.get(n) or Subarray(n, each, self._delays) for n, each in layouts.items()
        }
        for name, subarray in self._subarrays.items():
            subarray.layout = layouts[name]
        if len(self) > 1:
            self._centres = np.array(
                [subarray.layout.known_positions.mean(axis=0) for subarray in self]
            )
            self._rooms = [
                site.room_at(subarray.layout.known_positions[0]).name for subarray in self
            ]
            self._find_neighbours(site)

    def at(self, position: Floats) -> Subarray | None:
        """The one in the same room whose nodes' centre is nearest, if that room has any."""
        if len(self) == 1:
            return next(iter(self))
        gaps_m, room = cdist([position], self._centres)[0], self._site.room_at(position).name
        own = [row for row, each in enumerate(self._rooms) if each == room]
        return [*self][min(own, key=gaps_m.__getitem__)] if own else None

    def due(self, window: Window) -> list[Subarray]:
        """Where a node hears clearer onsets than its neighbours, by how clear and how long due."""
        if len(self) <= SUBARRAYS_PER_BLOCK:
            return [*self]
        clarity, now_s = np.zeros(len(self._site.names)), float(window.frame_times_s[-1])
        for channel, tiles in window.tiles.items():
            clarity[channel] = tiles.levels @ tiles.levels
        priorities: dict[Subarray, float] = {}
        for channel in np.flatnonzero(clarity >= clarity[self._neighbours].max(axis=1)).tolist():
            if (subarray := self._homes[channel]) and subarray.alignment.is_due(window):
                waited_s = min(now_s - subarray.listened_s, LONGEST_WAIT_S)
                urgency = URGENCY if len(subarray.synchronized) < len(subarray.up) else 1
                priority = clarity[channel] * waited_s * urgency
                priorities[subarray] = max(priorities.get(subarray, 0), priority)
        return sorted(priorities, key=lambda subarray: -priorities[subarray])[:SUBARRAYS_PER_BLOCK]

    def _find_neighbours(self, site: Layout) -> None:
        """Each channel's subarray, and its nearest channels in the same room."""
        self._homes: list[Subarray | None] = [None] * len(site.names)
        self._neighbours = np.arange(len(site.names))[:, None].repeat(PEAK_NODES + 1, axis=1)
        for _, channels, room in site.rooms:
            placed = channels[[name not in room.unplaced for name in room.names]]
            if count := min(len(placed), PEAK_NODES + 1):
                positions = room.known_positions
                nearest = KDTree(positions).query(positions, [*range(1, count + 1)])[1]
                self._neighbours[placed, :count] = placed[nearest]
                for channel, position in zip(placed, positions, strict=True):
                    self._homes[channel] = self.at(position)
