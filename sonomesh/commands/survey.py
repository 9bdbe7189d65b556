"""`sonomesh survey`: the microphones' positions, from claps."""

import logging
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from protocol.errors import InputError
from sonomesh.commands import options
from sonomesh.stopping import Stop

if TYPE_CHECKING:
    from protocol.building import FloorPlan
    from sonomesh.offline.surveying import Rough, Survey

log = logging.getLogger(__name__)


def survey(
    audio: Annotated[
        list[Path] | None,
        typer.Argument(
            help="One multichannel file, or a file for each microphone.",
            show_default="listen to the site's nodes",
        ),
    ] = None,
    mics: Annotated[
        Path | None,
        typer.Option(metavar="CSV", help="Rough positions of four or more microphones: id,x,y,z."),
    ] = None,
    room: options.Room = None,
    temperature: Annotated[
        float | None, typer.Option(metavar="C", help="Of the air, in °C.", show_default="20")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="CSV", help="The new table.")] = Path("surveyed.csv"),
    plot: Annotated[
        Path | None, typer.Option(metavar="PNG", help="The new plot.", show_default="beside it")
    ] = None,
    site: options.SiteFolder = options.SITE,
    apply: Annotated[
        bool, typer.Option("--apply", help="Live: move the site's nodes, and keep the old file.")
    ] = False,
    bind: options.Bind = None,
    timeout: Annotated[float, typer.Option(min=0, help="Live: give up after so long.")] = 600,
    json: options.Json = False,
) -> None:
    """Find the microphones' positions: walk round the room and clap, high and low.

    Example: sonomesh survey claps.wav --mics rough.csv --room 7x6x3
    """
    from threadpoolctl import threadpool_limits

    from sonomesh.files.audio import open_unlisted
    from sonomesh.files.microphone_table import read_channels, read_rough_positions
    from sonomesh.files.new import refuse_existing
    from sonomesh.offline.surveying import check_survey, survey_channels
    from sonomesh.outputs.progress import progress
    from sonomesh.presets import PRESETS

    options.check_writable(out)
    plot = plot or out.with_suffix(".png")
    if plot.resolve() == out.resolve():
        raise InputError(f"The table and the plot would both be {out}: end --out with .csv.")
    refuse_existing(out, plot, cure="move it away, or give another name with --out or --plot")
    options.check_plot_path(plot)
    threadpool_limits(1)
    rough = read_rough_positions(mics) if mics else {}
    if audio and apply:
        raise InputError("--apply is for a live survey: make a site from the table with `init`.")
    if not audio and (room or temperature is not None):
        raise InputError("A live survey takes the room and temperature from site.toml: edit them.")
    save = partial(_save, out=out, plot=plot, as_json=json)
    if not audio:
        from sonomesh.live.survey import survey_site

        stop = Stop(timeout)
        stop.start_clock()
        survey_site(site, rough, out.stem, save, stop.is_due, apply=apply, bind=bind)
        return
    plan, preset = options.floor_plan(room), PRESETS["default"]
    recording = open_unlisted(audio, read_channels(mics) if mics else {}, mics or Path())
    names, channels = list(recording.tracks), None
    if len(audio) > 1:
        rough = {name: position for name, position in rough.items() if name in names}
    elif len(names) < recording.files[0].channels:  # `locate` will need to know which
        channels = [track.channel + 1 for track in recording.tracks.values()]
    check_survey(names, rough, plan)
    temperature_c = 20.0 if temperature is None else temperature
    with recording.explaining(preset.encoding), progress("Surveying"):
        found = survey_channels(recording.channels, names, preset, rough, temperature_c)
    save(found, rough, plan, channels=channels)


def _save(
    found: "Survey",
    rough: "Rough",
    room: "FloorPlan | None",
    out: Path,
    plot: Path,
    *,
    as_json: bool,
    channels: list[int] | None = None,
) -> "Survey":
    """Align the survey to the room, save it and report it. If aligning fails, save its shape."""
    from sonomesh.files.new import write_new
    from sonomesh.files.spreadsheets import csv_line
    from sonomesh.outputs.records import emit
    from sonomesh.plots.maps import save_figure
    from sonomesh.plots.survey import survey_figure

    fault = None
    try:
        found = found.framed(rough, room)
    except InputError as error:
        fault, room = error, None
    rows = [
        {"id": name, "x": x, "y": y, "z": z, "error_m": round(float(error_m), 4)}
        for name, (x, y, z), error_m in zip(
            found.names, found.microphones.round(3).tolist(), found.errors_m, strict=True
        )
    ]
    if channels:
        rows = [row | {"channel": channel} for row, channel in zip(rows, channels, strict=True)]
    write_new(out, csv_line(rows[0]) + "".join(csv_line(row.values()) for row in rows))
    save_figure(survey_figure(found, room), plot)
    if fault:
        raise InputError(f"{fault} The shape alone is kept in {out}.")
    if as_json:
        about = {"framed": found.is_framed, "places": len(found.sources), "table": str(out)}
        emit({"type": "summary", "microphones": rows, **about, "plot": str(plot)})
    else:
        for row in rows:
            print("{id}: x {x:.3f}, y {y:.3f}, z {z:.3f} m, ±{error_m:.3f} m".format_map(row))
        print(f"From {len(found.sources)} positions. The table is {out}, and the plot {plot}.")
    if found.is_framed:
        log.info("The errors are within the shape; its frame is as good as the rough positions.")
    else:
        log.warning("The frame is arbitrary, and may be mirrored: fix it with rough positions.")
    return found
