"""`sonomesh locate`: the pipeline on recorded files."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Any

import typer

from protocol.errors import InputError
from protocol.wire import RAW_BYTES_PER_S
from sonomesh.commands import options

if TYPE_CHECKING:
    from fusion_center.stages import Estimate, Source
    from sonomesh.offline.pipeline import Result
    from sonomesh.offline.recorders import RecorderClock
    from sonomesh.presets import Preset


def locate(
    audio: Annotated[
        list[Path],
        typer.Argument(help="One multichannel file, or mono files named after their ids."),
    ],
    mics: Annotated[
        Path, typer.Option(metavar="CSV", help="The microphones: id,x,y,z, in metres.")
    ],
    room: options.Room = None,
    height: options.Height = None,
    temperature: options.Temperature = 20.0,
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
    json: options.Json = False,
) -> None:
    """Locate the sources in a recording, from what its nodes would have sent.

    Example: sonomesh locate take.wav --mics mics.csv --room 7x6x3 --plot map.png
    """
    from sonomesh.files.audio import channels_of, open_recording
    from sonomesh.files.microphone_table import read_layout
    from sonomesh.offline.pipeline import OfflineRun
    from sonomesh.offline.recorders import Recorders
    from sonomesh.outputs.records import emit, estimate_record
    from sonomesh.presets import resolve_preset

    if free_clocks and not track:
        raise InputError("Separate recorders are aligned by a source that moves: add --track.")
    if plot:
        options.check_plot_path(plot)
    layout = read_layout(mics, options.room_size(room), height, temperature)
    settings = resolve_preset(preset, budget)
    run = OfflineRun(layout, settings, still=not track)

    def show(estimates: "Iterable[Estimate]") -> None:
        for estimate in estimates:
            if track and json:
                emit(estimate_record(estimate, layout.names, time_s=round(estimate.time_s, 3)))
            elif track:
                print(*_lines(estimate), sep="\n", flush=True)

    def recorders(preset: "Preset") -> Recorders:
        return Recorders(channels_of(audio, layout.names, mics), layout, preset)

    clocks: Mapping[str, RecorderClock] = {}
    if free_clocks:
        separate = recorders(settings)
        show(separate.estimates(run))
        clocks = separate.clocks
    else:
        with open_recording(audio, layout.names, mics) as recording:
            if len(audio) > 1 and all(path.is_file() for path in audio):  # a pipe is read once
                recorders(resolve_preset("default")).check_together()
            show(run.estimates(recording.blocks, recording.sample_rate))

    result = run.result
    if json:
        emit(_summary(result, layout.names, clocks))
    else:
        print(*_report(result, layout.names, clocks), sep="\n", flush=True)
    if plot:  # last, so that a full disk costs the picture and not the result
        from sonomesh.plots.maps import result_figure, save_figure

        save_figure(result_figure(result.map, result.spectrum, layout, result.sources), plot)


def _summary(
    result: "Result", names: Sequence[str], clocks: "Mapping[str, RecorderClock]"
) -> dict[str, Any]:
    from sonomesh.outputs.records import source_record

    traffic = result.traffic
    return {
        "type": "summary",
        "sources": [source_record(source) for source in result.sources],
        "faults": {names[channel]: fault for channel, fault in result.faults.items()},
        "duration_s": round(traffic.duration_s, 6),
        "bytes_per_node_s": result.bytes_per_node_s,
        "payload_bytes_per_node_s": fmean(traffic.payload_bytes) / traffic.duration_s,
        "share_of_raw_audio": result.bytes_per_node_s / RAW_BYTES_PER_S,
        "nodes": [
            {"name": name, "bytes": wire, "payload_bytes": payload}
            | (vars(clocks[name]) if clocks else {})
            for name, wire, payload in zip(
                names, traffic.wire_bytes, traffic.payload_bytes, strict=True
            )
        ],
    }


def _position(source: "Source") -> str:
    x, y, z = source.position
    return (
        f"Source {source.id}: x {x:.2f} m, y {y:.2f} m, z {z:.2f} m, "
        f"confidence {source.confidence:.2f}"
    )


def _lines(estimate: "Estimate") -> list[str]:
    lines = [_position(s) + (f" ({s.doubt})" if s.doubt else "") for s in estimate.sources]
    return [
        f"{estimate.time_s:8.2f} s  {text}"
        for text in lines or [estimate.note or "No source heard."]
    ]


def _report(
    result: "Result", names: Sequence[str], clocks: "Mapping[str, RecorderClock]"
) -> Iterator[str]:
    if not result.sources:
        yield "No source heard: nothing in the sound points to one position."
    for source in result.sources:
        yield _position(source)
        if source.doubt:
            yield f"  Unsure: {source.doubt}"
    for name, clock in clocks.items():
        yield f"Recorder {name}: starts at {clock.offset_s:+.5f} s, runs {clock.drift_ppm:+.1f} ppm"
    for channel, fault in sorted(result.faults.items()):
        yield f"Microphone {names[channel]}: {fault}"
    yield (
        f"{len(names)} microphones, {result.traffic.duration_s:.2f} s: "
        f"{result.bytes_per_node_s:,.0f} B/s a node, "
        f"{result.bytes_per_node_s / RAW_BYTES_PER_S:.2%} of raw audio's {RAW_BYTES_PER_S:,} B/s"
    )
