"""Files and rows as recorders leave them, through `locate` in this process."""

import json
import logging
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.signal import chirp
from support.sound_files import encode

import sonomesh
from protocol.errors import InputError
from sonomesh.commands.locate import locate
from sonomesh.files.audio import open_recording, open_unlisted
from sonomesh.files.matching import channels_by_row, owners

RATE = 16_000
TABLE = Path("mics.csv")
SOURCE = np.array([4.9, 1.8, 1.4])
MICROPHONES = {
    "mic1": (0.2, 0.5, 1.0),
    "mic2": (6.5, 0.7, 2.5),
    "mic3": (6.0, 5.5, 0.6),
    "mic4": (0.8, 5.2, 2.2),
    "mic5": (3.0, 3.0, 2.9),
    "mic6": (3.6, 5.8, 1.7),
    "mic10": (3.5, 0.4, 0.4),
}


def heard(sound, rate=RATE):
    """In a free field, with a little noise."""
    delays = np.linalg.norm(list(MICROPHONES.values()) - SOURCE, axis=1) / 343.2 * rate
    audio = np.array([np.pad(sound, (round(d), rate // 10 - round(d))) for d in delays])
    return audio + np.random.default_rng(0).normal(0, 1e-3, audio.shape)


BURSTS = np.random.default_rng(1).normal(0, 0.1, RATE) * (np.arange(RATE) % 4000 > 2700)
AUDIO = heard(BURSTS)


def write(path, audio, rate=RATE, **settings):
    Path(path).parent.mkdir(exist_ok=True)
    soundfile.write(path, audio.T, rate, **settings)
    return Path(path)


def monos(audio=AUDIO, name="{}.wav"):
    return [write(name.format(id_), row) for id_, row in zip(MICROPHONES, audio, strict=True)]


def write_table(heading="id", ids=MICROPHONES):
    rows = [f"{i},{x},{y},{z}" for i, (x, y, z) in zip(ids, MICROPHONES.values(), strict=True)]
    TABLE.write_text("\n".join([f"{heading},x,y,z", *rows]))


@pytest.fixture
def located(tmp_path, monkeypatch, capfd, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO)
    write_table()

    def run(paths, table=TABLE, **options):
        locate(paths, table, room="7x6x3", json=True, **options)
        return json.loads(capfd.readouterr().out.splitlines()[-1])

    return run


def error_m(summary, truth=SOURCE):
    (source,) = summary["sources"]
    return np.linalg.norm([source[axis] for axis in "xyz"] - np.array(truth))


def test_the_awkward_samples_give_what_the_clean_one_gives(located, shared_data):
    folder = shared_data / "awkward_files"
    clean = located([folder / "clean.wav"], folder / "mics.csv")
    assert error_m(clean, (2.5, 3.5, 1.4)) < 0.1
    for name in ("no_length.wav", "stale_length.wav"):
        assert located([folder / name], folder / "mics.csv") == clean
    eight = located([folder / "eight_channels.flac"], folder / "channels_2_to_7.csv")
    assert error_m(eight, [clean["sources"][0][axis] for axis in "xyz"]) < 0.01


def test_a_file_for_each_gives_what_one_file_gives(located):
    files = monos(name="{}_20260501_060000.WAV")
    assert located(files[::-1])["sources"] == located([write("take.wav", AUDIO)])["sources"]


def test_phones_stereo_files_and_a_row_with_no_file(located, caplog):
    files = monos(name="{}/take.wav")
    files[0] = encode(Path("mic1 (2).m4a"), AUDIO[[0, 0]], RATE, "aac")
    write(files[1], np.array([0 * AUDIO[1], AUDIO[1]]))
    write(files[2], AUDIO[[2, 5]])
    summary = located(files[:-1])
    assert error_m(summary) < 0.1
    assert not summary["faults"]
    assert [node["name"] for node in summary["nodes"]] == list(MICROPHONES)[:-1]
    assert "no file for mic10" in caplog.text
    assert "mic2/take.wav has 2 channels: using channel 2" in caplog.text
    with pytest.raises(InputError, match=r"Too few microphones \(3\)"):
        located(files[:3])


def test_the_column_channel_picks_from_a_file_with_more(located):
    expected = located([write("seven.wav", AUDIO)])["sources"]
    write_table("channel", range(2, 9))
    ten = write("ten.wav", np.vstack([AUDIO.mean(axis=0), AUDIO, 0 * AUDIO[:2]]))
    assert located([ten])["sources"] == expected


@pytest.mark.parametrize("track", [False, True])
def test_the_sound_after_some_files_end_is_used(located, caplog, track):
    late = list(heard(np.pad(BURSTS, (2 * RATE, 0))))
    late[0], late[3] = late[0][: RATE // 2], late[3][: 3 * RATE // 2]
    summary = located(monos(late), track=track)
    assert error_m(summary) < 0.1
    assert summary["duration_s"] == 3.1
    assert not summary["faults"]
    assert "ended early: mic1 at 0.50 s, mic4 at 1.50 s" in caplog.text


def test_reading_stops_when_too_few_remain(located, caplog):
    summary = located(monos([*AUDIO[:4], *np.pad(AUDIO[4:], ((0, 0), (0, 3 * RATE)))]))
    assert error_m(summary) < 0.1
    assert summary["duration_s"] == 1.1
    assert "Stopped at 1.10 s" in caplog.text


def test_a_bat_is_above_the_band(located, capfd):
    rate = 250_000
    call = 0.3 * chirp(np.arange(1250) / rate, 70e3, 0.005, 30e3) * np.hanning(1250) ** 0.25
    audio = heard(np.tile(np.pad(call, (20_000, 0)), 6), rate)
    path = write("bat.wav", audio, rate)
    note = located([path])["note"]
    low, high = (int(word) for word in note.split()[4:7:2])
    assert 29 <= low < 36 < 64 < high <= 71
    assert "above the band" in note
    assert "above the band" in sonomesh.locate(audio, rate, list(MICROPHONES.values())).note
    locate([path], TABLE)
    assert capfd.readouterr().out.startswith(note)
    with pytest.raises(InputError, match="above the band"):
        located([path], track=True, free_clocks=True)


@pytest.mark.parametrize(("level", "is_high"), [(0, False), (0.1, True)])
def test_a_whistle_is_above_the_band_and_hiss_is_not(level, is_high):
    audio = heard(level * np.sin(np.arange(48_000) * 2.0) * np.hanning(48_000) ** 0.5, 96_000)
    assert bool(sonomesh.locate(audio, 96_000, list(MICROPHONES.values())).note) == is_high


@pytest.mark.parametrize(
    ("path", "owner"),
    [
        ("MIC10.WAV", "mic10"),
        ("mic10_20260501_060000.WAV", "mic10"),
        ("mic1-0.wav", "mic1"),
        ("mic11.wav", None),
        ("mic1b.wav", None),
        ("Ex-1_0+1_20200617$090000.mp3", "Ex-1"),
        ("Ex_0+1.mp3", "Ex"),
        ("Mic1/20260501_060000.WAV", "mic1"),
        ("mic1/mic1_a.wav", "mic1"),
        ("mic10/mic1.wav", "mic1"),
    ],
)
def test_a_file_belongs_to_its_row(path, owner):
    assert owners([Path(path), Path("b/c.wav")], ["mic1", "mic10", "Ex", "Ex-1"])[0] == owner


def test_a_name_against_a_folder_is_ambiguous_unless_all_share_the_folder():
    assert owners([Path("1/1_a.wav"), Path("1/2_a.wav")], ["1", "2"]) == ["1", "2"]
    with pytest.raises(InputError, match="2 by its name, but 1 by its folder"):
        owners([Path("1/2_a.wav"), Path("2/1_a.wav")], ["1", "2"])


def test_channel_numbers_count_from_one_unless_there_is_a_zero():
    def picked(channels, **numbers):
        return list(channels_by_row(Path("take.wav"), channels, numbers, TABLE).values())

    assert picked(4, a=2, b=4) == [1, 3]
    assert picked(4, a=0, b=3) == [0, 3]
    assert picked(2, a=11, b=12) == [0, 1]
    with pytest.raises(InputError, match="names channel 5"):
        picked(4, a=2, b=5)
    with pytest.raises(InputError, match="a and b channel 2"):
        picked(4, a=2, b=2)
    with pytest.raises(InputError, match=r"take.wav has 4 channel.*mics.csv lists 2"):
        picked(4, a=None, b=None)


def test_a_survey_names_the_microphones_that_its_table_lacks(located):
    def names(paths, **rows):
        return list(open_unlisted(paths, rows, TABLE).tracks)

    assert names(monos(name="{}_a.wav")[:2], mic2=None, gone=None) == ["mic1_a", "mic2"]
    assert names(monos(name="{}/a.wav")[:2]) == ["mic1", "mic2"]
    three = [write("take.wav", AUDIO[:3])]
    assert names(three, mic2=2) == ["mic1", "mic2", "mic3"]
    assert names(three, door=2, desk=3) == ["door", "desk"]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "Cannot read"),
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_text("id,x,y,z"), "not audio"),
        (lambda path: write(path, AUDIO[0, :0]), "is empty"),
        (lambda path: write(path, AUDIO[0], 48_000), "mic1.wav has a sample rate of 48000 Hz"),
        (lambda path: write(path, AUDIO[0], 100), "sampled at 100 Hz"),
        (
            lambda path: write(path, np.insert(AUDIO[0], RATE, np.nan), subtype="FLOAT"),
            "NaN or infinity at 1.000 s",
        ),
    ],
)
def test_the_faulty_file_is_named(located, spoil, cause):
    files = monos()
    spoil(files[0])
    with pytest.raises(InputError, match=cause) as caught:
        located(files)
    assert str(files[0]) in str(caught.value)


def test_a_file_needs_a_row_of_its_own(located):
    files = monos()
    with pytest.raises(InputError, match=r"mic10.wav matches no row of mics.csv"):
        open_recording(files, dict.fromkeys(list(MICROPHONES)[:-1]), TABLE)
    with pytest.raises(InputError, match="both microphone mic1"):
        located([*files, write("mic1_b.flac", AUDIO[0])])


def test_several_whole_recordings_are_not_taken_for_a_file_for_each_microphone(tmp_path):
    takes, rows = [tmp_path / "monday.wav", tmp_path / "friday.wav"], dict.fromkeys("abcd")
    for take in takes:
        soundfile.write(take, np.zeros((100, len(rows))), 48_000)
    with pytest.raises(InputError, match=r"monday.wav has a channel for each .* or the folder"):
        open_recording(takes, rows, tmp_path / "mics.csv")
