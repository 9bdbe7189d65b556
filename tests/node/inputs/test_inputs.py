from contextlib import closing
from itertools import islice

import numpy as np
import pytest
import soundfile
import zmq
from support.network import LAYOUT, wait_for

from node.inputs.blocks import Block
from node.inputs.file import FileInput
from node.inputs.simulator import SimulatorInput
from node.inputs.thread import QUEUE_BLOCKS, InputThread
from node.network.token_pool import claim_token
from protocol.codec.encoding import SAMPLE_RATE
from protocol.errors import InputError
from protocol.simulation import AudioBlock, audio_topic
from protocol.site.saving import create_site


def played(source, first_sample, count):
    parts, position = [], first_sample
    for block in source.blocks_from(first_sample):
        assert block.first_sample == position
        parts.append(block.samples)
        position = block.end_sample
        if position >= first_sample + count:
            return np.hstack(parts)[:, :count]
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
    heard, silence = played(FileInput(tmp_path / "a.wav", 2, 1), start, 4 * SAMPLE_RATE)
    assert not silence.any()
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


@pytest.mark.parametrize("channels", [[0], [3], [1, 3]])
def test_a_wrong_channel_names_the_range(noise, channels):
    with pytest.raises(InputError, match="--channel from 1 to 2"):
        FileInput(noise, *channels)


def test_a_stereo_file_that_is_cut_off_loops_as_far_as_it_goes(noise, caplog):
    left = soundfile.read(noise, dtype="float32")[0][:12_000, 0]
    noise.write_bytes(noise.read_bytes()[: 44 + 4 * len(left) + 1])
    np.testing.assert_allclose(played(FileInput(noise), 0, 24_000)[0], np.tile(left, 2), atol=1e-6)
    assert caplog.text.count("is cut off") == 1


def test_a_file_of_several_microphones_needs_a_channel(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros((999, 3)), 8000)
    with pytest.raises(InputError, match="--channel from 1 to 3"):
        FileInput(tmp_path / "a.wav")


def test_bad_files_are_one_sentence(tmp_path):
    (tmp_path / "text.wav").write_text("id,x,y,z")
    soundfile.write(tmp_path / "empty.wav", [], 8000)
    soundfile.write(tmp_path / "nan.wav", [0.0] * 900 + [np.nan], 8000, subtype="FLOAT")
    causes = {"none": "no file", "text": "not audio", "empty": "no sound", "nan": "NaN"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            played(FileInput(tmp_path / f"{name}.wav"), 0, SAMPLE_RATE)


def test_a_node_hears_only_its_own_microphone_of_the_simulator():
    with zmq.Context() as context, context.socket(zmq.XPUB) as simulator:
        simulator.linger = 0
        port = simulator.bind_to_random_port("tcp://127.0.0.1")
        with closing(SimulatorInput(f"127.0.0.1:{port}", "mic1")(lambda: 0.0)) as blocks:
            wait_for(lambda: simulator.poll(0), lambda: next(blocks))
            for name, value in [("mic10", 10), ("mic1", 1)]:
                audio = AudioBlock.of(np.full(4, value), clock=7, first_sample=96)
                simulator.send_multipart([audio_topic(name), audio.pack()])
            block = next(filter(None, islice(blocks, 1000)))
    assert (block.clock, block.first_sample, block.samples.tolist()) == (7, 96, [[1] * 4])


def test_a_feed_keeps_the_newest_blocks_and_then_raises_the_inputs_error():
    def hear(_):
        yield from (Block(1, n, np.zeros((1, 1))) for n in range(QUEUE_BLOCKS + 5))
        raise InputError("the end")

    taken = []
    with InputThread(hear, lambda: None) as feed:
        feed._thread.join()
        with pytest.raises(InputError, match="the end"):
            taken.extend(block.first_sample for block in feed.take())
    assert taken == list(range(5, QUEUE_BLOCKS + 5))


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
