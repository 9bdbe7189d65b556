"""`sonomesh plan`: where to put the microphones, before any is mounted."""

from pathlib import Path
from typing import Annotated

import typer

from protocol.errors import InputError
from sonomesh.commands import options


def plan(
    room: options.Room = None,
    nodes: Annotated[
        int | None,
        typer.Option(
            help="How many microphones there will be in all.",
            show_default="those of --mics, or 8 a room",
        ),
    ] = None,
    mics: Annotated[
        Path | None,
        typer.Option(metavar="CSV", help="Microphones that stay where they are: id,x,y,z."),
    ] = None,
    height: options.Height = None,
    rt60: Annotated[
        float, typer.Option(metavar="S", help="The reverberation time; a bare room has more.")
    ] = 0.5,
    walls: Annotated[
        bool, typer.Option("--walls", help="Put no microphone on the ceiling.")
    ] = False,
    csv: Annotated[
        Path | None, typer.Option(help="Write the microphones here, as a table for --mics.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="PNG", help="Draw the prediction over the floor here.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Propose where microphones go, or judge given ones, and say what one more would add.

    Example: sonomesh plan --room 6x5x2.6 --nodes 8 --csv mics.csv --plot plan.png
    """
    from sonomesh.files.microphone_table import naming, read_microphones
    from sonomesh.files.new import refuse_existing, write_new
    from sonomesh.outputs.plan_report import plan_lines, plan_record, plan_table
    from sonomesh.outputs.records import emit
    from sonomesh.planning import coverage as planning

    if (rooms := options.room_size(room)) is None:
        raise InputError("A plan needs the room: give --room, like 6x5x2.6.")
    refuse_existing(csv)
    if plot:
        options.check_plot_path(plot)
        if csv and plot.resolve() == csv.resolve():
            raise InputError(f"The table and the plot would both be {csv}: end --csv with .csv.")
    names, given = read_microphones(mics) if mics else ((), ())
    with naming(mics or "--room"):
        coverage = planning.plan(
            rooms, nodes, given, names=names, height=height, rt60_s=rt60, ceiling=not walls
        )
    if csv:
        write_new(csv, plan_table(coverage))
    if json:
        emit(plan_record(coverage))
    else:
        print(*plan_lines(coverage), sep="\n")
    if plot:
        from sonomesh.plots.coverage import coverage_figure
        from sonomesh.plots.maps import save_figure

        save_figure(coverage_figure(coverage), plot)
