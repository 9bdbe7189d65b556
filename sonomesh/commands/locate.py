"""`sonomesh locate`: the pipeline on recorded files."""

from contextlib import ExitStack, closing, nullcontext
from pathlib import Path
from typing import Annotated

import typer

from protocol.errors import InputError
from sonomesh.commands import options
from sonomesh.commands.showing import showing


def locate(
    audio: Annotated[
        list[Path],
        typer.Argument(
            help="One multichannel file, a file for each id, or a folder of recordings."
        ),
    ],
    mics: Annotated[
        Path, typer.Option(metavar="CSV", help="The microphones: id,x,y,z, in metres.")
    ],
    room: options.Room = None,
    height: options.Height = None,
    temperature: options.Temperature = 20.0,
    position_error: options.PositionError = None,
    preset: options.Preset = "default",
    budget: options.Budget = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="PNG", help="Draw the map and the spectrum here.")
    ] = None,
    track: Annotated[
        bool, typer.Option("--track", help="Follow sources over time: two estimates a second.")
    ] = False,
    free_clocks: Annotated[
        bool,
        typer.Option("--free-clocks", help="With --track: the files are from separate recorders."),
    ] = False,
    truth: Annotated[
        Path | None,
        typer.Option(
            metavar="CSV", help="Score against these true positions: x,y,z, or time,x,y,z."
        ),
    ] = None,
    csv: options.Csv = None,
    scheduler: options.Scheduler = None,
    http: options.Page = None,
    json: options.Json = False,
) -> None:
    """Locate the sources in a recording, from what its nodes would have sent.

    Example: sonomesh locate take.wav --mics mics.csv --room 7x6x3 --plot map.png
    """
    from threadpoolctl import threadpool_limits

    from sonomesh.files.audio import open_recording
    from sonomesh.files.folder import recordings_in
    from sonomesh.files.microphone_table import read_channels, read_layout
    from sonomesh.files.new import refuse_existing
    from sonomesh.files.recorder_table import is_outdoor_table
    from sonomesh.files.truth_table import read_truth
    from sonomesh.locating import FileRun, on_cluster
    from sonomesh.offline.scoring import TruthScorer
    from sonomesh.outputs.locate_report import LocateReport
    from sonomesh.outputs.locate_text import summary_lines
    from sonomesh.outputs.positions_file import PositionsFile
    from sonomesh.outputs.progress import progress
    from sonomesh.outputs.records import Update
    from sonomesh.presets import resolve_preset

    if free_clocks and not track:
        raise InputError("Separate recorders are aligned by a source that moves: add --track.")
    if free_clocks and scheduler:
        raise InputError("Free clocks are followed in one pass: leave out --scheduler.")
    if http and not track:
        raise InputError("The page plays a recording over time: add --track, or use --plot.")
    if plot:
        options.check_plot_path(plot)
    if csv:
        refuse_existing(csv)
        options.check_writable(csv)
        if plot and plot.resolve() == csv.resolve():
            raise InputError(f"The table and the plot would both be {csv}: end --csv with .csv.")
    rooms = options.room_size(room)
    try:
        site = read_layout(mics, rooms, height, temperature, position_error)
    except InputError:
        if is_outdoor_table(mics):
            raise InputError(
                f"{mics} is in degrees or UTM, and `locate` is for rooms: "
                "run `sonomesh events` with the same files."
            ) from None
        raise
    settings, channels = resolve_preset(preset, budget), read_channels(mics)
    if scheduler:  # a worker starts in another folder
        audio = [path.absolute() for path in audio]
    is_folder = len(audio) == 1 and audio[0].is_dir()
    files = recordings_in(audio[0], site.names) if is_folder else {"": audio}
    if (plot or http) and len(files) > 1:
        picture = "A plot" if plot else "The page"
        raise InputError(
            f"{picture} shows one recording, and {audio[0]} has {len(files)}: name one."
        )
    runs = {
        name: FileRun(open_recording(paths, channels, mics), site, settings, not track, free_clocks)
        for name, paths in files.items()
    }
    truths = {
        name: read_truth(truth, files[name], run.layout, track=track) if truth else []
        for name, run in runs.items()
    }
    scored = any(truths.values())
    columns = {"scored": scored, "named": is_folder, "rooms": site.names_rooms}
    table = PositionsFile(csv, timed=track, **columns) if csv else None
    with showing(http, audio) if http else nullcontext((None, None)) as (results, _):
        with threadpool_limits(1), ExitStack() as stack:  # more threads would only spin
            if table:
                stack.enter_context(closing(table))
            if scheduler:
                stack.enter_context(on_cluster([*runs.values()], scheduler))
            for name, true in truths.items():
                run, scorer = runs.pop(name), TruthScorer(true) if true else None
                report = LocateReport(run.layout.names, name, scorer, table, track, json)
                work = f"Recording {len(files) - len(runs)} of {len(files)}" if name else "Locating"
                with progress(work, run.duration_s, prints=track) as show:
                    for estimate in run.estimates():
                        if track:
                            record = report.estimate(estimate)
                        if results:
                            results.add(Update(record, run.layout, estimate), estimate.time_s)
                            results.add_found(estimate.events, run.layout)
                        show(estimate.time_s)
                summary = report.summary(result := run.result(), run.clocks)
                if results:
                    results.add_found(run.last_events(), run.layout)
                    results.sum_up(summary_lines(summary, track=True))
        if plot:  # last, so that a full disk costs the picture and not the result
            from sonomesh.plots.maps import result_figure, save_figure

            marks = [position for source in true for position in source.positions] or None
            figure = result_figure(result.map, result.spectrum, run.layout, result.sources, marks)
            save_figure(figure, plot)
