"""Each room is solved by its own nodes, and a sound stays in the room where it was made."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from support.free_field import bursts, error_m
from support.free_field import heard as in_free_field

import sonomesh
from fusion_center.center import FusionCenter
from fusion_center.localization import rooms
from protocol.layout import Layout
from protocol.room import Room
from simulator.scene.config import load_scene
from sonomesh.cli import app
from sonomesh.live.recording import Recorder, read_runs
from sonomesh.plots import maps
from sonomesh.presets import PRESETS

FLAT = load_scene("rooms").changed(duration_s=2.0, snr_db=35)
SEATS = {"lounge": (2.3, 4.1, 1.2), "kitchen": (7.5, 1.5, 1.6), "study": (7.9, 5.5, 1.2)}


def talk_in(*names, **keys):
    return sonomesh.simulate(FLAT.changed(sources=[{"at": SEATS[name]} for name in names], **keys))


def located(talk, channels=slice(None), room=FLAT.room):
    return sonomesh.locate(talk.audio[channels], 48_000, talk.microphones[channels], room=room)


@pytest.fixture(scope="module")
def in_kitchen():
    return talk_in("kitchen")


def test_each_talker_is_found_in_its_room():
    result = located(talk_in(*SEATS))
    assert sorted(source.room for source in result.sources) == sorted(SEATS)
    assert all(error_m(source, SEATS[source.room]) < 0.1 for source in result.sources)
    assert not result.faults
    assert not result.room_notes


def test_a_voice_through_a_door_makes_no_ghost(in_kitchen, monkeypatch):
    result = located(in_kitchen)
    assert [source.room for source in result.sources] == ["kitchen"]
    assert not result.faults
    monkeypatch.setattr(rooms, "LEAST_LEAD", 0)
    assert len(located(in_kitchen).sources) > 1  # the other rooms do find it, at their doors


def test_a_room_with_too_few_nodes_is_named_and_its_talker_is_no_ghost(in_kitchen):
    result = located(in_kitchen, np.r_[:8, 12:18])
    assert result.room_notes == {"kitchen": "too few nodes for a position: 2 of the 4 needed"}
    assert not [source for source in result.sources if source.confidence > 0.5]


def test_a_sound_at_the_door_of_a_room_with_no_nodes_is_unsure(in_kitchen):
    sources = located(in_kitchen, slice(6)).sources
    assert max(source.confidence for source in sources) <= 0.5
    assert any("from kitchen, which has too few nodes" in source.doubt for source in sources)


def test_a_silent_room_is_not_blamed_but_a_dead_microphone_in_it_is():
    talk = talk_in("lounge", doors=[], snr_db=50)
    talk.audio[14] = 0
    assert located(talk).faults == {14: "dead: it gives no signal"}


def test_a_hall_blames_no_microphone_for_being_far_from_the_talker():
    microphones = np.array([(1 + 3 * (n // 2), 1 + 3 * (n % 2), 1 + n % 3) for n in range(64)])
    audio = in_free_field(bursts(1.0), np.array([2.0, 2.0, 1.5]), microphones, noise=2e-4)
    audio[40] *= 100
    faults = sonomesh.locate(audio, 48_000, microphones, room=(96, 5, 4)).faults
    assert [c for c, fault in faults.items() if fault.startswith(("level", "noise"))] == [40]


def test_a_walker_keeps_its_id_through_a_door():
    walk = {"path": [(7.2, 1.8, 1.6), (7.2, 6.0, 1.6)], "speed_m_s": 0.8, "sound": "voice"}
    talk = sonomesh.simulate(FLAT.changed(duration_s=4.6, sources=[walk]))
    estimates = sonomesh.track(talk.audio, 48_000, talk.microphones, room=talk.room)
    sources = [s for estimate in estimates for s in estimate.sources if s.confidence > 0.5]
    assert (sources[0].room, sources[-1].room) == ("kitchen", "study")
    assert len({source.id for source in sources}) == 1


def test_the_command_names_the_room_in_json_csv_and_plot(in_kitchen, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(maps.LETTERING, "path_effects", [])  # outlined letters are saved as shapes
    soundfile.write("take.wav", in_kitchen.audio.T, 48_000, "FLOAT")
    np.savetxt("mics.csv", in_kitchen.microphones, delimiter=",", header="x,y,z", comments="")
    arguments = ["locate", "take.wav", "--mics=mics.csv", "--json", "--csv=p.csv", "--plot=p.svg"]
    for name, room in FLAT.room.items():
        arguments += ["--room", f"{name}: {room.outline} x {room.ceiling_m}"]
    app(arguments, standalone_mode=False)
    [source] = json.loads(capsys.readouterr().out)["sources"]
    [row] = csv.DictReader((tmp_path / "p.csv").read_text(encoding="utf-8-sig").splitlines())
    assert source["room"] == row["room"] == "kitchen"
    assert "study" in (tmp_path / "p.svg").read_text(encoding="utf-8")


def test_only_a_recording_of_named_rooms_has_the_new_version(tmp_path):
    box = Layout(("a",), np.ones((1, 3)), Room.of((3, 3, 3)))
    for version, layout in ((2, box), (3, replace(box, room=FLAT.room))):
        Recorder(
            path := tmp_path / f"{version}.rec", FusionCenter(layout, PRESETS["default"]), 10**6
        ).close()
        header, _ = next(read_runs(path))
        assert (header.version, header.setup.room) == (version, layout.room)
