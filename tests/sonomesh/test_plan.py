import json

import numpy as np
import pytest
import shapely
from typer.testing import CliRunner

import sonomesh
from sonomesh.cli import app
from sonomesh.files.microphone_table import read_layout
from sonomesh.planning.model import FITTED, Acoustics, Prediction, information
from sonomesh.planning.talkers import spread_over
from sonomesh.studies import plan_fit

BOX = (6, 5, 2.6)
FLAT = sonomesh.Room([(0, 0), (8, 0), (8, 3), (3, 3), (3, 8), (0, 8)], 2.6)
IN_ONE_ARM = [(4, 0, 1), (8, 0.2, 2), (8, 2.8, 1), (5, 3, 2), (6, 1.5, 2.3), (6, 0, 0.8)]


def run(*arguments):
    return CliRunner().invoke(app, ["plan", *map(str, arguments)], catch_exceptions=False).stdout


@pytest.mark.parametrize("height", [None, 1.2])
def test_the_dop_is_that_of_the_inverted_information(height):
    acoustics = Acoustics(sonomesh.Room.of(BOX), height)
    microphones = np.random.default_rng(0).uniform(0, BOX, (6, 3))
    summed = information(acoustics, microphones, spread_over(acoustics.room, height, 8)).sum(axis=1)
    matrices = np.zeros((8, 4, 4))
    rows, columns = np.triu_indices(4)
    matrices[:, rows, columns] = matrices[:, columns, rows] = summed.T
    unknown = [0, 1, 2, 3] if height is None else [0, 1, 3]
    inverses = np.linalg.inv((matrices + FITTED.echo_weight * np.eye(4))[:, unknown][:, :, unknown])
    expected = np.sqrt(inverses[:, :-1, :-1].trace(axis1=1, axis2=2))
    assert Prediction.of(acoustics, summed).dop == pytest.approx(expected)


def test_a_corner_hides_and_more_microphones_go_behind_it():
    judged = sonomesh.plan(FLAT, microphones=IN_ONE_ARM)
    near, behind, outside = (
        judged.hit_rates[judged.x.searchsorted(x), judged.y.searchsorted(y)]
        for x, y in ((6, 1.5), (1.5, 7), (6, 6))
    )
    assert near > 0.8 > 0.1 > behind
    assert np.isnan(outside)
    more = sonomesh.plan(FLAT, 10, IN_ONE_ARM)
    assert more.layout.microphones[:6].tolist() == [[*each] for each in IN_ONE_ARM]
    assert (more.layout.microphones[6:, 0] < 3).all()
    with_next = sonomesh.plan(FLAT, microphones=[*IN_ONE_ARM, judged.next_position])
    assert with_next.overall == pytest.approx(judged.with_next)


def test_each_room_gets_enough_and_walls_alone_can_be_asked_for():
    rooms = {"lounge": BOX, "hall": sonomesh.Room([(6, 0), (7.2, 0), (7.2, 2), (6, 2)], 2.4)}
    coverage = sonomesh.plan(rooms, 11, ceiling=False)
    assert [len(room.channels) for room in coverage.layout.rooms] == [7, 4]
    for _, _, room in coverage.layout.rooms:
        gaps_m = room.space.floor.boundary.distance(shapely.points(room.microphones[:, :2]))
        assert gaps_m == pytest.approx(0.02, abs=0.01)


def test_a_microphone_flat_on_the_ceiling_beats_one_just_under_it():
    def hit_rate(z):
        overhead = [(2, 2, z), (4, 3, z)]
        return sonomesh.plan(BOX, microphones=[(0, 1, 1), (6, 2, 1), (3, 5, 1), *overhead]).overall[
            0
        ]

    assert hit_rate(2.58) > hit_rate(2.5)
    assert sonomesh.plan(BOX).layout.microphones[:, 2].max() == 2.58


def test_the_fit_follows_its_examples():
    drawn = [plan_fit.drawn(run) for run in range(0, 2500, 21)]
    lucky = np.random.default_rng(0).random(len(drawn))
    errors_m = [
        0.05 if luck < (len(scene.true_microphones()) - 3) / 8 else np.inf
        for scene, luck in zip(drawn, lucky, strict=True)
    ]
    fitted = plan_fit.fit([*map(plan_fit.Example, drawn, errors_m)])
    assert fitted.hit_per_weight > 0
    assert (fitted.error_m, fitted.error_exponent) == pytest.approx((0.05, 0), abs=1e-6)


def test_too_few_microphones_are_promised_nothing():
    coverage = sonomesh.plan(BOX, microphones=[(1, 1, 1), (5, 1, 2), (3, 4, 1)])
    assert coverage.overall == (0, None)
    assert coverage.with_next.hit_rate > 0


def test_the_command_writes_a_table_that_locate_reads_and_judges_it_alike(tmp_path):
    table, plot = tmp_path / "mics.csv", tmp_path / "plan.png"
    proposed = json.loads(run("--room", "6x5x2.6", "--nodes", 6, "--csv", table, "--json"))
    assert len(read_layout(table, BOX).names) == 6
    assert f"{proposed['hit_rate']:.0%} of" in run(
        "--room=6x5x2.6", "--mics", table, "--plot", plot
    )
    assert plot.stat().st_size
    with pytest.raises(sonomesh.InputError, match="exists already"):
        run("--room", "6x5x2.6", "--csv", table)
    with pytest.raises(sonomesh.InputError, match=r"mics\.csv: .* outside the room"):
        run("--room", "3x3x2.6", "--mics", table)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"nodes": 3}, "from 4 to 64"),
        ({"nodes": 1, "microphones": [(1, 1, 1), (2, 2, 2)]}, "2 are placed"),
        ({"microphones": [(1, 1)]}, "x, y and z"),
        ({"rt60_s": float("nan")}, "RT60"),
        ({"room": (0.3, 0.3, 0.3)}, "no room to mount"),
    ],
)
def test_what_cannot_be_planned_is_one_sentence(arguments, cause):
    with pytest.raises(sonomesh.InputError, match=cause):
        sonomesh.plan(**{"room": BOX} | arguments)


def test_the_study_holds_the_prediction_against_hits():
    row, *bands = sonomesh.run_study("plan", runs=1, only=["8 proposed"]).rows
    assert row["talkers"] == sum(band["talkers"] for band in bands) == 3
    assert row["misses"] <= 1
    assert row["predicted_hit_rate"] > 0.8
