"""Songs and shots in a free field, from plain delays, which owe nothing to the simulator."""

import numpy as np
from scipy import fft

RATE = 24_000
SPEED_M_S = 343.2


def grid(spacing_m=60.0, columns=3, rows=2, seed=0):
    """Recorders on a rough grid, at about breast height."""
    random = np.random.default_rng(seed)
    x, y = np.meshgrid(np.arange(columns), np.arange(rows))
    across = spacing_m * (np.c_[x.ravel(), y.ravel()] + random.uniform(-0.08, 0.08, (x.size, 2)))
    return np.c_[across, random.uniform(1.2, 1.8, x.size)]


def song(random):
    """Whistled sweeps: a phrase of different syllables, or a trill of one."""
    is_trill, base_hz, parts = random.random() < 0.4, random.uniform(2500, 5500), []
    for _ in range(random.integers(6, 14) if is_trill else random.integers(2, 6)):
        if not (is_trill and parts):
            turns = np.linspace(0, 1, round(RATE * random.uniform(0.04, 0.08 if is_trill else 0.2)))
            hz = base_hz * np.interp(turns, [0, 0.5, 1], random.uniform(0.75, 1.3, 3))
            syllable = np.sin(2 * np.pi * hz.cumsum() / RATE) * np.sin(np.pi * turns) ** 0.7
            pause = np.zeros(round(RATE * random.uniform(0.02, 0.09)))
        parts += [syllable, pause]
    sound = np.concatenate(parts[:-1])
    return sound / sound.std()


def shot(random):
    return 30 * random.normal(size=RATE // 50) * np.exp(-np.arange(RATE // 50) / (0.002 * RATE))


def heard(sounds, microphones, seconds, snr_db=10.0, seed=0, speed_m_s=SPEED_M_S, wind=(0, 0)):
    """From `(start_s, position, sound)`. One of unit RMS has this SNR at the median recorder."""
    audio = np.random.default_rng(seed).normal(size=(len(microphones), round(seconds * RATE)))
    for start_s, position, sound in sounds:
        offsets = microphones - position
        distances_m = np.linalg.norm(offsets, axis=1)
        travel_s = distances_m / (speed_m_s + offsets[:, :2] @ wind / distances_m)
        gains = 10 ** (snr_db / 20) * np.median(distances_m) / distances_m
        size = fft.next_fast_len(len(sound) + 64)
        spectrum, turns = fft.rfft(sound, size), -2j * np.pi * fft.rfftfreq(size)
        for row, at, gain in zip(audio, (start_s + travel_s) * RATE, gains, strict=True):
            part = row[int(at) :][:size]
            part += gain * fft.irfft(spectrum * np.exp(turns * (at % 1)), size)[: len(part)]
    return (1e-3 * audio).astype(np.float32)


def chorus(microphones, count, every_s, seed, sound=song):
    """So many sounds, from anywhere among the recorders and up to 12 m high."""
    random = np.random.default_rng(seed)
    low, high = [*microphones.min(axis=0)[:2], 1], [*microphones.max(axis=0)[:2], 12]
    starts_s = 1 + every_s * (np.arange(count) + random.uniform(0, 0.3, count))
    return [(start_s, random.uniform(low, high), sound(random)) for start_s in starts_s]


def across_m(event, position):
    return float(np.hypot(*np.subtract(event.position, position)[:2]))
