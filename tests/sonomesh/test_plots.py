from itertools import combinations

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

from fusion_center.stages import PowerMap, Source, Spectrum
from protocol.errors import InputError
from protocol.layout import Layout
from protocol.room import Room
from sonomesh.offline.surveying import Survey
from sonomesh.plots.events import EventsPlot
from sonomesh.plots.maps import COLOURS, draw_map, result_figure, save_figure
from sonomesh.plots.survey import survey_figure

NAMES = ("$\\frac$", "b", "c", "d")  # mathtext would fail on the first
LAYOUT = Layout(NAMES, np.array([[0, 0, 1], [7, 0, 2], [7, 6, 1], [0, 6, 2]]), (7, 6, 3))


def peak_at(x, y, z):
    power = np.zeros((8, 7, 4))
    power[x, y, z] = 5
    return PowerMap(np.arange(8.0), np.arange(7.0), np.arange(4.0), power)


@pytest.mark.parametrize(("side", "place"), [(False, (5, 1)), (True, (5, 2))])
def test_the_peak_and_its_marker_are_drawn_at_their_place_and_to_scale(side, place):
    canvas = FigureCanvasAgg(Figure())
    axes = canvas.figure.add_subplot()
    draw_map(axes, peak_at(5, 1, 2), LAYOUT, [Source((5, 1, 2), 1, np.eye(3))], side=side)
    canvas.draw()
    column, row = axes.transData.transform(place).astype(int)
    pixel = np.asarray(canvas.buffer_rgba())[-row, column] / 255
    np.testing.assert_allclose(pixel, COLOURS(1.0), atol=0.05)
    (marker,) = (each for each in axes.collections if each.get_label() == "estimate")
    assert marker.get_offsets().tolist() == [list(place)]
    across, up = axes.transData.transform((1, 1)) - axes.transData.transform((0, 0))
    assert across == pytest.approx(up)


def map_of(layout):
    return result_figure(peak_at(1, 1, 1), Spectrum(np.ones(1), np.zeros(1)), layout, [])


def events_of(layout):
    return EventsPlot(layout, None).figure({"events": 0, "sure": 0})


def survey_of(layout):
    survey = Survey(layout.names, layout.microphones, np.full(6, 0.02), np.ones((1, 3)))
    return survey_figure(survey, Room.of(layout.room))


@pytest.mark.parametrize("figure_of", [map_of, events_of, survey_of])
def test_close_microphones_all_get_names_that_cover_nothing(figure_of):
    on_a_wall = [[3.0, 0, 1], [3.3, 0, 2], [3.6, 0, 1]]
    positions = np.array([*on_a_wall, [5, 5, 1], [5, 5, 2], [7, 6, 2]])
    names = tuple(f"shelf{number}" for number in range(6))
    canvas = FigureCanvasAgg(figure_of(Layout(names, positions, (7, 6, 3))))
    canvas.draw()
    above = canvas.figure.axes[0]
    shown = [text for text in above.texts if text.get_visible()]
    assert tuple(text.get_text().split()[0] for text in shown) == names
    boxes = [Text.get_window_extent(text) for text in shown]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    points = above.transData.transform(positions[:, :2])
    assert not any(box.contains(*point) for box in boxes for point in points)


def test_a_failed_save_is_a_sentence(tmp_path):
    spectrum = Spectrum(np.array([0.0, 100, 200]), np.array([0.0, 1, 0]))
    figure = result_figure(peak_at(1, 1, 1), spectrum, LAYOUT, [], truth=(1, 1, 1))
    with pytest.raises(InputError, match=r"Cannot write .*map.png"):
        save_figure(figure, tmp_path / "gone" / "map.png")
