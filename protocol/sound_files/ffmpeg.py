"""MP3, M4A and the other formats of phones and cameras, by FFmpeg through PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from protocol.arrays import Floats
from protocol.sound_files.decoder import UndecodableError

# No playlists: they would have FFmpeg open other files, or the network.
CONTAINERS = "aac,ac3,amr,ape,asf,avi,caf,flac,matroska,mov,mp3,ogg,wav,wv"
EQUAL_PACKETS = {"aac", "mp3"}  # codecs whose packets can be counted without decoding them
SETTLING_SAMPLES = 32_768  # decoded before a span: an MP3 frame draws on the bytes of earlier ones
LENGTH_SLACK_SAMPLES = 4096  # a stated length may count the encoder's delay and padding


class FFmpeg:
    """A `Decoder` of a file's first sound track."""

    flaw: str | None = None

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._track() as (container, track):
            self.sample_rate: int = track.sample_rate
            self.channels: int = track.channels
            # An MP3 has a start time if it has a Xing frame. Without one, its length is a guess.
            is_stated = track.start_time or "mov" in container.format.name
            stated_s = (track.duration or 0) * (track.time_base or 0) if is_stated else 0
            self.stated_samples = max(round(stated_s * self.sample_rate) - LENGTH_SLACK_SAMPLES, 0)

    def decode(self, start: int) -> Iterator[tuple[int, Floats]]:
        """Samples are counted, because timestamps may be rounded or follow another clock."""
        position = step = 0
        with self._track() as (container, track):
            can_skip = track.codec_context.codec.canonical_name in EQUAL_PACKETS
            interleave = av.AudioResampler("flt")
            for packet in container.demux(track):
                if step and position + SETTLING_SAMPLES < start:
                    position += step
                    continue
                for frame in track.decode(packet):
                    if (frame.rate, frame.layout.nb_channels) != (self.sample_rate, self.channels):
                        raise UndecodableError
                    if can_skip and position:  # the first frame may be trimmed
                        step = frame.samples
                    for part in interleave.resample(frame):
                        piece = np.asarray(part.to_ndarray(), np.float32)
                        yield position, piece.reshape(-1, self.channels)
                        position += part.samples
                if packet.is_corrupt:  # the file ends inside it
                    raise UndecodableError
        yield position, np.empty((0, self.channels), np.float32)  # in case all was skipped

    @contextmanager
    def _track(self) -> Iterator[tuple[InputContainer, av.AudioStream]]:
        options = {"format_whitelist": CONTAINERS, "protocol_whitelist": "file"}
        try:
            with av.open(
                f"file:{self._path}", container_options=options, metadata_errors="ignore"
            ) as container:
                tracks = [t for t in container.streams.audio if t.codec_context]
                if not (tracks and tracks[0].sample_rate and tracks[0].channels):
                    raise UndecodableError
                yield container, tracks[0]
        except av.FFmpegError as error:
            raise UndecodableError from error
