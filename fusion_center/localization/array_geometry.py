"""What microphones can tell from where they are, before any sound."""

from typing import NamedTuple, Self

import numpy as np
import shapely

from protocol.arrays import Floats
from protocol.layout import Layout

CLOSE_M = 0.5  # microphones that spread less all hear one set of echoes, which chance can match
FLAT_M = 0.1  # microphones this near to one line or plane cannot tell its sides apart

IN_ONE_PLANE = "the microphones lie in one plane: raise some, or give the source's height"


class Plane(NamedTuple):
    """The least-squares plane through points, by principal components; in 2-D, the line."""

    centre: Floats
    axes: Floats  # unit rows, by falling spread: the last is the normal
    spreads_m: Floats  # the points' standard deviation along each axis

    @classmethod
    def fit(cls, points: Floats) -> Self:
        """To `(points, dimensions)`, in metres."""
        centre = points.mean(axis=0)
        _, singular, axes = np.linalg.svd(points - centre, full_matrices=False)
        return cls(centre, axes, singular / np.sqrt(len(points)))

    def reflect(self, points: Floats) -> Floats:
        """The mirror image of one point, or of each row."""
        normal = self.axes[-1]
        return np.asarray(points - 2 * ((points - self.centre) @ normal)[..., None] * normal)


def spreads_m(points: Floats) -> Floats:
    """The standard deviations of the points along their principal axes, the largest first."""
    return Plane.fit(points).spreads_m


def distance_outside(position: Floats, microphones: Floats) -> float:
    """From their convex hull in the plan, in metres: 0 if they surround it."""
    return float(shapely.MultiPoint(microphones).convex_hull.distance(shapely.Point(position)))


def shape_fault(places: Floats, height: float | None) -> str | None:
    """What is wrong with the shape of three or more microphones, and the cure."""
    widest_m, second_m, *rest_m = spreads_m(places[:, : 3 if height is None else 2])
    if widest_m <= CLOSE_M:
        return "the microphones are too close together to tell distance: spread them out"
    if second_m < FLAT_M:
        return "the microphones lie on one line: move some off it"
    return IN_ONE_PLANE if rest_m and rest_m[0] < FLAT_M else None


def wants_height(layout: Layout) -> bool:
    """Whether the source's height would make up for what the microphones lack."""
    places = layout.known_positions
    if layout.outdoors or layout.height is not None or len(places) < layout.nodes_needed - 1:
        return False
    return len(places) <= layout.nodes_needed or shape_fault(places, None) == IN_ONE_PLANE


def appraise(layout: Layout, *, with_commands: bool = True) -> list[str]:
    """Sentences on what a site's nodes can tell when all are up, and the commands that help."""
    unplaced = [unplaced_note(sorted(layout.unplaced))] if layout.unplaced and with_commands else []
    if layout.names_rooms:
        return [
            f"In {room.name}: {' '.join(appraise(room.layout, with_commands=with_commands))}"
            for room in layout.rooms
        ] + unplaced
    if layout.outdoors:
        return [_reach_outdoors(layout)]
    sentences = [_reach(layout)]
    places = layout.known_positions
    if len(places) >= layout.nodes_needed and (fault := shape_fault(places, layout.height)):
        sentences.append(f"But {fault}.")
    if wants_height(layout) and with_commands:
        sentences.append("To give the height of a seated talker: sonomesh invite --height 1.2")
    return sentences + unplaced


def unplaced_note(names: list[str]) -> str:
    return (
        f"No place yet for {', '.join(names)}: run `sonomesh survey`, or `invite NAME --at X,Y,Z`."
    )


def _reach_outdoors(layout: Layout) -> str:
    count, needed = len(layout.known_positions), layout.nodes_needed
    if count < needed:
        return f"Too few nodes for events: {count} of the {needed} needed."
    reach = f"{count} nodes over {layout.width_m:.0f} m give events outdoors."
    return reach if count > needed + 1 else f"{reach} With {needed + 2}, they check each other."


def _reach(layout: Layout) -> str:
    count, needed = len(layout.known_positions), layout.nodes_needed
    if count < needed and wants_height(layout):
        return f"{count} nodes give a position only with the source's height: give it, or add one."
    if count < needed:
        less = ", or 3 with the source's height" if layout.height is None else ""
        return f"Too few nodes have a place: {count} of the {needed} needed{less}."
    where = "in 3-D" if layout.height is None else f"at the height of {layout.height:g} m"
    if count > needed:
        return f"{count} nodes give positions {where}."
    cure = "give the source's height, or add a fifth" if layout.height is None else "add a fourth"
    return f"{count} nodes give positions {where}, with no spare equation to check them: {cure}."
