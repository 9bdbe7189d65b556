"""The Kalman filter's update from a sound's echoes, whose delays owe nothing to the clocks.

The direct paths can hardly tell a shift of the source from errors of the clocks that mimic it. An
echo's delay after its own direct sound fixes the source against a wall, and so fixes those clocks.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fusion_center.localization.gauss_newton import PLANE_ERROR_M
from fusion_center.sync.kalman import KalmanFilter, Key
from fusion_center.tdoa.least_squares import directions
from fusion_center.tdoa.noise import DEGREES
from fusion_center.tdoa.observations import Observation
from protocol.arrays import Floats
from protocol.layout import Layout
from protocol.room import Propagation

# Of an echo's extra path. A true one's error is 2 cm, but it recurs with each sound from a seat.
# And among furniture the solver finds some peak near wherever the present clocks put the source.
ERROR_SCALE_M = 0.16
# Summed without end, such errors would outweigh the network, and let a still talker drift away.
MOST_REPEATS, RECENT_SOUNDS = 16, 250  # of a seat's echoes, among so many sounds
SAME_ECHOES_M = 0.5  # between positions, as far as a detour moves one


class Repeats:
    """Remembers where the recent sounds were whose echoes were used."""

    def __init__(self) -> None:
        self._positions: deque[Floats | None] = deque(maxlen=RECENT_SOUNDS)

    def thinned(self, sound: Observation, position: Floats) -> Observation:
        """The sound, without its echoes if this seat's have been heard often enough."""
        used = (each for each in self._positions if each is not None)
        is_new = sum(math.dist(each, position) < SAME_ECHOES_M for each in used) < MOST_REPEATS
        self._positions.append(position if is_new and any(sound.echoes.values()) else None)
        return sound if is_new else replace(sound, echoes={})


def update(kalman: KalmanFilter, sound: Observation, source: Sequence[Key], layout: Layout) -> None:
    """The filter must hold the `source`'s position, and the errors of the nodes' geometry."""
    echoes = [(node, *echo) for node in sound.names for echo in sound.echoes.get(node, ())]
    if not echoes:
        return
    nodes, planes, delays_s = zip(*echoes, strict=True)
    mirrors = Propagation(layout.speed_of_sound, np.array(planes))
    microphones, point = layout.positions_of(nodes), kalman.marginal(source).mean
    own, normals = np.arange(len(nodes)), mirrors.planes[:, :3]
    images = mirrors.images(microphones)[own, 1 + own]
    rays, direct_m = directions(point, microphones)
    image_rays, reflected_m = directions(point, images)
    by_plane, extra_m = 2 * np.vecdot(image_rays, normals), reflected_m - direct_m
    by_microphone = rays - image_rays + by_plane[:, None] * normals

    walls = [(f"plane {plane}", sound.subarray) for plane in planes]
    kalman.reset({wall: (0, PLANE_ERROR_M) for wall in walls if wall not in kalman.keys})
    rows = kalman.rows(
        [
            {(axis, node): slope for axis, slope in zip("xyz", by_microphone[n], strict=True)}
            | {walls[n]: by_plane[n], ("slowness", sound.subarray): extra_m[n]}
            for n, node in enumerate(nodes)
        ]
    )
    innovation_m = np.array(delays_s) * layout.speed_of_sound - extra_m - rows @ kalman.mean
    rows[:, kalman.indices(source)] = image_rays - rays
    kalman.robust_update(rows, innovation_m, ERROR_SCALE_M, DEGREES)
