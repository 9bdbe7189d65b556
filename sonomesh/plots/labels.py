"""Names beside points, placed so that they cover neither each other nor another point."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.text import Annotation, Text
from numpy.typing import ArrayLike

from protocol.arrays import Floats

# In typographic points.
GAPS_PT = (3.5, 14.0, 25.0)  # from a point to its name, on each axis; past the first, with a line
POINT_PT = 5.0  # kept free round the other points: over the first gap, so a name's own is nearest
RING_PT = 10.0  # and round the ring that marks a source
CORNERS = ((1, 1), (-1, 1), (1, -1), (-1, -1))


def name_points(
    axes: Axes, points: Floats, names: Sequence[str], rings: ArrayLike = (), **style: Any
) -> None:
    """Name each of `(points, 2)`, clear of the `(rings, 2)`. A name with no room is left out."""
    labels = [
        axes.annotate(
            name,
            (x, y),
            (0, 0),
            textcoords="offset points",
            arrowprops={"arrowstyle": "-", "color": "0.5", "lw": 0.6, "shrinkA": 0, "shrinkB": 3},
            fontsize=8,
            parse_math=False,
            in_layout=False,
            **style,
        )
        for name, (x, y) in zip(names, points, strict=True)
    ]
    axes.add_artist(_Placer(axes, labels, np.reshape(rings, (-1, 2))))


class _Placer(Artist):
    """Moves the labels just before they are drawn, as only then is the axes' size known."""

    zorder = Text.zorder - 1

    def __init__(self, axes: Axes, labels: Sequence[Annotation], rings: Floats) -> None:
        super().__init__()
        self._axes, self._labels, self._rings = axes, labels, rings
        self.set_in_layout(False)

    def draw(self, renderer: RendererBase) -> None:
        pixels = self._axes.transData.transform
        per_pt = np.asarray(renderer.points_to_pixels(1.0)).item()
        points = pixels(np.reshape([label.xy for label in self._labels], (-1, 2)))
        markers = _squares(points, POINT_PT * per_pt)
        taken = _squares(pixels(self._rings), RING_PT * per_pt)
        for number, (label, point) in enumerate(zip(self._labels, points, strict=True)):
            label.set_visible(True)  # or it has no size
            size = Text.get_window_extent(label, renderer).size
            others = np.concatenate([taken, np.delete(markers, number, axis=0)])
            for gap_pt, corner in product(GAPS_PT, np.array(CORNERS)):
                near = point + corner * gap_pt * per_pt
                far = near + corner * size
                low, high = np.sort([near, far], axis=0)
                overlaps = ((low < others[:, 1]) & (others[:, 0] < high)).all(axis=1)
                if self._axes.bbox.contains(*far) and not overlaps.any():
                    taken = np.concatenate([taken, [(low, high)]])
                    _move(label, corner, gap_pt)
                    break
            else:
                label.set_visible(False)


def _squares(middles: Floats, half_side: float) -> Floats:
    """The low and the high corner of each, `(middles, 2, 2)`."""
    return np.stack([middles - half_side, middles + half_side], axis=1)


def _move(label: Annotation, corner: Floats, gap_pt: float) -> None:
    right, up = corner > 0
    label.set(position=corner * gap_pt, ha="left" if right else "right")
    label.set(va="bottom" if up else "top")
    assert label.arrow_patch
    assert label.arrowprops
    label.arrowprops["relpos"] = (not right, not up)  # the line starts at the nearest corner
    label.arrow_patch.set_visible(gap_pt > GAPS_PT[0])
