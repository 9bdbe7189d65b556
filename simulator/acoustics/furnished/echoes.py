"""The first echoes: pyroomacoustics' image sources, spoilt by what stands before each surface."""

import numpy as np

from protocol.arrays import Floats, Integers
from protocol.room import Region, Room
from simulator.acoustics.furnished.materials import mirror_gains
from simulator.acoustics.furnished.paths import Paths, unit
from simulator.pyroom import pra
from simulator.scene.furnishing import Furnishing

ORDER = 2  # after more bounces among furniture, sound is diffuse
PATCH_M = 0.9  # the width of a piece of furniture: each such patch of a surface is covered or bare
PATCHES = 16  # along each axis, before the pattern repeats
# For the floor, the ceiling and a wall: how likely a patch is covered in a crowded room, and how
# far the cover stands out in metres. Tables and seats; lamps and beams; shelves and cupboards.
COVERS = np.array([[0.7, 0.4, 0.8], [0.25, 0.05, 0.3], [1.0, 0.1, 0.6]])
FRONTS = ("wood_16mm", "wooden_lining", "curtains_velvet", "chairs_upholstered_cloth")
FRONT_SCATTERING = (0.2, 0.8)  # from a cupboard's door to a shelf of books
FACETS = 3  # an uneven front returns this many echoes, from different depths
UNEVEN_M = 0.04  # σ of those depths
BARE_UNEVEN_M = 0.004  # no wall is quite flat, or quite plumb
OFF_WALL_M = 1e-3  # pyroomacoustics loses the images of a point on a wall


class Surfaces:
    """A room's floor, ceiling and walls, in patches that are bare or stand behind furniture."""

    def __init__(self, room: Room, furnishing: Furnishing, random: np.random.Generator) -> None:
        self._room = room
        floor = room.region.floor.buffer(-OFF_WALL_M, join_style="mitre")
        self._inside = Region(floor, OFF_WALL_M, room.ceiling_m - OFF_WALL_M)
        walls = self._model().walls
        self._normals = -unit(np.array([wall.normal for wall in walls], float))
        self._offsets_m = np.vecdot(self._normals, [wall.corners[:, 0] for wall in walls])
        kinds = np.select([self._normals[:, 2] > 0.5, self._normals[:, 2] < -0.5], [0, 1], 2)

        shape = (len(walls), PATCHES**2)
        share, nearest_m, farthest_m = COVERS[kinds].T[..., None]
        covered = (random.random(shape) < furnishing.furniture * share)[..., None]
        fronts_m = random.uniform(nearest_m, farthest_m, shape)[..., None]
        uneven = random.standard_normal((*shape, FACETS))
        self._depths_m = np.where(
            covered, fronts_m + UNEVEN_M * uneven, BARE_UNEVEN_M * uneven[..., :1]
        )
        linings = (furnishing.floor, furnishing.ceiling, furnishing.walls)
        bare = np.array([mirror_gains(lining, furnishing.scattering) for lining in linings])
        fronts = [mirror_gains(front, share) for front in FRONTS for share in FRONT_SCATTERING]
        self._gains = np.where(covered, random.choice(fronts, shape), bare[kinds, None])

    def echoes(self, source: Floats, microphones: Floats) -> Paths:
        """Each image that a microphone sees, as one path for each facet."""
        source, microphones = (
            self._inside.nearest(source[None])[0],
            self._inside.nearest(microphones),
        )
        model = self._model()
        model.add_source(source)
        model.add_microphone_array(microphones.T)
        model.image_source_model()
        found = model.sources[0]
        channels, seen = np.nonzero(model.visibility[0] & (found.orders > 0))
        ends, images, walls = microphones[channels], found.images.T[seen], found.walls[seen]
        lengths_m, arrivals = np.linalg.norm(ends - images, axis=1), unit(images - ends)

        ends, images, savings_m, gains = self._last_bounce(ends, images, walls)
        twice = found.orders[seen] == ORDER
        # What is left of a second-order path is a first-order one, whose image tells its wall.
        mirrored = source - 2 * (self._normals @ source - self._offsets_m)[:, None] * self._normals
        walls = np.linalg.norm(images[twice, None] - mirrored, axis=2).argmin(axis=1)
        ends[twice], _, saved_m, gained = self._last_bounce(ends[twice], images[twice], walls)
        savings_m[twice] += saved_m
        gains[twice] *= gained

        # A front may be drawn nearer than the microphone on its shelf; it then sounds from behind.
        straight_m = np.linalg.norm(microphones - source, axis=1)[channels, None]
        lengths_m = straight_m + abs(lengths_m[:, None] - savings_m - straight_m)
        each = np.arange(len(channels)).repeat(FACETS)
        directions = unit(ends - source)[each], arrivals[each]
        return Paths(channels[each], lengths_m.ravel(), *directions, gains[each] / FACETS)

    def _last_bounce(
        self, ends: Floats, images: Floats, walls: Integers
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Where each path bounces, its image before that, the metres that it saves, its gains."""
        normals, offsets_m = self._normals[walls], self._offsets_m[walls]
        behind_m = (offsets_m - np.vecdot(normals, images))[:, None]
        rays = unit(ends - images)
        cosines = np.vecdot(normals, rays)[:, None]
        points = images + rays * behind_m / cosines
        x, y, z = points.T
        level = abs(normals[:, 2]) > 0.5
        on_surface_m = np.where(level, [x, y], [normals[:, 0] * y - normals[:, 1] * x, z])
        row, column = (on_surface_m // PATCH_M).astype(int) % PATCHES
        patches = walls, row * PATCHES + column
        savings_m = 2 * self._depths_m[patches] * cosines
        return points, images + 2 * behind_m * normals, savings_m, self._gains[patches]

    def _model(self) -> pra.Room:
        model = pra.Room.from_corners(np.array(self._room.outline).T, max_order=ORDER)
        model.extrude(self._room.ceiling_m)
        return model
