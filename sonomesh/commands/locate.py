"""`sonomesh locate`: the pipeline on recorded files."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Any

import typer

from protocol.errors import InputError
from protocol.wire import RAW_BYTES_PER_S
from sonomesh.commands import options

if TYPE_CHECKING:
    from fusion_center.follower import Estimate
    from fusion_center.stages import Source
    from sonomesh.pipeline import Result

PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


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
    temperature: Annotated[
        float, typer.Option(metavar="C", help="Of the air, in °C; it sets the speed of sound.")
    ] = 20.0,
    preset: options.Preset = "default",
    budget: options.Budget = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="PNG", help="Draw the map and the spectrum here.")
    ] = None,
    track: Annotated[
        bool, typer.Option("--track", help="Follow sources over time: two estimates a second.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Locate the sources in a recording, from what its nodes would have sent.

    Example: sonomesh locate take.wav --mics mics.csv --room 7x6x3 --plot map.png
    """
    from sonomesh.audio_files import open_recording
    from sonomesh.microphone_table import read_layout
    from sonomesh.pipeline import locate_blocks
    from sonomesh.presets import resolve_preset
    from sonomesh.records import emit, estimate_record
    from sonomesh.tracking import TrackedRun

    if plot:
        _check_plot_path(plot)
    layout = read_layout(mics, options.room_size(room), height, temperature)
    settings = resolve_preset(preset, budget)
    with open_recording(audio, layout.names, mics) as recording:
        if track:
            run = TrackedRun(layout, settings)
            for estimate in run.estimates(recording.blocks, recording.sample_rate):
                if json:
                    emit(estimate_record(estimate, layout.names, time_s=round(estimate.time_s, 3)))
                else:
                    print(*_lines(estimate), sep="\n", flush=True)
            result = run.result
        else:
            result = locate_blocks(recording.blocks, recording.sample_rate, layout, settings)

    if json:
        emit(_summary(result, layout.names))
    else:
        print(*_report(result, layout.names), sep="\n", flush=True)
    if plot:  # last, so that a full disk costs the picture and not the result
        from sonomesh.plots import result_figure, save_figure

        save_figure(result_figure(result.map, result.spectrum, layout, result.sources), plot)


def _check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in PLOT_SUFFIXES:
        raise InputError(f"Cannot plot to {path}: end its name with {', '.join(PLOT_SUFFIXES)}.")
    target = path if os.access(path, os.F_OK) else path.parent
    if not os.access(target, os.W_OK) or path.is_dir() or not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: name a file in a folder that exists and is yours.")


def _summary(result: "Result", names: Sequence[str]) -> dict[str, Any]:
    from sonomesh.records import source_record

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
            for name, wire, payload in zip(
                names, traffic.wire_bytes, traffic.payload_bytes, strict=True
            )
        ],
    }


def _place(source: "Source") -> str:
    x, y, z = source.position
    return (
        f"Source {source.id}: x {x:.2f} m, y {y:.2f} m, z {z:.2f} m, "
        f"confidence {source.confidence:.2f}"
    )


def _lines(estimate: "Estimate") -> list[str]:
    places = [_place(s) + (f" ({s.doubt})" if s.doubt else "") for s in estimate.sources]
    return [f"{estimate.time_s:8.2f} s  {text}" for text in places or ["No source heard."]]


def _report(result: "Result", names: Sequence[str]) -> Iterator[str]:
    if not result.sources:
        yield "No source heard: nothing in the sound points to one place."
    for source in result.sources:
        yield _place(source)
        if source.doubt:
            yield f"  Unsure: {source.doubt}"
    for channel, fault in sorted(result.faults.items()):
        yield f"Microphone {names[channel]}: {fault}"
    yield (
        f"{len(names)} microphones, {result.traffic.duration_s:.2f} s: "
        f"{result.bytes_per_node_s:,.0f} B/s a node, "
        f"{result.bytes_per_node_s / RAW_BYTES_PER_S:.2%} of raw audio's {RAW_BYTES_PER_S:,} B/s"
    )
