"""The picture of a survey."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Circle, Polygon

from protocol.building import FloorPlan
from sonomesh.offline.surveying import Survey
from sonomesh.plots.labels import name_points

COLOUR = "#1f6fb2"
SIGMAS = 2  # the circles' radius, in standard deviations
BACKING = {"fc": "white", "ec": "none", "alpha": 0.8, "pad": 0}  # of a name, as a wall may cross it


def survey_figure(survey: Survey, room: FloorPlan | None) -> Figure:
    """From above and from the side, to scale."""
    points = np.vstack([survey.microphones, survey.sources, *(room.region.bounds if room else ())])
    low, high = points.min(axis=0) - 0.4, points.max(axis=0) + 0.4
    x_m, y_m, z_m = high - low
    height = float(np.clip(6.4 * (y_m + z_m) / x_m + 1.4, 4, 12))
    figure = Figure(figsize=(7.2, height), dpi=110, layout=ConstrainedLayoutEngine(w_pad=0.15))
    above, side = figure.subplots(2, 1, sharex=True, height_ratios=(y_m, z_m))
    radii_m = SIGMAS * survey.errors_m
    with_errors = [f"{n} ±{100 * m:.1f} cm" for n, m in zip(survey.names, radii_m, strict=True)]
    for axes, up in ((above, 1), (side, 2)):
        axes.plot(*survey.sources[:, [0, up]].T, ".", color="0.65", label="sounds")
        axes.plot(*survey.microphones[:, [0, up]].T, "+", color=COLOUR, label="microphones, ±2σ")
        microphones = survey.microphones[:, [0, up]]
        for at, radius_m in zip(microphones, radii_m, strict=True):
            axes.add_patch(Circle(at, radius_m, color=COLOUR, alpha=0.3))
        name_points(axes, microphones, with_errors if up == 1 else survey.names, bbox=BACKING)
        if room:
            axes.add_patch(Polygon(room.region.silhouette(up), fill=False))
        axes.set(
            xlim=(low[0], high[0]),
            ylim=(low[up], high[up]),
            aspect="equal",
            ylabel=f"{'xyz'[up]} (m)",
        )
        axes.grid(visible=True, alpha=0.25)
    side.set_xlabel("x (m)")
    above.set_title(
        "" if survey.is_framed else "The frame is arbitrary, and may be mirrored", size=10
    )
    figure.legend(
        *above.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False
    )
    return figure
