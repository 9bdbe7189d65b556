import os
import pickle
import struct
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
from support.sound_files import cut, encode

from protocol.errors import InputError
from protocol.sound_files.reader import BLOCK_SAMPLES, SoundFile

RATE = 48_000
AUDIO = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 2 * BLOCK_SAMPLES + 999))
SWEEPS = 0.3 * np.sin(np.outer([1, 2], np.arange(3 * RATE) ** 1.5 / 5000))


def read(path, *span):
    file = SoundFile(path)
    blocks = list(file.blocks(*span))
    assert all(block.shape[1] == BLOCK_SAMPLES for block in blocks[:-1])
    return np.hstack([np.empty((file.channels, 0), np.float32), *blocks])


def write(path, audio=AUDIO, **settings):
    soundfile.write(path, audio.T, RATE, **settings)
    return path


def by_soundfile(path):
    return soundfile.read(path, 10**6, dtype="float32", always_2d=True)[0].T


@pytest.mark.parametrize("kind", sorted(set(soundfile.available_formats()) - {"RAW", "SD2"}))
def test_every_format_of_libsndfile_keeps_its_samples(tmp_path, caplog, kind):
    compared = 0
    for subtype in soundfile.available_subtypes(kind):
        path = tmp_path / f"{subtype}.{kind}"
        try:
            expected = by_soundfile(write(path, SWEEPS[:1, :9001], subtype=subtype, format=kind))
        except soundfile.LibsndfileError:  # listed, but not built in
            continue
        np.testing.assert_allclose(read(path), expected, rtol=0, atol=1e-5 * (kind == "MP3"))
        compared += 1
    assert compared
    assert not caplog.text


@pytest.mark.parametrize(("suffix", "channels"), [("ogg", 6), ("flac", 8), ("wav", 128)])
def test_channels_keep_their_order(tmp_path, suffix, channels):
    path = write(tmp_path / f"a.{suffix}", AUDIO[0, : 500 * channels].reshape(channels, -1))
    np.testing.assert_array_equal(read(path), by_soundfile(path))


@pytest.mark.parametrize("share", [0, 0.1])
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize("suffix", ["wav", "wavex", "rf64", "aiff", "caf"])
def test_a_header_that_was_left_behind_hides_nothing(tmp_path, caplog, suffix, subtype, share):
    whole = write(tmp_path / f"whole.{suffix}", subtype=subtype)
    early = AUDIO[:, : int(share * AUDIO.shape[1])]
    path = write(tmp_path / f"take.{suffix}", early, subtype=subtype)
    path.write_bytes(path.read_bytes() + whole.read_bytes()[path.stat().st_size :])
    np.testing.assert_array_equal(read(path), by_soundfile(whole))
    (message,) = caplog.messages
    assert message.endswith("never finished: reading it as far as it goes, 1.39 s.")
    np.testing.assert_array_equal(read(path, 50_001), by_soundfile(whole)[:, 50_001:])


@pytest.mark.parametrize(
    "tail",
    [
        b"LIST" + struct.pack("<I", 400) + b"INFO" * 100,
        b"iXML" + struct.pack("<I", 9000) + b"<cut off" * 20,
        b"ID3\3" + b"tag" * 999,
        b"TAG" + b"a" * 125,
        bytes(70_000),
    ],
    ids=["chunk", "half a chunk", "ID3v2", "ID3v1", "padding"],
)
def test_what_follows_the_sound_is_not_played(tmp_path, tail):
    path = write(tmp_path / "take.wav")
    expected = by_soundfile(path)
    path.write_bytes(path.read_bytes() + tail)
    np.testing.assert_array_equal(read(path), expected)


@pytest.mark.parametrize("share", [0.6, 0.99])
@pytest.mark.parametrize("suffix", ["wav", "rf64", "w64", "aiff", "au", "caf", "flac", "ogg"])
def test_a_cut_file_is_read_as_far_as_it_goes(tmp_path, caplog, suffix, share):
    whole = by_soundfile(path := write(tmp_path / f"take.{suffix}"))
    part = read(cut(path, share))
    assert part.shape[1] > (share - 0.25) * whole.shape[1]
    np.testing.assert_array_equal(part, whole[:, : part.shape[1]])
    (message,) = caplog.messages
    assert message.startswith(f"{path} is cut off")
    assert SoundFile(path).samples == part.shape[1]


def test_a_cut_is_seen_behind_a_long_header(tmp_path, caplog):
    read(cut(write(tmp_path / "take.wav", np.zeros((128, 100)), subtype="FLOAT"), 0.99))
    assert "cut off" in caplog.text


@pytest.mark.parametrize(
    ("suffix", "places", "size"),
    [("wav", (4, 40), size) for size in (0xFFFFFFFF, 0x7FFFF000, 0x80000000)] + [("flac", [22], 0)],
)
def test_a_streamed_file_is_whole(tmp_path, caplog, suffix, places, size):
    data = bytearray((path := write(tmp_path / f"take.{suffix}")).read_bytes())
    for place in places:
        data[place : place + 4] = struct.pack("<I", size)
    path.write_bytes(data)
    np.testing.assert_allclose(read(path), AUDIO, atol=1e-4)
    assert SoundFile(path).samples == AUDIO.shape[1]
    assert not caplog.text


def test_a_vbr_mp3_with_no_xing_frame_is_whole(tmp_path, caplog):
    audio = np.pad(AUDIO[:1, :9000], ((0, 0), (0, 2 * RATE)))
    data = write(path := tmp_path / "take.mp3", audio, bitrate_mode="VARIABLE").read_bytes()
    path.write_bytes(data[data.index(data[:2], 4) :])
    assert by_soundfile(path).shape[1] < RATE
    assert read(path).shape[1] >= audio.shape[1]
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a:b.m4a", "aac"), ("a.m4a", "alac"), ("a.webm", "libopus"), ("a.mov", "pcm_s16le")],
)
def test_a_phones_file_is_read_on_time(tmp_path, caplog, name, codec):
    heard = read(encode(tmp_path / name, SWEEPS[:, :RATE], RATE, codec))
    assert np.std(heard[:, :RATE] - SWEEPS[:, :RATE]) < 0.02
    assert not caplog.text


def test_a_cut_mp3_or_m4a_says_so(tmp_path, caplog):
    m4a = encode(tmp_path / "a.m4a", SWEEPS[:1], RATE, "aac", movflags="faststart")
    for path in (m4a, write(tmp_path / "a.mp3", SWEEPS[:1])):
        assert RATE < read(cut(path, 0.6)).shape[1] < 2.5 * RATE
        assert f"{path} is cut off" in caplog.text


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3", "m4a"])
def test_a_span_is_that_part_of_the_whole(tmp_path, caplog, suffix):
    path = tmp_path / f"take.{suffix}"
    whole = read(encode(path, SWEEPS, RATE, "aac") if suffix == "m4a" else write(path, SWEEPS))
    file = pickle.loads(pickle.dumps(SoundFile(path)))
    assert file.samples == whole.shape[1]
    for start, stop in [(5, 99), (100_003, 140_001), (140_000, 10**6)]:
        span = np.hstack(list(file.blocks(start, stop)))
        # An AAC decoder fills some bands with random noise.
        np.testing.assert_allclose(span, whole[:, start:stop], atol=0.02 * (suffix == "m4a") + 1e-6)
    assert not list(file.blocks(10**6))
    assert not caplog.text


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        pool.submit(pipe.write_bytes, write(tmp_path / "take.wav").read_bytes())
        np.testing.assert_allclose(read(pipe), AUDIO, atol=1e-4)


def test_a_playlist_opens_no_other_file(tmp_path):
    write(tmp_path / "other.wav")
    (tmp_path / "take.m4a").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(InputError, match="not audio"):
        SoundFile(tmp_path / "take.m4a")


@pytest.mark.parametrize("suffix", ["wav", "mp3"])
def test_memory_does_not_grow_with_the_file(tmp_path, suffix):
    file = SoundFile(write(tmp_path / f"take.{suffix}", np.zeros((1, 20 * RATE))))
    tracemalloc.start()
    samples = sum(block.shape[1] for block in file.blocks())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert samples == 20 * RATE
    assert peak < samples  # a quarter of the floats' bytes


def test_neither_a_node_nor_a_wav_loads_ffmpeg(tmp_path):
    script = (
        "import sys, pathlib, sonomesh.commands.node, node.service, node.inputs.file as file;"
        "file.FileInput(pathlib.Path(sys.argv[1])); sys.exit('av' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, write(tmp_path / "take.wav")], check=True)
