"""The plots of every study but `paper`."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import LogLocator, PercentFormatter

from sonomesh.plots.robot import BELIEF_COLOUR
from sonomesh.robot_world import REFLECTIONS
from sonomesh.studies.harness.report import Row

MARKERS = "os^Dv<>p*"
HITS = "hits: within 0.2 m"


def accuracy_figure(rows: Sequence[Row]) -> Figure:
    """A line for each scene that has a source, and a mark for each method."""
    rows = [row for row in rows if row["hit_rate"] is not None]
    series = _series(rows, "method", "hit_rate")
    series["onset SRP-PHAT, raw audio"] = _by_scene(rows, "srp_hit_rate")
    series["plain SRP-PHAT, raw audio"] = _by_scene(rows, "plain_srp_hit_rate")
    figure = _tall_figure(rows)
    axes = figure.subplots()
    _dots(axes, rows, series)
    _percent_axis(axes, HITS)
    return _with_legend(figure, axes)


def bandwidth_figure(
    curves: Mapping[str, Sequence[tuple[float, float]]], target: float, hits: str = HITS
) -> Figure:
    """Each curve is `(points, 2)`: bytes a second, and hit rate."""
    figure = Figure(figsize=(8, 4.8), dpi=110, layout="constrained")
    axes = figure.subplots()
    for (name, curve), marker in zip(curves.items(), cycle(MARKERS)):
        axes.semilogx(*np.transpose(curve), marker=marker, fillstyle="none", label=name)
    axes.axhline(target, color="grey", linestyle=":")
    axes.set(xlabel="bytes a second that a node sends", ylabel=hits, ylim=(-0.02, 1.02))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(visible=True, which="both", alpha=0.25)
    return _with_legend(figure, axes)


def reliability_figure(rows: Sequence[Row]) -> Figure:
    """The share of hits against the mean confidence, in each bin that holds a position."""
    figure = Figure(figsize=(5, 4.6), dpi=110, layout="constrained")
    axes, keys = figure.subplots(), ("mean_confidence", "hit_rate", "positions")
    filled = np.array([[row[key] for key in keys] for row in rows if row["positions"]], float)
    confidences, hits, counts = filled.reshape(-1, 3).T
    axes.plot([0, 1], [0, 1], ":", color="grey", label="exact")
    errors = np.sqrt(hits * (1 - hits) / counts)
    axes.errorbar(confidences, hits, errors, marker="o", label="measured, ± 1 standard error")
    axes.set(xlabel="confidence", ylabel=HITS)
    axes.grid(visible=True, alpha=0.25)
    axes.legend()
    return figure


def speed_figure(rows: Sequence[Row]) -> Figure:
    """CPU and memory as ratios to the baseline's."""
    figure = _tall_figure(rows)
    panels = figure.subplots(1, 2, sharey=True)
    labels = {"cpu_ratio": "CPU ÷ the baseline's", "memory_ratio": "peak memory ÷ the baseline's"}
    for axes, (column, label) in zip(panels, labels.items(), strict=True):
        _dots(axes, rows, _series([r for r in rows if r["way"] != "baseline"], "way", column))
        axes.axvline(1, color="grey", linestyle=":")
        axes.set(xscale="log", xlabel=label)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.tick_params(axis="x", which="minor", labelbottom=False)
    return _with_legend(figure, panels[0])


def clocks_figure(rows: Sequence[Row], residuals_us: Mapping[str, Sequence[float]]) -> Figure:
    """Each room's clock error, and the hits beside those on one clock."""
    figure = _tall_figure(rows)
    errors, hits = figure.subplots(1, 2, sharey=True)
    _rug(errors, residuals_us, "clock error of each room, µs")
    free, shared = _by_scene(rows, "hit_rate"), _by_scene(rows, "hit_rate_shared_clock")
    _dots(hits, rows, {"free clocks": free, "one clock": shared})
    _percent_axis(hits, HITS)
    return _with_legend(figure, hits)


def survey_figure(
    rows: Sequence[Row], errors_m: Mapping[str, Sequence[float]], wrong_m: float
) -> Figure:
    """Each accepted room's error, and the share that was accepted."""
    figure = _tall_figure(rows)
    errors, accepted = figure.subplots(1, 2, sharey=True)
    errors.axvline(wrong_m, color="grey", linestyle=":")
    _rug(errors, errors_m, "error of each accepted room, m")
    counts, rooms = _by_scene(rows, "accepted"), _by_scene(rows, "rooms")
    _dots(accepted, rows, {"accepted": {scene: counts[scene] / rooms[scene] for scene in rooms}})
    _percent_axis(accepted, "rooms accepted")
    return figure


def robot_figure(rows: Sequence[Row]) -> Figure:
    """Each row's error in each room, their mean, and the poster's."""
    figure = Figure(figsize=(8, 1.8 + 0.4 * len(rows)), dpi=110, layout="constrained")
    axes = figure.subplots()
    lines = np.arange(len(rows))

    def column(name: str) -> list[float]:
        return [float(row[name] or "nan") for row in rows]

    axes.barh(lines, column("mean_error_m"), 0.6, color="#cfe0f0", label="mean")
    for rt60_ms, shade in zip(REFLECTIONS, ("0.75", "0.55", "0.3", "0"), strict=True):
        axes.plot(column(f"error_{rt60_ms}_ms"), lines, ".", color=shade, label=f"{rt60_ms} ms")
    axes.plot(column("poster_error_m"), lines, "D", color=BELIEF_COLOUR, label="poster's mean")
    axes.set_yticks(lines, [str(row["row"]) for row in rows])
    axes.set(xlabel="error over time, m", ylabel="model and λ", ylim=(len(rows) - 0.5, -0.5))
    axes.grid(visible=True, axis="x", alpha=0.25)
    figure.legend(loc="outside upper center", ncols=6, frameon=False)
    return figure


def _rug(axes: Axes, values: Mapping[str, Sequence[float]], label: str) -> None:
    for line, rooms in enumerate(values.values()):
        axes.semilogx(rooms, [line] * len(rooms), "|", color="grey")
    axes.set(xlabel=label)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(visible=True, which="both", alpha=0.25)


def _percent_axis(axes: Axes, label: str) -> None:
    axes.set(xlabel=label, xlim=(-0.02, 1.02))
    axes.xaxis.set_major_formatter(PercentFormatter(1))


def _series(rows: Sequence[Row], name: str, column: str) -> dict[str, dict[str, float]]:
    groups = dict.fromkeys(row[name] for row in rows)
    return {str(g): _by_scene([row for row in rows if row[name] == g], column) for g in groups}


def _by_scene(rows: Sequence[Row], column: str) -> dict[str, float]:
    return {str(row["scene"]): float(cell) for row in rows if (cell := row[column]) is not None}


def _scenes(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(str(row["scene"]) for row in rows))


def _tall_figure(rows: Sequence[Row]) -> Figure:
    return Figure(figsize=(9, 2 + 0.24 * len(_scenes(rows))), dpi=110, layout="constrained")


def _dots(axes: Axes, rows: Sequence[Row], series: Mapping[str, Mapping[str, float]]) -> None:
    scenes = _scenes(rows)
    for (name, values), marker in zip(series.items(), cycle(MARKERS)):
        lines = [scenes.index(scene) for scene in values]
        fill = "none" if axes.lines else "full"  # the first stands out, and none hides another
        axes.plot(list(values.values()), lines, marker, fillstyle=fill, label=name)
    axes.set_yticks(np.arange(len(scenes)), scenes, fontsize=9)
    axes.set_ylim(len(scenes), -1)
    axes.grid(visible=True, alpha=0.25)


def _with_legend(figure: Figure, axes: Axes) -> Figure:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    for text in figure.findobj(Text):  # presets and clips have the user's names
        text.set_parse_math(False)
    return figure
