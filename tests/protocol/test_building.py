"""Named rooms, in each form that users give them."""

import numpy as np
import pytest

from protocol.building import Building
from protocol.errors import InputError
from protocol.layout import Layout
from protocol.room import Room
from protocol.site.config import load_site
from protocol.site.edits import editing
from protocol.site.saving import create_site
from sonomesh.commands.options import room_size
from sonomesh.files.room_table import read_room

KITCHEN = Room([(4, 0), (7, 0), (7, 3), (4, 3)], 2.4)
STUDY = Room([(0, 5.1), (4, 5.1), (4, 8), (0, 8)], 2.6)  # behind a wall of 10 cm
ROOMS = {"lounge": (4, 5, 2.6), "kitchen": KITCHEN, "Ann's study": STUDY}


def layout_of(*positions, room=ROOMS, **settings):
    return Layout(tuple("abcdefgh"[: len(positions)]), np.array(positions), room, **settings)


def test_each_room_has_its_channels_and_its_own_echoes():
    layout = layout_of(
        (4.01, 1, 1), (1, 1, 1), (3.99, 1, 1), (2, 5.1, 2), (0, 0, 0), unplaced={"e"}
    )
    assert [(room.name, room.channels.tolist()) for room in layout.rooms] == [
        ("lounge", [1, 2]),
        ("kitchen", [0]),
        ("Ann's study", [3]),
    ]
    assert layout.rooms[0].layout.names == ("b", "c")
    np.testing.assert_array_equal(layout.rooms[1].layout.propagation.planes, KITCHEN.planes)
    assert layout.room_at((7.2, 1, 1)).name == "kitchen"
    with pytest.raises(InputError, match="at most 2 in a room"):
        layout.sufficient()


def test_a_site_that_names_no_rooms_is_one():
    layout = layout_of((1, 1, 1), (2, 2, 2), room=(4, 5, 3))
    [(name, channels, own)] = layout.rooms
    assert (name, channels.tolist(), own) == (None, [0, 1], layout)


@pytest.mark.parametrize(
    ("position", "message"),
    [
        ((4, 1, 1), r"wall between rooms.*\(3.99, 1.00\) for lounge or \(4.01, 1.00\) for kitchen"),
        ((2, 5.04, 1), "in no room, and 0.04 m outside lounge"),
        ((5, 1, 2.5), "0.1 m outside kitchen"),
        ((500, 100, 200), "centimetres"),
    ],
)
def test_a_microphone_must_be_in_one_room(position, message):
    with pytest.raises(InputError, match=message):
        layout_of(position)


@pytest.mark.parametrize(
    ("rooms", "message"),
    [
        ({"a": (4, 5, 3), "b": (3, 3, 3)}, "a and b overlap.*one origin"),
        ({"a": KITCHEN, "b": {"outline": STUDY.outline}}, "In b: .*`ceiling_m`"),
        ({"a\n": KITCHEN}, "on one line"),
        ({1: KITCHEN}, "is called 1"),
        ({"outlin": STUDY.outline, "ceiling": 3}, "exactly `outline`"),
    ],
)
def test_faulty_rooms_are_named(rooms, message):
    with pytest.raises(InputError, match=message):
        layout_of(room=rooms)


def test_options_and_tables_give_the_same_building(tmp_path):
    typed = ["lounge: 4x5x2.6", "kitchen=4,0 7,0 7,3 4,3 x 2.4"]
    typed += ["Ann's study: (0, 5.1) (4, 5.1) (4, 8) (0, 8) x 2,6 m"]
    (table := tmp_path / "rooms.csv").write_text(
        "Room;x;y;Room height\nlounge;0;0;2,6\n;4;0\n;4;5\n;0;5\n\n"
        "kitchen;4;0;2,4\nKitchen ;7;0\nkitchen;7;3\nkitchen;4;3\n"
        "Ann's study;0;5,1\n;4;5,1\n;4;8\n;0;8;2,6\n"
    )
    assert room_size(typed) == read_room(table) == room_size([str(table)]) == Building(ROOMS)
    with pytest.raises(InputError, match="a name of its own"):
        room_size([*typed, "3x3x3"])


def test_a_site_file_keeps_its_rooms_through_edits(tmp_path):
    assert create_site(tmp_path, layout_of()).version == 3
    with editing(tmp_path) as draft:
        draft.invite("hob", (5, 1, 1))
        draft.set(height=1.2)
    site = load_site(tmp_path)
    assert (site.version, site.room, site.height) == (3, Building(ROOMS), 1.2)
    assert site.layout().rooms[1].layout.names == ("hob",)
    assert "\nkitchen = {outline = [[4.0, 0.0], " in (tmp_path / "site.toml").read_text()
