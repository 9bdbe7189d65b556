"""`sonomesh locate`: the pipeline on recorded files."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Any

import typer

from protocol.errors import InputError
from protocol.wire import RAW_BYTES_PER_S
from sonomesh.commands import options

if TYPE_CHECKING:
    from fusion_center.stages import Estimate
    from sonomesh.offline.pipeline import Result
    from sonomesh.offline.recorders import RecorderClock
    from sonomesh.offline.scoring import Match
    from sonomesh.outputs.records import Record


def locate(
    audio: Annotated[
        list[Path],
        typer.Argument(help="One multichannel file, or a file for each id."),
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
    json: options.Json = False,
) -> None:
    """Locate the sources in a recording, from what its nodes would have sent.

    Example: sonomesh locate take.wav --mics mics.csv --room 7x6x3 --plot map.png
    """
    from sonomesh.files.audio import open_recording
    from sonomesh.files.microphone_table import read_channels, read_layout
    from sonomesh.files.new import refuse_existing
    from sonomesh.files.truth_table import read_truth
    from sonomesh.offline.pipeline import OfflineRun
    from sonomesh.offline.recorders import Recorders
    from sonomesh.offline.scoring import TruthScorer
    from sonomesh.outputs.locate_text import estimate_lines, summary_lines
    from sonomesh.outputs.positions_file import PositionsFile
    from sonomesh.outputs.records import emit, estimate_record
    from sonomesh.presets import resolve_preset

    if free_clocks and not track:
        raise InputError("Separate recorders are aligned by a source that moves: add --track.")
    if plot:
        options.check_plot_path(plot)
    if csv:
        refuse_existing(csv)
        options.check_writable(csv)
        if plot and plot.resolve() == csv.resolve():
            raise InputError(f"The table and the plot would both be {csv}: end --csv with .csv.")
    layout = read_layout(mics, options.room_size(room), height, temperature, position_error)
    recording = open_recording(audio, read_channels(mics), mics)
    names = tuple(recording.tracks)
    layout = replace(layout, names=names, microphones=layout.positions_of(names)).sufficient()
    true = read_truth(truth, audio, layout, track=track) if truth else []
    scorer = TruthScorer(true) if true else None
    table = csv and PositionsFile(csv, timed=track, scored=bool(true))
    settings = resolve_preset(preset, budget)
    run = OfflineRun(layout, settings, still=not track)

    def show(estimates: "Iterable[Estimate]") -> None:
        for estimate in estimates:
            if not track:
                continue
            record = estimate_record(estimate, layout.names, time_s=round(estimate.time_s, 3))
            if scorer:
                _add_matches(record, scorer.score(estimate.sources, estimate.time_s))
            if table:
                table.write(record)
            if json:
                emit(record)
            else:
                print(*estimate_lines(record), sep="\n", flush=True)

    clocks: Mapping[str, RecorderClock] = {}
    with closing(table) if table else nullcontext():
        if free_clocks:
            separate = Recorders(recording.channels, layout, settings)
            with recording.explaining(settings.encoding):
                show(separate.estimates(run))
            clocks = separate.clocks
        elif len(audio) == 1:
            show(run.estimates(recording.blocks(), recording.files[0].sample_rate))
        else:
            recording.check_one_rate()
            if all(path.is_file() for path in audio):  # a pipe is read once
                Recorders(recording.channels, layout, resolve_preset("default")).check_together()
            show(run.estimates_of(recording.channels))

        result = run.result
        if not result.sources:
            result = replace(result, note=recording.out_of_band_note(settings.encoding))
        summary = _summary(result, layout.names, clocks)
        if scorer:
            if not track:
                _add_matches(summary, scorer.score_still(result.sources, summary["duration_s"]))
            summary["score"] = scorer.summary(summary["duration_s"])
        if table and not track:
            table.write(summary)
    if json:
        emit(summary)
    else:
        print(*summary_lines(summary, track=track), sep="\n", flush=True)
    if plot:  # last, so that a full disk costs the picture and not the result
        from sonomesh.plots.maps import result_figure, save_figure

        marks = [position for source in true for position in source.positions] or None
        save_figure(result_figure(result.map, result.spectrum, layout, result.sources, marks), plot)


def _add_matches(record: "Record", matches: "Sequence[Match]") -> None:
    for source, match in zip(record["sources"], matches, strict=True):
        source.update(match._asdict())


def _summary(
    result: "Result", names: Sequence[str], clocks: "Mapping[str, RecorderClock]"
) -> dict[str, Any]:
    from sonomesh.outputs.records import source_record

    traffic = result.traffic
    return {
        "type": "summary",
        "sources": [source_record(source) for source in result.sources],
        "faults": {names[channel]: fault for channel, fault in result.faults.items()},
        "note": result.note,
        "duration_s": round(traffic.duration_s, 6),
        "bytes_per_node_s": result.bytes_per_node_s,
        "payload_bytes_per_node_s": fmean(traffic.payload_bytes) / traffic.counted_s,
        "share_of_raw_audio": result.bytes_per_node_s / RAW_BYTES_PER_S,
        "nodes": [
            {"name": name, "bytes": wire, "payload_bytes": payload}
            | (vars(clocks[name]) if clocks else {})
            for name, wire, payload in zip(
                names, traffic.wire_bytes, traffic.payload_bytes, strict=True
            )
        ],
    }
