"""Sound files as phones and recorders leave them."""

import av
import numpy as np


def encode(path, audio, rate, codec, **options):
    """Write `(channels, samples)` of one or two channels with FFmpeg; `options` are the muxer's."""
    layout = {1: "mono", 2: "stereo"}[len(audio)]
    with av.open(str(path), "w", container_options=options) as container:
        stream = container.add_stream(codec, rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(audio, np.float32), "fltp", layout)
        frame.rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def cut(path, share):
    data = path.read_bytes()
    path.write_bytes(data[: int(share * len(data))])
    return path
