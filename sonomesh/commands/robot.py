"""`sonomesh robot`: one simulated trip of the two-eared robot."""

import logging
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer

from protocol.errors import InputError
from sonomesh.commands import options

log = logging.getLogger(__name__)

LOST_M = 2.0  # a final belief as wide as this has hardly narrowed from the room's


def robot(
    model: Annotated[str, typer.Option(help="`best`, or the poster's `AD` or `A`.")] = "best",
    trade_off: Annotated[
        float,
        typer.Option(
            "--lambda", min=0, max=1, help="1 heads for the goal, and 0 only moves to hear better."
        ),
    ] = 0.5,
    rt60_ms: Annotated[int, typer.Option(help="The room: 0, 250, 500 or 750.")] = 500,
    sound: Annotated[str, typer.Option(help="A sound file, or a built-in sound.")] = "voice",
    head: options.Head = None,
    bare: Annotated[
        bool,
        typer.Option(
            "--bare",
            help="Bare walls and a head that the robot knows, as `AD` and `A` always have.",
        ),
    ] = False,
    seed: Annotated[int, typer.Option(min=0, help="Draws the room, source, start and goal.")] = 0,
    plot: Annotated[Path, typer.Option(help="Where to draw the trip.")] = Path("robot.png"),
    json: options.Json = False,
) -> None:
    """Drive a simulated two-eared robot to a goal while it locates a source, and draw the trip.

    Example: sonomesh robot --lambda 0.25 --rt60-ms 750 --plot trip.png
    """
    from threadpoolctl import threadpool_limits

    from binaural_robot.robot import Robot
    from protocol.head import load_head
    from sonomesh.outputs.records import emit
    from sonomesh.plots.maps import save_figure
    from sonomesh.plots.robot import trip_figure
    from sonomesh.robot_world import REFLECTIONS, ROOM, World, drive, train, worn_head

    if rt60_ms not in REFLECTIONS:
        raise InputError(f"--rt60-ms is {rt60_ms}: give one of {', '.join(map(str, REFLECTIONS))}.")
    if model.upper() not in ("BEST", "AD", "A"):
        raise InputError(f"There is no model {model!r}: give best, AD or A.")
    options.check_plot_path(plot)
    threadpool_limits(1)
    bare = bare or model.upper() != "BEST"
    worn, told = (load_head(head), head) if bare else (worn_head(head, seed), None)
    world = World.draw(seed, rt60_ms, worn, [sound], furnished=not bare)
    world.ears()  # a bad sound is told before any training
    fitted = {}
    if model.upper() != "BEST":
        log.info("Fitting the model in this room, on another voice.")
        fitted = train(rt60_ms, world.head, ["voice"], seed)
    chosen = fitted.get(model.upper(), "best")
    driver = Robot(
        ROOM, world.goal, trade_off=trade_off, model=chosen, head=told, odometry_error=0, seed=seed
    )
    trip = drive(driver, world)
    save_figure(trip_figure(trip), plot)
    mean_m, final_m = fmean(trip.errors_m), trip.errors_m[-1]
    if json:
        x, y = trip.beliefs[-1].position.round(4).tolist()
        emit(
            {
                "type": "summary",
                "x": x,
                "y": y,
                "mean_error_m": round(mean_m, 4),
                "final_error_m": round(final_m, 4),
                "time_to_goal_s": trip.duration_s if trip.arrived else None,
                "plot": str(plot),
            }
        )
    else:
        ending = "Reached the goal" if trip.arrived else "Stopped short of the goal"
        print(f"{ending} after {trip.duration_s:g} s.")
        print(f"The source's error: {final_m:.2f} m at the end, {mean_m:.2f} m on average.")
        print(f"The trip is drawn in {plot}.")
    if trip.beliefs[-1].covariance.trace() > LOST_M**2:
        log.warning("The robot has not found the source: it needs onsets, as of speech or claps.")
