"""The picture of `sonomesh events`. Importing this loads matplotlib, so do it late."""

import heapq
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection, LineCollection
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.patches import Polygon

from fusion_center.localization.confidence import SURE
from protocol.arrays import Floats
from protocol.building import rooms_of
from protocol.layout import Layout
from sonomesh.outputs.records import Record
from sonomesh.plots.labels import name_points

MOST_EVENTS = 5000  # more would only cover each other, and the memory would grow
MOST_NAMES = 40  # of microphones, likewise
COLOURS = [colormaps["tab10"](number) for number in (0, 1, 2, 3, 4, 5, 6, 9)]
OTHERS_COLOUR, MICROPHONE_COLOUR = (0.55, 0.55, 0.55, 1.0), "0.15"
TIME_UNITS = (("days", 86_400), ("h", 3600), ("min", 60), ("s", 1))


class _Mark(NamedTuple):
    confidence: float
    start_s: float
    x: float
    y: float
    radius_m: float
    has_range: bool
    label: str


class EventsPlot:
    """Keeps the surest events, and draws them from above and against time."""

    def __init__(self, layout: Layout, axes: tuple[str, str] | None) -> None:
        self._layout, self._axes = layout, axes or ("x (m)", "y (m)")
        self._marks: list[_Mark] = []

    def write(self, record: Record) -> None:
        if record["type"] == "event":
            mark = _Mark._make(
                (record | {"label": record.get("label", "")})[f] for f in _Mark._fields
            )
            keep = heapq.heappush if len(self._marks) < MOST_EVENTS else heapq.heappushpop
            keep(self._marks, mark)

    def figure(self, summary: Record) -> Figure:
        figure = Figure(figsize=(8.5, 9), dpi=140, layout=ConstrainedLayoutEngine(w_pad=0.25))
        above, timeline = figure.subplots(2, height_ratios=(5, 1))
        marks = sorted(self._marks)  # the surest on top
        usual = Counter(mark.label for mark in marks).most_common(len(COLOURS))
        colours = {label: colour for (label, _), colour in zip(usual, COLOURS, strict=False)}
        edges = np.reshape([colours.get(mark.label, OTHERS_COLOUR) for mark in marks], (-1, 4))
        self._draw_site(above)
        _draw_events(above, marks, edges, self._layout.microphones[:, :2].mean(axis=0))
        _draw_timeline(timeline, marks, edges)
        _add_legend(figure, marks, colours)
        shown = f"; the surest {len(marks):,} are drawn" * (len(marks) < summary["events"])
        above.set_title(
            f"Events: {summary['events']:,}, of which {summary['sure']:,} sure{shown}", loc="left"
        )
        return figure

    def _draw_site(self, axes: Axes) -> None:
        layout, points = self._layout, self._layout.microphones[:, :2]
        for room in rooms_of(layout.room).values() if layout.room else ():
            axes.add_patch(Polygon(room.outline, fill=False, ec="0.35", lw=1.5))
        axes.scatter(
            points[:, 0], points[:, 1], marker="^", s=45, color=MICROPHONE_COLOUR, zorder=3
        )
        if len(points) <= MOST_NAMES:
            name_points(axes, points, layout.names)
        axes.set_xlabel(self._axes[0], parse_math=False)
        axes.set_ylabel(self._axes[1], parse_math=False)
        axes.set_aspect("equal", adjustable="datalim")
        axes.ticklabel_format(useOffset=False, style="plain")
        axes.margins(0.12)
        axes.grid(alpha=0.25)


def _draw_events(axes: Axes, marks: list[_Mark], colours: Floats, middle: Floats) -> None:
    points = np.reshape([(mark.x, mark.y) for mark in marks], (-1, 2))
    has_range = np.array([mark.has_range for mark in marks], bool)
    is_sure = np.array([mark.confidence > SURE for mark in marks], bool)
    widths = np.array([2 * mark.radius_m for mark in marks])[is_sure]
    circles = EllipseCollection(
        *(widths, widths, 0 * widths),
        units="xy",
        offsets=points[is_sure],
        offset_transform=axes.transData,
        facecolors=colours[is_sure] * (1, 1, 1, 0.12),
    )
    axes.add_collection(circles, autolim=False)
    _dots(axes, points[has_range], colours[has_range], is_sure[has_range])
    # A ray runs off the map, as its end is unknown.
    rays = [[middle, middle + 1000 * (point - middle)] for point in points[~has_range]]
    lines = LineCollection(rays, colors=colours[~has_range], linestyles="--", lw=0.8, alpha=0.6)
    axes.add_collection(lines, autolim=False)


def _draw_timeline(axes: Axes, marks: list[_Mark], colours: Floats) -> None:
    points = np.reshape([(mark.start_s, mark.confidence) for mark in marks], (-1, 2))
    last_s = points[:, 0].max(initial=3)
    unit, unit_s = next(pair for pair in TIME_UNITS if last_s >= 3 * pair[1])
    _dots(axes, points / (unit_s, 1), colours, points[:, 1] > SURE)
    axes.set(xlabel=f"time from the start ({unit})", ylabel="confidence", ylim=(-0.08, 1.08))
    axes.set_xlim(left=min(axes.get_xlim()[0], 0))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def _dots(axes: Axes, points: Floats, colours: Floats, is_sure: Any) -> None:
    faces = np.where(is_sure[:, None], colours, 0)
    axes.scatter(points[:, 0], points[:, 1], s=24, fc=faces, ec=colours, zorder=4)


def _add_legend(figure: Figure, marks: list[_Mark], colours: dict[str, Any]) -> None:
    named = {label: colour for label, colour in colours.items() if label}
    plain = OTHERS_COLOUR if named else COLOURS[0]
    entries = [
        ("microphone", Line2D([], [], ls="", marker="^", color=MICROPHONE_COLOUR)),
        ("sure, with its radius", Line2D([], [], ls="", marker="o", color=plain)),
        ("unsure", Line2D([], [], ls="", marker="o", color=plain, mfc="none")),
    ]
    if not all(mark.has_range for mark in marks):
        entries.append(("bearing only", Line2D([], [], ls="--", color=plain)))
    entries += [(n[:30], Line2D([], [], ls="", marker="s", color=c)) for n, c in named.items()]
    labels, handles = zip(*entries, strict=True)
    legend = figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
