"""Pictures of what the two stages found. Importing this loads matplotlib, so do it late."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import PathPatch, Polygon
from matplotlib.path import Path as Outline
from matplotlib.patheffects import withStroke
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter
from numpy.typing import ArrayLike

from fusion_center.stages import PowerMap, Source, Spectrum
from protocol.arrays import Floats
from protocol.building import rooms_of
from protocol.errors import InputError
from protocol.layout import Layout
from protocol.room import Room
from sonomesh.plots.labels import name_points

COLOURS = colormaps["magma"]
NIGHT = COLOURS(0.0)
MICROPHONE_COLOUR, SOURCE_COLOUR, TRUTH_COLOUR = "white", "#4de1ff", "#7dff9b"
WALL_COLOUR, OUTSIDE_COLOUR = "0.35", "0.85"
SPECTRUM_COLOUR = COLOURS(0.45)
MAP_GAMMA = 0.7  # lifts the faint parts, where the echoes show
SPECTRUM_RANGE_DB = 40.0
# Outlined, so that it can be read on any colour of a map.
LETTERING: dict[str, Any] = {
    "color": "white",
    "path_effects": [withStroke(linewidth=1.5, foreground=NIGHT)],
}


def draw_map(
    axes: Axes,
    power_map: PowerMap,
    layout: Layout,
    sources: Sequence[Source],
    truth: ArrayLike | None = None,
    *,
    side: bool = False,
    names: bool = True,
) -> AxesImage:
    """Draw the map to scale from above, or from the `side` (x, z), with its peak scaled to 1.

    Each cell shows the greatest power along the line of sight. `truth` is one point or
    `(points, 3)`. The markers carry labels for a legend; the image is returned for a colour bar.
    """
    up, hidden = (2, 1) if side else (1, 2)
    plane = [0, up]
    power = power_map.power.max(axis=hidden)
    image = axes.imshow(
        power.T / (power.max() if power.max() > 0 else 1),
        extent=(*_edges(power_map.x), *_edges(power_map.z if side else power_map.y)),
        origin="lower",
        cmap=COLOURS,
        norm=PowerNorm(MAP_GAMMA, vmin=0, vmax=1),
        interpolation="spline16",
        interpolation_stage="data",
    )
    low, high = (corner[plane] for corner in layout.bounds)
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal", facecolor=NIGHT)
    axes.set(xlabel="x (m)", ylabel=f"{'xyz'[up]} (m)")
    if layout.room and not side:
        draw_walls(axes, image, rooms_of(layout.room))

    microphones = layout.microphones[:, plane]
    found = np.reshape([source.position for source in sources], (-1, 3))[:, plane]
    mark(axes, microphones, "microphone", marker="^", s=42, color=MICROPHONE_COLOUR, ec=NIGHT)
    if names:
        name_points(axes, microphones, layout.names, found, **LETTERING)
    if sources:
        mark(axes, found, "estimate", s=330, fc="none", ec=SOURCE_COLOUR, lw=1.8)
    if truth is not None:
        true = np.reshape(truth, (-1, 3))[:, plane]
        mark(axes, true, "truth", marker="+", s=70, color=TRUTH_COLOUR, lw=1.3)
    return image


def draw_spectrum(axes: Axes, spectrum: Spectrum) -> None:
    """Draw the recovered power against frequency, in decibels below its peak."""
    axes.set(xlabel="frequency (Hz)", ylabel="power (dB)", ylim=(-SPECTRUM_RANGE_DB, 3))
    axes.spines[["top", "right"]].set_visible(False)
    audible = spectrum.frequencies_hz > 0
    frequencies_hz, power = spectrum.frequencies_hz[audible], spectrum.power[audible]
    if not power.any():
        axes.text(0.5, 0.5, "nothing heard", ha="center", transform=axes.transAxes)
        axes.set_xticks([])
        return
    level_db = 10 * np.log10(np.maximum(power / power.max(), 10 ** (-SPECTRUM_RANGE_DB / 10)))
    axes.fill_between(frequencies_hz, -SPECTRUM_RANGE_DB, level_db, fc=SPECTRUM_COLOUR, alpha=0.2)
    axes.semilogx(frequencies_hz, level_db, color=SPECTRUM_COLOUR, linewidth=1)
    axes.margins(x=0)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set(major_formatter=EngFormatter(sep=""), minor_formatter=NullFormatter())
    axes.grid(alpha=0.25)


def result_figure(
    power_map: PowerMap,
    spectrum: Spectrum,
    layout: Layout,
    sources: Sequence[Source],
    truth: ArrayLike | None = None,
) -> Figure:
    """The map from above, and from the side if the search was in 3-D, beside the spectrum.

    `power_map`, `spectrum` and `sources` are those of a `Result`. `truth` marks true positions,
    `(3,)` or `(points, 3)` in metres. Save the matplotlib figure with its `savefig`.
    """
    in_3d = layout.height is None
    figure = Figure(
        figsize=(11.5, 6), dpi=140, layout=ConstrainedLayoutEngine(h_pad=0.08, w_pad=0.1)
    )
    panels = figure.subplot_mosaic(
        [["above", "side" if in_3d else "spectrum"], ["above", "spectrum"]],
        width_ratios=(1.3, 1),
        height_ratios=(1.2, 1),
    )
    above = panels["above"]
    image = draw_map(above, power_map, layout, sources, truth)
    above.set_title("From above" if in_3d else f"At z = {layout.height:g} m", loc="left")
    figure.colorbar(image, cax=above.inset_axes((1.02, 0, 0.025, 1)), label="relative power")
    figure.legend(
        *above.get_legend_handles_labels(),
        loc="outside lower center",
        ncols=3,
        facecolor=COLOURS(0.1),
        framealpha=1,
        labelcolor="white",
        markerscale=0.75,
        borderpad=0.6,
    )
    if in_3d:
        draw_map(panels["side"], power_map, layout, sources, truth, side=True)
        panels["side"].set_title("From the side", loc="left")
    else:
        panels["spectrum"].set_box_aspect(0.7)
    draw_spectrum(panels["spectrum"], spectrum)
    panels["spectrum"].set_title("Recovered spectrum", loc="left")
    figure.suptitle(_headline(sources), fontweight="bold", parse_math=False)
    return figure


def save_figure(figure: Figure, path: Path) -> None:
    try:
        figure.savefig(path)
    except OSError as error:
        raise InputError(f"Cannot write {path} ({error.strerror}): choose another path.") from error


def _headline(sources: Sequence[Source]) -> str:
    if not sources:
        return "No source heard"
    x, y, z = sources[0].position
    which = "Source" if len(sources) == 1 else f"{len(sources)} sources, the strongest"
    where = f"({x:.2f}, {y:.2f}, {z:.2f}) m" + (f" in {room}" if (room := sources[0].room) else "")
    return f"{which} at {where}, confidence {sources[0].confidence:.2f}"


def _edges(centres: Floats) -> tuple[float, float]:
    half_cell = np.ptp(centres) / (len(centres) - 1) / 2 if len(centres) > 1 else 0.5
    return float(centres[0] - half_cell), float(centres[-1] + half_cell)


def draw_walls(axes: Axes, image: AxesImage, rooms: Mapping[str | None, Room]) -> None:
    """The map shows only over the floors."""
    walls = [
        Polygon(room.outline, fill=False, ec=WALL_COLOUR, lw=1.5, clip_on=False)
        for room in rooms.values()
    ]
    floors = Outline.make_compound_path(*(wall.get_path() for wall in walls))
    image.set_clip_path(axes.add_patch(PathPatch(floors, fc=NIGHT, ec="none", zorder=-1)))
    for wall, (name, room) in zip(walls, rooms.items(), strict=True):
        axes.add_patch(wall)
        if name:
            x, y = room.region.middle
            axes.text(
                x, y, name, ha="center", va="center", style="italic", parse_math=False, **LETTERING
            )
    axes.set_facecolor(OUTSIDE_COLOUR)


def mark(axes: Axes, points: Floats, label: str, **style: Any) -> None:
    # Unclipped, or a microphone on a wall would be cut in half.
    axes.scatter(points[:, 0], points[:, 1], label=label, clip_on=False, zorder=3, **style)
