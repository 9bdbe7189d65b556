"""Heads that differ from the one that a robot assumes, for those who have no SOFA file."""

import numpy as np

from protocol.head import EAR_RATE, FFT_SIZE, RADIUS_M, Head, sphere

SIZES = (0.9, 1.1)  # over an average adult's
EAR_AZIMUTHS_DEG = (88, 105)
ASYMMETRY_DEG = 2.0  # the standard deviation of each ear's own azimuth
PINNAE_DB = (4, 12)
ECHO_GAINS = (0.2, 0.5)  # of the pinna's echo
ECHO_DELAYS_S = (60e-6, 160e-6)  # for sound from the front; half as long from behind


def draw_head(random: np.random.Generator) -> Head:
    """A sphere of another size, with its ears elsewhere, and two unlike pinnae.

    Each pinna adds an echo whose delay follows the azimuth, after Brown and Duda, "A Structural
    Model for Binaural Sound Synthesis" (1998).
    """
    left, right = np.radians(random.normal(random.uniform(*EAR_AZIMUTHS_DEG), ASYMMETRY_DEG, 2))
    plain = sphere(RADIUS_M * random.uniform(*SIZES), (left, -right), random.uniform(*PINNAE_DB))
    azimuths = np.radians(np.arange(360))[:, None] - np.radians([45, -45])
    delays_s = random.uniform(*ECHO_DELAYS_S, 2) * (3 + np.cos(azimuths)) / 4
    turns = delays_s[..., None] * np.fft.rfftfreq(FFT_SIZE, 1 / EAR_RATE)
    pinnae = 1 + random.uniform(*ECHO_GAINS, (2, 1)) * np.exp(-2j * np.pi * turns)
    return Head.of(np.fft.rfft(plain.responses, FFT_SIZE) * pinnae)
