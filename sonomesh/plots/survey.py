"""The picture of a survey."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Circle, Polygon

from protocol.building import FloorPlan
from sonomesh.offline.surveying import Survey

COLOUR = "#1f6fb2"
SIGMAS = 2  # the circles' radius, in standard deviations


def survey_figure(survey: Survey, room: FloorPlan | None) -> Figure:
    """From above and from the side, to scale."""
    points = np.vstack([survey.microphones, survey.sources, *(room.region.bounds if room else ())])
    low, high = points.min(axis=0) - 0.4, points.max(axis=0) + 0.4
    x_m, y_m, z_m = high - low
    height = float(np.clip(6.4 * (y_m + z_m) / x_m + 1.4, 4, 12))
    figure = Figure(figsize=(7.2, height), dpi=110, layout=ConstrainedLayoutEngine(w_pad=0.15))
    above, side = figure.subplots(2, 1, sharex=True, height_ratios=(y_m, z_m))
    for axes, up in ((above, 1), (side, 2)):
        axes.plot(*survey.sources[:, [0, up]].T, ".", color="0.65", label="sounds")
        axes.plot(*survey.microphones[:, [0, up]].T, "+", color=COLOUR, label="microphones, ±2σ")
        for name, position, error_m in zip(
            survey.names, survey.microphones, survey.errors_m, strict=True
        ):
            at = position[0], position[up]
            axes.add_patch(Circle(at, SIGMAS * error_m, color=COLOUR, alpha=0.3))
            label = f"{name} ±{100 * SIGMAS * error_m:.1f} cm" if up == 1 else name
            inward = np.where(at < (low + high)[[0, up]] / 2, 1, -1)  # so that no wall crosses it
            axes.annotate(
                label,
                at,
                tuple(4 * inward),
                textcoords="offset points",
                ha="left" if inward[0] > 0 else "right",
                va="bottom" if inward[1] > 0 else "top",
                size=8,
                parse_math=False,
            )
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
