import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol.errors import InputError
from protocol.layout import Layout

PLACES = np.array([[0.5, 0.5, 1.0], [6.5, 0.7, 2.5], [6.0, 5.5, 0.6], [0.8, 5.2, 2.2]])
ROOM = (7, 6, 3)


def layout(places=PLACES, room=ROOM, **settings):
    return Layout(tuple(f"mic{n + 1}" for n in range(len(places))), places, room, **settings)


def with_last(place):
    return np.vstack([PLACES[:-1], place])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"places": PLACES * 100}, "like centimetres: divide them by 100 "),
        ({"places": PLACES * 1000}, "like millimetres: divide them by 1000 "),
        ({"places": PLACES * 100, "room": None}, "centimetres or millimetres"),
        ({"places": PLACES + np.array([0, 0, 75]), "room": None}, "centimetres or millimetres"),
        ({"places": PLACES * 100, "room": (700, 600, 300)}, "room is 700 x 600 x 300.*centimetres"),
        ({"places": with_last([7.1, 1, 1])}, r"mic4 at \(7.1, 1, 1\) is outside the room"),
        ({"places": with_last([1, -0.1, 1])}, "mic4 .* outside the room"),
        ({"places": with_last([1, 1, 120])}, "mic4 .* outside the room"),
        ({"places": with_last(PLACES[1])}, "mic2 .* same position as mic4"),
        ({"places": with_last([1, np.nan, 1])}, "mic4 .* NaN"),
        ({"places": np.linspace([1, 1, 1], [2, 2, 2], 513)}, "at most 512"),
        ({"places": PLACES[:, :2]}, "x, y and z"),
        ({"height": 3.5}, "height 3.5 is outside the room"),
        ({"height": np.nan}, "height nan"),
        ({"height": 150, "room": None}, "height 150 .* metres"),
        ({"room": (7, 6)}, "three sides"),
        ({"room": (7, 0, 3)}, "above 0"),
        ({"room": (7, np.nan, 3)}, "three sides"),
        ({"temperature_c": 293}, "Celsius"),
    ],
)
def test_a_fault_is_named(settings, cause):
    with pytest.raises(InputError, match=cause):
        layout(**settings)


@pytest.mark.parametrize("room", [ROOM, None])
@pytest.mark.parametrize(("count", "height"), [(0, None), (1, None), (2, 1), (3, None)])
def test_too_few_microphones_have_bounds_but_are_not_sufficient(count, height, room):
    few = layout(PLACES[:count], room, height=height)
    assert np.isfinite(few.bounds).all()
    with pytest.raises(InputError, match=rf"Too few microphones \({count}\).*height"):
        few.sufficient()


def test_placeholders_are_not_checked_and_widen_no_search():
    places, unplaced = np.vstack([[[90, 0, 0]] * 2, PLACES]), frozenset({"mic1", "mic2"})
    roomless = layout(places, None, unplaced=unplaced)
    np.testing.assert_array_equal(roomless.bounds, layout(room=None).bounds)
    places[-1] = places[-2]
    with pytest.raises(InputError, match=r"mic5 at \(6, 5.5, 0.6\) .* same position as mic6"):
        layout(places, unplaced=unplaced)


def test_names_differ_by_more_than_case():
    with pytest.raises(InputError, match="2 microphones are called a:"):
        Layout(("a", "b", "c", "A"), PLACES)


@pytest.mark.parametrize("room", [(30, 20, 8), None])
def test_a_hall_with_microphones_in_its_corners_is_in_metres(room):
    low, high = layout([[0, 0, 0], [30, 0, 8], [30, 20, 0], [0, 20, 8]], room).bounds
    assert (low <= 0).all()
    assert (high >= (30, 20, 8)).all()


def test_three_microphones_do_with_a_height():
    low, high = layout(PLACES[:3], height=1.5).sufficient().bounds
    assert low[2] == high[2] == 1.5


@given(st.tuples(*[st.floats(2, 100)] * 3), st.integers(4, 128), st.integers(0, 999))
def test_metres_pass_and_centimetres_do_not(room, count, seed):
    places = np.random.default_rng(seed).uniform(0.1, 1, (count, 3)) * room
    layout(places, room)
    with pytest.raises(InputError, match="like centimetres:"):
        layout(places * 100, room)
