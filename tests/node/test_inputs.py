from contextlib import closing
from itertools import islice

import numpy as np
import pytest
import soundfile
import zmq
from network import LAYOUT, wait_for

from node.claims import claim_token
from node.file_input import FileInput
from node.inputs import Block
from node.service import Streams
from node.simulator_input import SimulatorInput, fresh
from protocol.control import Welcome
from protocol.encoding import PAPER_ENCODING, SAMPLE_RATE
from protocol.errors import InputError
from protocol.packet import Packet
from protocol.simulation import AudioBlock, audio_topic
from protocol.site import create_site


def played(source, first_sample, count):
    parts, position = [], first_sample
    for block in source.blocks_from(first_sample):
        assert block.first_sample == position
        parts.append(block.samples)
        position += len(block.samples)
        if position >= first_sample + count:
            return np.concatenate(parts)[:count]
    raise AssertionError("the loop ended")


@pytest.fixture
def noise(tmp_path):
    path = tmp_path / "noise.wav"
    soundfile.write(path, np.random.default_rng(0).normal(0, 0.1, (30_011, 2)), SAMPLE_RATE)
    return path


@pytest.mark.parametrize("rate", [8000, 44_100, 48_000, 96_000])
@pytest.mark.parametrize("start", [0, 100_003, 30 * 86_400 * SAMPLE_RATE + 17])
def test_a_file_lies_on_one_timeline_wherever_reading_begins(tmp_path, rate, start):
    length, cycles = 30_011, 1000  # a tone that loops without a seam, in no whole second
    tone = np.sin(2 * np.pi * cycles * np.arange(length) / length)
    soundfile.write(tmp_path / "a.wav", np.c_[0 * tone, tone], rate, subtype="FLOAT")
    heard = played(FileInput(tmp_path / "a.wav", 2), start, 4 * SAMPLE_RATE)
    period = length * SAMPLE_RATE
    phase = (start % period + np.arange(len(heard))) * rate / period
    np.testing.assert_allclose(heard, np.sin(2 * np.pi * cycles * phase), atol=1e-3)


def test_a_file_never_runs_ahead_and_skips_what_a_stall_made_old(noise):
    now_s = 5.0
    blocks = FileInput(noise, 1)(lambda: now_s)
    assert next(blocks) is None
    now_s = 5.2
    assert next(blocks).first_sample == 5 * SAMPLE_RATE
    now_s = 60.0
    assert next(blocks) is None
    now_s = 60.2
    assert next(blocks).first_sample == 60 * SAMPLE_RATE


@pytest.mark.parametrize("channel", [None, 0, 3])
def test_a_wrong_channel_names_the_range(noise, channel):
    with pytest.raises(InputError, match="--channel from 1 to 2"):
        FileInput(noise, channel)


def test_bad_files_are_one_sentence(tmp_path):
    (tmp_path / "text.wav").write_text("id,x,y,z")
    soundfile.write(tmp_path / "empty.wav", [], 8000)
    soundfile.write(tmp_path / "nan.wav", [0.0] * 900 + [np.nan], 8000, subtype="FLOAT")
    causes = {"none": "no file", "text": "as sound", "empty": "no sound", "nan": "NaN"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            played(FileInput(tmp_path / f"{name}.wav", None), 0, SAMPLE_RATE)


def test_a_node_hears_only_its_own_microphone_of_the_simulator():
    with zmq.Context() as context, context.socket(zmq.XPUB) as simulator:
        simulator.linger = 0
        port = simulator.bind_to_random_port("tcp://127.0.0.1")
        with closing(SimulatorInput(f"127.0.0.1:{port}", "mic1")(lambda: 0.0)) as blocks:
            wait_for(lambda: simulator.poll(0), lambda: next(blocks))
            for name, value in [("mic10", 10), ("mic1", 1)]:
                audio = AudioBlock.of(np.full(4, value), run=7, first_sample=96)
                simulator.send_multipart([audio_topic(name), audio.pack()])
            block = next(filter(None, islice(blocks, 1000)))
    assert (block.run, block.first_sample, block.samples.tolist()) == (7, 96, [1] * 4)


def test_a_backlog_keeps_only_its_last_second():
    blocks = [Block(n * SAMPLE_RATE // 2, np.zeros(1), run=n > 0) for n in range(6)]
    assert fresh(blocks) == blocks[3:]
    assert fresh(blocks[:2]) == blocks[1:2]


def test_a_gap_keeps_the_stream_and_a_new_run_starts_another():
    size = PAPER_ENCODING.block_samples
    streams = Streams(Welcome(encoding=PAPER_ENCODING, epoch=0, fingerprint=0, time_s=0))
    sound = np.random.default_rng(0).normal(size=size).astype(np.float32)
    blocks = [Block(0, sound), Block(size, sound[: size // 2]), Block(3 * size, sound)]
    blocks.append(Block(4 * size, sound, run=1))
    packets = [Packet.unpack(data) for block in blocks for data in streams.encode(block)]
    assert [(p.number, p.first_sample / size) for p in packets] == [(0, 0), (1, 1), (2, 3), (0, 4)]
    assert packets[0].stream == packets[2].stream != packets[3].stream


def test_replicas_claim_distinct_tokens_and_free_them(tmp_path):
    create_site(tmp_path, LAYOUT)
    for name in LAYOUT.names[2:]:
        (tmp_path / f"tokens/{name}.token").unlink()
    folder = tmp_path / "tokens"
    with claim_token(folder) as first:
        with claim_token(folder) as second:
            assert (first.name, second.name) == ("mic1", "mic2")
            with pytest.raises(InputError, match="All 2 tokens"), claim_token(folder):
                pass
        with claim_token(folder) as third:
            assert third == second
