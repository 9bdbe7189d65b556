import struct
from pathlib import Path

import numpy as np
import pytest
import soundfile

from protocol.errors import InputError
from sonomesh.files.audio import BLOCK_SAMPLES, open_recording

RATE = 44_100
NAMES = ("mic1", "mic2", "mic10")
AUDIO = np.random.default_rng(0).uniform(-0.5, 0.5, (3, 2 * BLOCK_SAMPLES + 999))
FORMATS = ["wav", "rf64", "w64", "aiff", "au", "caf", "flac", "ogg", "mp3"]


def read(paths, names=NAMES):
    with open_recording(paths, names, Path("mics.csv")) as recording:
        blocks = list(recording.blocks)
    assert recording.sample_rate == RATE
    assert max(block.shape[1] for block in blocks) <= BLOCK_SAMPLES
    return np.hstack(blocks)


def write(path, audio=AUDIO, rate=RATE, **settings):
    soundfile.write(path, audio.T, rate, **settings)
    return path


@pytest.fixture
def monos(tmp_path):
    return [write(tmp_path / f"{name}.wav", row) for name, row in zip(NAMES, AUDIO, strict=True)]


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_whole_file_is_read_and_half_of_it_is_refused(tmp_path, suffix):
    path = write(tmp_path / f"take.{suffix}", AUDIO[:2])
    assert read([path], NAMES[:2]).shape == AUDIO[:2].shape
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=f"take.{suffix} .*cut off"):
        read([path], NAMES[:2])


def test_a_cut_is_seen_behind_a_long_header(tmp_path):
    path = write(tmp_path / "take.wav", np.zeros((128, 100)), subtype="FLOAT")
    path.write_bytes(path.read_bytes()[:-512])
    with pytest.raises(InputError, match="cut off"):
        read([path], range(128))


@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFF000, 0x80000000])
def test_a_streamed_wav_is_whole(tmp_path, size):
    path = write(tmp_path / "take.wav")
    data = bytearray(path.read_bytes())
    data[4:8] = data[40:44] = struct.pack("<I", size)
    path.write_bytes(data)
    np.testing.assert_allclose(read([path]), AUDIO, atol=1e-4)


def test_a_streamed_flac_is_whole(tmp_path):
    path = write(tmp_path / "take.flac")
    data = bytearray(path.read_bytes())
    data[22:26] = bytes(4)  # the count of samples
    path.write_bytes(data)
    np.testing.assert_allclose(read([path]), AUDIO, atol=1e-4)


def test_mono_files_meet_their_rows_by_id(monos):
    paths = [monos[0], monos[2].rename(monos[2].with_name("MIC10.WAV")), monos[1]]
    np.testing.assert_allclose(read(paths), AUDIO, atol=1e-4)


@pytest.mark.parametrize("length", [2 * BLOCK_SAMPLES - 5, 2 * BLOCK_SAMPLES])
def test_reading_stops_with_the_shortest_file(monos, length):
    write(monos[1], AUDIO[1, :length])
    np.testing.assert_allclose(read(monos), AUDIO[:, :length], atol=1e-4)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "Cannot read"),
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_text("id,x,y,z"), "not audio"),
        (lambda path: write(path, AUDIO[0, :0]), "is empty"),
        (lambda path: write(path, AUDIO[0, :9000]), "looks cut off"),
        (lambda path: write(path, AUDIO[:2]), "has 2 channels"),
        (lambda path: write(path, AUDIO[0], 48_000), "mic1.wav has a sample rate of 48000 Hz"),
        (lambda path: write(path, AUDIO[0], 100), "sampled at 100 Hz"),
        (
            lambda path: write(path, np.insert(AUDIO[0], RATE, np.nan), subtype="FLOAT"),
            "NaN or infinity at 1.000 s",
        ),
    ],
)
def test_the_faulty_file_is_named(monos, spoil, cause):
    spoil(monos[0])
    with pytest.raises(InputError, match=cause) as caught:
        read(monos)
    assert str(monos[0]) in str(caught.value)


def test_rows_must_match_the_channels(tmp_path, monos):
    with pytest.raises(InputError, match=r"take.wav has 2 channel.*mics.csv lists 3"):
        read([write(tmp_path / "take.wav", AUDIO[:2])])
    with pytest.raises(InputError, match="no file for mic10"):
        read(monos[:2])
    with pytest.raises(InputError, match=r"mic10.wav matches no row of mics.csv"):
        read(monos, NAMES[:2])
    with pytest.raises(InputError, match="both microphone mic1"):
        read([*monos, write(tmp_path / "mic1.flac", AUDIO[0])])
