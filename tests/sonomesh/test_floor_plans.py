"""A room that is no box, in each place that takes a room."""

import io
import tomllib

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from typer.testing import CliRunner

import sonomesh
from fusion_center.center import FusionCenter
from protocol.site.config import load_site
from sonomesh import Grid, InputError, Layout, PowerMap, Room, Survey
from sonomesh.cli import app
from sonomesh.commands.options import room_size
from sonomesh.files.microphone_table import read_layout
from sonomesh.live.recording import Recorder, read_recording

OUTLINE = [(-4, -1), (4, -1), (4, 2), (0, 2), (0, 5), (-4, 5)]
FLAT = Room(OUTLINE, 2.6)
TYPED = "-4,-1 4,-1 4,2 0,2 0,5 -4,5 x 2.6"
MICROPHONES = np.array(
    [[-4, -0.5, 1], [3.5, -0.6, 2.2], [3.6, 2, 0.5], [0, 4.5, 2.3], [-3.6, 4.4, 0.6], [-1, 0, 2.6]]
)
LAYOUT = Layout(tuple("abcdef"), MICROPHONES, FLAT, position_error_m=0.05)
CUT_AWAY = (2, 4, 1)  # within the outline's box, but outside the room


def run(*arguments):
    CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize(
    ("outline", "ceiling_m", "cause"),
    [
        (OUTLINE[:2], 3, r"too few corners \(2\)"),
        ([(0, 0), (4, 0), (4, 0), (0, 0)], 3, r"too few corners \(2\)"),
        ([(np.cos(a), np.sin(a)) for a in np.arange(33) / 6], 3, "too many .* 32"),
        ([(0, 0), (4, 3), (4, 0), (0, 3)], 3, "walls cross"),
        ([*OUTLINE, (4, 2)], 3, "walls cross or touch"),
        ([(0, 0), (1, 1), (3, 3)], 3, "one line"),
        ([(0, 0), (4, np.nan), (4, 3)], 3, "Corner 2 .* NaN"),
        (np.multiply(OUTLINE, 100), 2.6, "centimetres"),
        (OUTLINE, 260, "ceiling .* centimetres"),
        (OUTLINE, np.nan, "ceiling"),
        ([(0, 0, 0), (4, 0, 0), (4, 3, 0)], 3, "no z"),
        ([(0, 0), (4,), (4, 3)], 3, "pairs"),
    ],
)
def test_a_faulty_outline_is_named(outline, ceiling_m, cause):
    with pytest.raises(InputError, match=cause):
        Room(outline, ceiling_m)


@pytest.mark.parametrize(
    "outline",
    [OUTLINE[::-1], [*OUTLINE, OUTLINE[0]], [OUTLINE[0], *OUTLINE], [*OUTLINE, (-4, 1)]],
    ids=["clockwise", "closed", "repeated", "mid-wall"],
)
def test_other_ways_to_list_the_corners_give_the_same_walls(outline):
    planes = Room(outline, 2.6).planes
    assert sorted((planes + 0).tolist()) == sorted((FLAT.planes + 0).tolist())
    assert (planes[:, :3] @ (-2, 0, 1) > planes[:, 3]).all()  # each faces this corner of the L


def test_a_layout_is_checked_against_the_outline():
    with pytest.raises(InputError, match=r"Microphone f .* outside the room of 6 corners"):
        Layout(LAYOUT.names, [*MICROPHONES[:5], CUT_AWAY], FLAT)
    with pytest.raises(InputError, match="centimetres"):
        Layout(LAYOUT.names, 100 * MICROPHONES, FLAT)
    for error_m in (-0.01, 2, np.nan):
        with pytest.raises(InputError, match="position error"):
            Layout(LAYOUT.names, MICROPHONES, FLAT, position_error_m=error_m)


def test_a_source_is_found_at_negative_coordinates():
    random, source = np.random.default_rng(0), np.array([-2.5, 0.7, 1.3])
    sound = random.normal(0, 0.1, 48_000) * (np.arange(48_000) % 12_000 > 8_000)
    delays = (np.linalg.norm(MICROPHONES - source, axis=1) / 343.2 * 48_000).round().astype(int)
    audio = np.array([np.pad(sound, (delay, 2000 - delay)) for delay in delays])
    audio += random.normal(0, 1e-3, audio.shape)
    found = sonomesh.locate(audio, 48_000, MICROPHONES, room=FLAT, position_error_m=0.01).sources
    assert found[0].position == pytest.approx(source, abs=0.1)


@pytest.mark.parametrize(
    "text",
    [
        TYPED,
        "(-4, -1), (4, -1), (4, 2), (0, 2), (0, 5), (-4, 5) × 2.6 m",
        "-4,-1;4,-1;4,2;0,2;0,5;-4,5x2,6",
        "[[-4,-1],[4,-1],[4,2],[0,2],[0,5],[-4,5]] x 2.6",
    ],
)
def test_a_typed_floor_plan(text):
    assert room_size(text) == FLAT


@pytest.mark.parametrize("text", ["0,0 4,0 4,3", "0,0 4,5,0 4,3 x 3", "0,0,4,0,4,3 x 3", "7x6", ""])
def test_an_unclear_room_is_refused(text):
    with pytest.raises(InputError, match="three sides"):
        room_size(text)


def test_a_table_of_corners(tmp_path):
    table = tmp_path / "7x6.csv"
    rows = [f"{100 * x};{100 * y}" for x, y in OUTLINE]
    table.write_text("\n".join(["Flat", "x (cm);y (cm);Ceiling (m)", rows[0] + ";2,6", *rows[1:]]))
    assert room_size(str(table)) == FLAT
    for text, cause in [
        ("x,y\n0,0\n4,0\n4,3", "no ceiling"),
        ("x,y,ceiling\n0,0,3\n4,0,2.5\n4,3", "line 3.*one height"),
        ("x,y,ceiling\n0,0,3\n4,0", "7x6.csv: .*too few"),
    ]:
        table.write_text(text)
        with pytest.raises(InputError, match=cause):
            sonomesh.read_room(table)


def test_a_site_keeps_its_floor_plan_and_checks_positions_against_it(tmp_path):
    run("init", tmp_path, "--room", TYPED, "--position-error", 0.05)
    for name, position in zip("abcd", MICROPHONES, strict=False):
        run("invite", name, "--at", ",".join(map(str, position)), "--site", tmp_path)
    run("invite", "--height", 1.2, "--site", tmp_path)
    for command in (["invite", "e"], ["calibrate"]):
        with pytest.raises(InputError, match="outside the room"):
            run(*command, "--at", "2,4,1", "--site", tmp_path)
    site = load_site(tmp_path)
    assert (site.version, site.room, site.height, len(site.nodes)) == (2, FLAT, 1.2, 4)
    assert site.layout().position_error_m == 0.05


def test_a_site_stays_at_version_1_until_it_needs_more(tmp_path):
    run("init", tmp_path, "--room", "7x6x3")
    run("invite", "a", "--at", "1,1,1", "--site", tmp_path)
    table = tomllib.loads((tmp_path / "site.toml").read_text())
    assert (table["version"], "position_error_m" in table) == (1, False)
    run("invite", "--position-error", 0.1, "--site", tmp_path)
    assert (load_site(tmp_path).version, load_site(tmp_path).position_error_m) == (2, 0.1)


def test_a_recording_keeps_the_floor_plan_and_the_position_error(tmp_path):
    path = tmp_path / "a.rec"
    Recorder(path, FusionCenter(LAYOUT, sonomesh.resolve_preset("default")), 10**6).close()
    header, _ = read_recording(io.BytesIO(path.read_bytes()), path)
    layout = header.setup.change(path).layout
    assert (layout.room, layout.position_error_m) == (FLAT, 0.05)


def test_a_surveyed_table_brings_its_position_error(tmp_path):
    table = tmp_path / "surveyed.csv"
    rows = [f"m{x},{x},{y},{z},{0.03 * 3**0.5}" for x, y, z in MICROPHONES]
    table.write_text("\n".join(["id,x,y,z,error_m", *rows]))
    assert read_layout(table).position_error_m == 0.03
    assert read_layout(table, position_error_m=0).position_error_m == 0


def test_a_survey_is_framed_inside_the_outline():
    turn = np.array([[0, 1, 0], [1, 0, 0], [0, 0, 1]])  # a mirror image
    shape = MICROPHONES @ turn + 7
    survey = Survey(LAYOUT.names, shape, np.full(6, 0.01), shape.mean(axis=0, keepdims=True))
    rough = dict(zip(LAYOUT.names, MICROPHONES + np.array([0.1, 0.1, 0]), strict=True))
    framed = survey.framed(rough, FLAT)
    assert framed.microphones == pytest.approx(MICROPHONES, abs=1e-6)
    with pytest.raises(InputError, match="do not fit the room"):
        survey.framed(rough, Room([(-4, -1), (4, -1), (-4, 5)], 2.6))


def test_the_papers_grid_has_no_point_outside():
    grid = Grid.over(LAYOUT, 1.0, 1)
    assert len(grid.points) == (9 * 7 - 4 * 3) * 3
    found = grid.map(1.0 + (grid.points == (-2, 4, 1)).all(axis=1))
    assert found.power[found.x == -2, found.y == 4, found.z == 1] == 2
    assert found.power[found.x == 2, found.y == 4, found.z == 1] == 0


def test_the_plot_shows_the_map_only_over_the_floor():
    canvas = FigureCanvasAgg(Figure())
    axes, empty = canvas.figure.subplots(), PowerMap.empty(LAYOUT)
    sonomesh.draw_map(axes, empty, LAYOUT, [])
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[::-1]
    (x, y), (outside_x, outside_y) = axes.transData.transform([(-2, 2), CUT_AWAY[:2]]).astype(int)
    assert pixels[y, x, 0] < 20
    assert pixels[outside_y, outside_x, 0] > 200
