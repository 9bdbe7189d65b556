import pytest
from typer.testing import CliRunner

from protocol.errors import InputError
from protocol.site.config import load_site
from sonomesh.cli import app


def init(*arguments):
    CliRunner().invoke(app, ["init", *map(str, arguments)], catch_exceptions=False)


def test_a_site_from_a_table(tmp_path):
    table, folder = tmp_path / "mics.csv", tmp_path / "site"
    table.write_text("id,x,y,z\ndoor,0,0,1\ndesk,4,0,1\nshelf,2,3,2\n")
    init(folder, "--mics", table, "--room", "4x3x2.5", "--height", 1.2, "--budget", 500)
    site = load_site(folder)
    assert (site.room, site.height, site.budget) == ((4, 3, 2.5), 1.2, 500)
    assert (site.nodes[2].name, site.nodes[2].position) == ("shelf", (2, 3, 2))


def test_a_site_starts_empty_in_the_default_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    init("--room", "7x6x3", "--temperature", 24)
    site = load_site(tmp_path / "site")
    assert (site.room, site.temperature_c, site.nodes) == ((7, 6, 3), 24, ())


def test_init_runs_again_with_another_number_of_nodes(tmp_path):
    for count in (8, 5, 12):
        init(tmp_path, "--scene", "demo", "--nodes", count, "--replace")
        assert len(load_site(tmp_path).nodes) == len(list(tmp_path.glob("tokens/*"))) == count


@pytest.mark.parametrize(
    ("arguments", "sentence"),
    [
        ("--nodes 4 --room 4x4x3", "either --mics"),
        ("--temperature 293", "Celsius"),
        ("--room 4x4x3 --height 120", "outside the room"),
        ("--nodes 4 --preset best", "no preset"),
        ("--nodes 4 --host 0.0.0.0", "cannot dial"),
        ("--nodes 4 --port 65535", "65534"),
    ],
)
def test_bad_options_write_nothing(tmp_path, arguments, sentence):
    with pytest.raises(InputError, match=sentence):
        init(tmp_path, *arguments.split())
    assert not list(tmp_path.iterdir())
