"""Pictures of the robot: one trip, and the study's table."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Ellipse

from binaural_robot.belief import ELLIPSE_95, Belief
from binaural_robot.geometry import STEP_S
from binaural_robot.robot import GOAL_M
from sonomesh.robot_world import ROOM, Trip

PATH_COLOUR, BELIEF_COLOUR, SOURCE_COLOUR = "#1f6fb2", "#d9730d", "#1a7f37"
SHOWN_STEPS = (1, 4, 8, 16, 32)  # the belief shrinks fastest at first


def trip_figure(trip: Trip) -> Figure:
    """The path and the belief from above, and the error over time."""
    figure = Figure(figsize=(10, 4.9), dpi=110, layout="constrained")
    floor, course = figure.subplots(1, 2, width_ratios=(1, 1.05))
    x, y, _ = np.array(trip.poses).T
    floor.plot(x, y, color=PATH_COLOUR, label="path")
    floor.plot(x[0], y[0], "s", color=PATH_COLOUR, label="start")
    floor.add_patch(Circle(trip.world.goal, GOAL_M, fill=False, color=PATH_COLOUR))
    floor.plot([], [], "o", color=PATH_COLOUR, mfc="none", markersize=11, label="goal")
    steps = [*(step for step in SHOWN_STEPS if step < len(x) - 1), len(x) - 1]
    for step, alpha in zip(steps, np.linspace(0.25, 1, len(steps)), strict=True):
        _ellipse(floor, trip.beliefs[step], alpha, "belief, 95%" if alpha == 1 else None)
        floor.plot(x[step], y[step], ".", color=BELIEF_COLOUR, alpha=alpha)
    floor.plot(*trip.world.source, "*", color=SOURCE_COLOUR, markersize=11, label="source")
    floor.set(xlim=(0, ROOM[0]), ylim=(0, ROOM[1]), aspect="equal", xlabel="x (m)", ylabel="y (m)")

    times_s = STEP_S * np.arange(1, len(x) + 1)
    spreads_m = [np.sqrt(np.trace(belief.covariance)) for belief in trip.beliefs]
    course.semilogy(times_s, trip.errors_m, color="black", label="error")
    course.semilogy(times_s, spreads_m, "--", color=BELIEF_COLOUR, label="predicted error")
    course.set(xlabel="time (s)", ylabel="error (m)", xlim=(0, None))
    course.yaxis.set_major_formatter("{x:g}")
    for axes in (floor, course):
        axes.grid(visible=True, alpha=0.25)
    figure.legend(loc="outside upper center", ncols=7, frameon=False)
    return figure


def _ellipse(axes: Axes, belief: Belief, alpha: float, label: str | None) -> None:
    variances, directions = np.linalg.eigh(belief.covariance)
    width, height = 2 * np.sqrt(ELLIPSE_95 * variances)
    angle = np.degrees(np.arctan2(directions[1, 0], directions[0, 0]))
    centre = belief.position[0], belief.position[1]
    axes.add_patch(
        Ellipse(
            centre,
            width,
            height,
            angle=angle,
            fill=False,
            color=BELIEF_COLOUR,
            alpha=alpha,
            label=label,
        )
    )
