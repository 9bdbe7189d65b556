"""`sonomesh events`: a table of what sounded when and where, from files as they were recorded."""

import logging
from contextlib import ExitStack, closing, nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import Annotated

import typer

from protocol.errors import InputError
from sonomesh.commands import options
from sonomesh.commands.showing import showing

log = logging.getLogger(__name__)


def events(
    audio: Annotated[
        list[Path],
        typer.Argument(help="Sound files or folders: each recorder's, or multichannel ones."),
    ],
    mics: Annotated[
        Path,
        typer.Option(metavar="CSV", help="The microphones, in metres, UTM or degrees."),
    ],
    room: options.Room = None,
    outdoors: options.Outdoors = False,
    band: options.Band = None,
    detections: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="CSV", help="Locate these rows, from locaR, Raven or BirdNET. May be repeated."
        ),
    ] = None,
    height: options.Height = None,
    temperature: options.Temperature = 20.0,
    wind: options.Wind = None,
    speed_of_sound: options.SpeedOfSound = None,
    position_error: options.PositionError = None,
    utc_offset: Annotated[
        float,
        typer.Option(metavar="HOURS", help="Of the recorders' clocks, such as -6 or 5.5."),
    ] = 0.0,
    preset: options.Preset = "default",
    budget: options.Budget = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the table here.")] = None,
    geojson: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the events for a map here.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the events here.")] = None,
    http: options.Page = None,
    json: options.Json = False,
) -> None:
    """List the sounds in recordings of any length, each with its time and position.

    Example: sonomesh events cards/ --mics stations.csv --band 2000:8000 --csv birds.csv
    """
    from threadpoolctl import threadpool_limits

    from sonomesh.field_run import FieldRun
    from sonomesh.files.deployment import open_deployment
    from sonomesh.files.detections import read_detections
    from sonomesh.files.recorder_table import read_recorders
    from sonomesh.files.starts import time_zone
    from sonomesh.outputs.events_files import Columns, EventsCsv, EventsGeoJson
    from sonomesh.outputs.events_text import EventsTable, summary_lines
    from sonomesh.outputs.progress import progress
    from sonomesh.outputs.records import emit
    from sonomesh.presets import resolve_preset

    _check_outputs(csv, geojson, plot)
    settings = resolve_preset(preset, budget).with_band(options.band_hz(band))
    zone = time_zone(utc_offset)
    table = read_recorders(mics, zone, indoors=bool(room))
    if geojson and not table.projection:
        raise InputError(
            f"GeoJSON is in degrees, and {mics} does not say where on Earth the site is: give "
            "latitude and longitude, or UTM with a column `zone`, or else use --csv."
        )
    deployment = open_deployment(audio, table, zone)
    layout = table.layout(
        deployment.names,
        room=options.room_size(room),
        outdoors=outdoors,
        position_error_m=position_error,
        height=height,
        temperature_c=temperature,
        wind_m_s=options.wind_m_s(wind),
        speed_m_s=speed_of_sound,
    )
    rows = [r for path in detections or () for r in read_detections(path, deployment, table.starts)]
    run = FieldRun(deployment, layout, settings, table.projection, rows if detections else None)
    if table.projection and table.projection.assumption:
        log.info("%s", table.projection.assumption)

    is_dated = deployment.origin is not None
    own = [*dict.fromkeys(heading for row in rows for heading in row.cells)]
    columns = Columns(layout, own, is_dated=is_dated, has_degrees=bool(table.projection))
    text = EventsTable(is_dated=is_dated, in_degrees=table.in_degrees, outdoors=layout.outdoors)
    writers = [emit if json else text.write]
    if plot:
        from sonomesh.plots.events import EventsPlot
        from sonomesh.plots.maps import save_figure

        picture = EventsPlot(layout, table.projection.axes if table.projection else None)
        writers.append(picture.write)
    with showing(http, audio, site=layout) if http else nullcontext((None, None)) as (results, _):
        if results:
            writers.append(results.add_event)
        with threadpool_limits(1), ExitStack() as stack:  # more threads would only spin
            show = stack.enter_context(progress("Listening", lambda: run.duration_s, prints=True))
            records = run.records(show)
            first = [*islice(records, 1)]  # before any file is made, so that a refusal leaves none
            if csv:
                writers.append(stack.enter_context(closing(EventsCsv(csv, columns))).write)
            if geojson:
                writers.append(stack.enter_context(closing(EventsGeoJson(geojson, columns))).write)
            for record in chain(first, records):
                for write in writers:
                    write(record)
        summary = run.summary()
        if results:
            results.sum_up(summary_lines(summary))
        if json:
            emit(summary)
        else:
            print(*summary_lines(summary), sep="\n", flush=True)
        if plot:  # last, so that a full disk costs the picture and not the result
            save_figure(picture.figure(summary), plot)


def _check_outputs(csv: Path | None, geojson: Path | None, plot: Path | None) -> None:
    from sonomesh.files.new import refuse_existing

    paths = [path for path in (csv, geojson, plot) if path]
    refuse_existing(*paths)
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("Two of --csv, --geojson and --plot name one file: give each its own.")
    for path in paths:
        (options.check_plot_path if path is plot else options.check_writable)(path)
