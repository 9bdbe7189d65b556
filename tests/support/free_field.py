"""Sound with no room around it, from plain delays: a check that owes nothing to the simulator."""

import numpy as np

from node.encoder import Encoder
from protocol.codec.encoding import DEFAULT_ENCODING, SAMPLE_RATE
from protocol.layout import Layout

ROOM = (6.0, 5.0, 3.0)
MICROPHONES = np.random.default_rng(5).uniform(0.3, np.array(ROOM) - 0.3, (8, 3))
LAYOUT = Layout(tuple("abcdefgh"), MICROPHONES, ROOM)
HANDS = np.array([3.0, 2.0, 1.2])
SOURCE = np.array([1.7, 3.4, 1.3])


def bursts(seconds, seed=0, rate=SAMPLE_RATE):
    count = round(seconds * rate)
    return np.random.default_rng(seed).normal(0, 0.1, count) * (
        np.arange(count) / rate % 0.2 > 0.13
    )


def heard(sound, source=SOURCE, microphones=MICROPHONES, rate=SAMPLE_RATE, noise=1e-3):
    distances = np.linalg.norm(microphones - source, axis=1, keepdims=True)
    delays = np.exp(-2j * np.pi * distances / 343.2 * np.fft.rfftfreq(len(sound), 1 / rate))
    audio = np.fft.irfft(np.fft.rfft(sound) * delays / distances, len(sound))
    return (audio + np.random.default_rng(1).normal(0, noise, audio.shape)).astype(np.float32)


def encode(samples, encoding=DEFAULT_ENCODING, **options):
    encoder = Encoder(encoding, **options)
    return encoder.push(samples) + encoder.finish()


def error_m(source, truth=SOURCE):
    return float(np.linalg.norm(np.subtract(source.position, truth)))


def claps(count, position=HANDS):
    seconds = np.arange(count * 30_000) % 30_000 / 48_000 - 0.2
    noise = np.random.default_rng(count).normal(0, 0.3, len(seconds))
    return heard(noise * (seconds > 0) * np.exp(-np.abs(seconds) / 0.005), position)
