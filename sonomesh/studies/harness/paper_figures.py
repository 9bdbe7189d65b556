"""The plots of the paper study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from protocol.arrays import Floats
from protocol.layout import Layout
from sonomesh.offline.pipeline import Result
from sonomesh.plots.maps import draw_map
from sonomesh.studies.harness.figures import MARKERS
from sonomesh.studies.harness.report import Row

SWEEPS = {  # the column that each sweep varies, and its label
    "rt60": ("rt60_s", "RT60 (s)"),
    "snr": ("snr_db", "SNR (dB)"),
    "compression": ("values_saved", "compression rate (F − N)/F, of values and not bytes"),
}


@dataclass(frozen=True, eq=False)
class Example:
    """One preset's result on one scene."""

    preset: str
    result: Result
    layout: Layout
    truth: Floats


def maps_figure(columns: Mapping[str, Sequence[Example]]) -> Figure:
    """Figures 2 and 3: a column for each condition, and a row for each preset."""
    presets = max(map(len, columns.values()))
    figure = Figure(figsize=(3.5 * len(columns), 3.1 * presets), dpi=110, layout="constrained")
    panels = figure.subplots(presets, len(columns), sharex=True, sharey=True, squeeze=False)
    for column, (title, examples) in zip(panels.T, columns.items(), strict=True):
        for axes, each in zip(column, examples, strict=True):
            found = each.result
            image = draw_map(axes, found.map, each.layout, found.sources, each.truth, names=False)
            axes.set_title(f"{each.preset}, {title}", loc="left", fontsize=10, parse_math=False)
            axes.label_outer()
    figure.colorbar(image, ax=panels, label="relative power", shrink=0.5)
    figure.suptitle("Microphones (▲), the source (+) and the estimate (○)")
    return figure


def curves_figure(rows: Sequence[Row]) -> Figure:
    """Figure 4: RMSE and accuracy over each sweep."""
    figure = Figure(figsize=(12, 6.2), dpi=110, layout="constrained")
    panels = figure.subplots(2, len(SWEEPS), sharex="col", sharey="row")
    names = list(dict.fromkeys(str(row["preset"]) for row in rows))
    for (errors, hits), (sweep, (key, label)) in zip(panels.T, SWEEPS.items(), strict=True):
        for name, marker in zip(names, cycle(MARKERS)):
            own = [row for row in rows if row["sweep"] == sweep and row["preset"] == name]
            style = {"color": f"C{names.index(name)}", "marker": marker}
            _curve(errors, own, key, "rmse_m", style)
            _curve(hits, own, key, "hit_rate", style)
        hits.set_xlabel(label)
    panels[0, 0].set(ylabel="RMSE (m)", ylim=(0, None))
    panels[1, 0].set(ylabel="accuracy: within 0.2 m", ylim=(0, 1.03))
    panels[1, 0].yaxis.set_major_formatter(PercentFormatter(1))
    panels[1, -1].xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    panels[1, -1].locator_params(axis="x", steps=[1, 2, 5])
    legend = figure.legend(panels[0, 0].lines, names, loc="outside upper center", ncols=5)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _curve(axes: Axes, rows: Sequence[Row], x: str, y: str, style: Mapping[str, Any]) -> None:
    """A preset that the sweep does not change is drawn as a level line."""
    xs, ys = np.array([(row[x], row[y]) for row in rows], dtype=float).T
    if np.ptp(xs):
        axes.plot(xs, ys, fillstyle="none", clip_on=False, **style)
    else:
        axes.axhline(ys.mean(), color=style["color"], linestyle="--")
    axes.grid(visible=True, alpha=0.25)
