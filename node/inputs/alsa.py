"""Asks ALSA what PortAudio does not tell: what lies behind a plug-in such as `default`."""

import ctypes
from ctypes import byref, c_uint, c_void_p

from protocol.codec.encoding import SAMPLE_RATE

# From alsa/pcm.h.
STREAM_CAPTURE = 1
NONBLOCK, NO_AUTO_RESAMPLE = 0x1, 0x10000


def look_behind(plugin: str) -> tuple[int | None, int | None]:
    """Its card's number, and the rate nearest ours that needs no resampling; None if unknown.

    ALSA resamples a period at a time and rounds its length: 1,024 samples at 44.1 kHz become 1,114
    at 48 kHz and not 1,114.56, which is 500 ppm slow.
    """
    alsa = ctypes.CDLL("libasound.so.2")  # PortAudio has loaded it
    pcm, rate = c_void_p(), c_uint(SAMPLE_RATE)
    if alsa.snd_pcm_open(byref(pcm), plugin.encode(), STREAM_CAPTURE, NONBLOCK | NO_AUTO_RESAMPLE):
        return None, None
    try:
        info = ctypes.create_string_buffer(alsa.snd_pcm_info_sizeof())
        card = alsa.snd_pcm_info_get_card(info) if alsa.snd_pcm_info(pcm, info) == 0 else -1
        space = ctypes.create_string_buffer(alsa.snd_pcm_hw_params_sizeof())
        has_rate = (
            alsa.snd_pcm_hw_params_any(pcm, space) >= 0
            and alsa.snd_pcm_hw_params_set_rate_near(pcm, space, byref(rate), None) >= 0
        )
    finally:
        alsa.snd_pcm_close(pcm)
    return card if card >= 0 else None, rate.value if has_rate else None
