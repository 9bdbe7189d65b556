"""Free clocks in a hall and in two rooms, which are synchronised part by part."""

from itertools import product

import numpy as np
from support.free_field import HANDS, MICROPHONES, SOURCE, bursts, claps, error_m, heard

from fusion_center.sync.areas import AREA_NODES, areas
from fusion_center.sync.state import SyncState
from fusion_center.sync.storage import Calibration
from protocol.building import Building
from protocol.layout import Layout
from protocol.room import Room
from simulator.scene.clocks import Clocks
from simulator.sound_cards import FreeCard
from sonomesh.presets import PRESETS
from sonomesh.studies.harness.simulated_network import WIRED, SimulatedNetwork


def layout_of(microphones, room):
    return Layout(tuple(f"m{n}" for n in range(len(microphones))), microphones, room)


def hall(length, width):
    random, grid = np.random.default_rng(0), np.array([*product(range(length), range(width))])
    floor = 3 * grid + 1.5 + random.uniform(-0.7, 0.7, grid.shape)
    microphones = np.column_stack([floor, random.uniform(0.5, 3.5, len(grid))])
    return layout_of(microphones, (3 * length, 3 * width, 4))


def test_the_areas_of_a_hall_hold_every_node_a_few_times():
    parts = areas(site := hall(16, 16)).values()
    assert {name for part in parts for name in part.names} == set(site.names)
    assert {len(part.names) for part in parts} == {AREA_NODES}
    assert len(parts) * AREA_NODES < 4 * len(site.names)


def test_each_room_locks_by_itself_and_gives_positions_while_the_other_waits():
    step, own = np.array([8.0, 0, 0]), MICROPHONES[:6]
    rooms = {"a": (7, 6, 3), "b": Room([(8, 0), (15, 0), (15, 6), (8, 6)], 3)}
    layout = layout_of(np.vstack([own, own + step]), Building(rooms))
    cards = [FreeCard(Clocks(), [], np.random.default_rng(n)) for n in range(12)]
    mesh = SimulatedNetwork(layout, PRESETS["default"], cards, WIRED, 0)
    clapping = claps(7)[:6]
    talk = heard(bursts(5), SOURCE, own)[:, : clapping.shape[1]]

    mesh.center.calibrate(HANDS)
    list(mesh.play(np.vstack([clapping, talk])))
    assert len(mesh.clock_times_s()) == 6
    mesh.center.calibrate(HANDS + step)
    waiting = [s for e in list(mesh.play(np.vstack([talk, clapping])))[2:5] for s in e.sources]
    assert waiting
    assert all(error_m(source, SOURCE) < 0.2 for source in waiting)
    times_s = np.reshape(mesh.clock_times_s(), (2, 6))
    assert times_s.std(axis=1).max() < 100e-6
    [source] = list(mesh.play(np.vstack([0 * talk, talk])[:, :120_000]))[-1].sources
    assert error_m(source, SOURCE + step) < 0.2
    assert set(source.paths.channels) == set(range(6, 12))


def test_a_large_calibration_is_small_and_keeps_its_parts_apart():
    site, state = hall(8, 8), SyncState()
    for clock, name in enumerate(site.names, start=1):
        state.model.attach(name, clock, clock, 0)
    kalman, halves = state.model.filter, (site.names[:32], site.names[32:])
    kalman.reset({("offset", clock): (clock, 50e-6) for clock in range(1, 65)})
    for half in halves:
        kalman.add_noise({("offset", state.model.clocks[name]): 0.01 for name in half})
    state.confirm(site.names)
    text = Calibration.of(state, site, {}).model_dump_json()
    assert len(text) < 500 * len(site.names)
    opened = Calibration.model_validate_json(text).sync_state()
    assert opened.model.offset_s(40, 0) == 40
    assert [len(opened.synchronized(names)) for names in (*halves, site.names)] == [32, 32, 32]
