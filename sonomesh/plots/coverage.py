"""A plan's prediction over the floor."""

import numpy as np
from matplotlib.figure import Figure

from protocol.building import rooms_of
from sonomesh.outputs.plan_report import described
from sonomesh.planning.coverage import Coverage
from sonomesh.plots import maps
from sonomesh.plots.labels import name_points

HIT_RANGE = (50, 100)  # per cent
ERROR_RANGE_CM = (2, 6)


def coverage_figure(coverage: Coverage) -> Figure:
    """The chance of a hit beside a hit's error, from above. Save it with its `savefig`."""
    layout = coverage.layout
    assert layout.room
    (west, south, _), (east, north, _) = layout.bounds
    shape = (north - south) / (east - west)
    is_long = shape < 0.5  # then one map lies above the other
    size = (9, 2 + 15 * shape) if is_long else (11.5, 1.5 + 4.3 * min(shape, 1.5))
    figure = Figure(figsize=size, dpi=140, layout="compressed")
    panels = [
        ("Chance of a hit (%)", coverage.hit_rates, "viridis", HIT_RANGE, "min"),
        ("A hit's median error (cm)", coverage.errors_m, "viridis_r", ERROR_RANGE_CM, "max"),
    ]
    given, proposed = np.split(layout.microphones, [len(layout.names) - coverage.proposed])
    one_more = np.reshape(coverage.next_position or (), (-1, 3))
    marks = [
        ("microphone", given, "^", maps.MICROPHONE_COLOUR),
        ("proposed", proposed, "^", maps.SOURCE_COLOUR),
        ("one more", one_more, "P", "#fc8961"),
    ]
    for number, (title, values, colours, (low, high), extend) in enumerate(panels, start=1):
        axes = figure.add_subplot(*((2, 1) if is_long else (1, 2)), number)
        image = axes.imshow(
            100 * values.T,
            colours,
            vmin=low,
            vmax=high,
            origin="lower",
            extent=(west, east, south, north),
        )
        axes.set(xlim=(west, east), ylim=(south, north), xlabel="x (m)", ylabel="y (m)")
        axes.set_title(title, loc="left")
        maps.draw_walls(axes, image, rooms_of(layout.room))
        figure.colorbar(image, extend=extend)
        for label, points, marker, colour in marks:
            if len(points):
                maps.mark(axes, points, label, marker=marker, s=60, color=colour, ec=maps.NIGHT)
        heights = [
            f"{name}, z {z:g}"
            for name, z in zip(layout.names, layout.microphones[:, 2], strict=True)
        ]
        name_points(axes, layout.microphones[:, :2], heights, one_more[:, :2], **maps.LETTERING)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(marks))
    figure.suptitle(f"Predicted: {described(coverage.overall)}", fontweight="bold")
    return figure
