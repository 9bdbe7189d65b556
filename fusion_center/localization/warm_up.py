"""Loads the compiled kernels, or on the first run compiles them, so that no window waits."""

import numpy as np

from fusion_center.localization.faults import Suspect
from fusion_center.localization.frequency_sbl import TileSbl
from fusion_center.localization.localizer import SpatialSbl
from fusion_center.localization.spatial_sbl import Separation
from fusion_center.stages import Window
from protocol.codec.encoding import DEFAULT_ENCODING
from protocol.codec.tiles import Tiles
from protocol.layout import Layout
from protocol.messages.packet import Packet


def warm_up() -> None:
    """Run each kernel once, on a frame that four microphones hear alike."""
    layout, encoding = Layout(tuple("abcd"), np.eye(4, 3), (1, 1, 1)), DEFAULT_ENCODING
    values = np.ones((encoding.bands, encoding.rows), np.float32)
    tiles = dict.fromkeys(range(4), Tiles(np.arange(len(values)), values[:, 0], values))
    packets = dict.fromkeys(tiles, (Packet(0, 0, 0, 0, 0, b""),))
    [pursuit] = SpatialSbl().pursuits(TileSbl()(Window(encoding, 0, 1, tiles, packets)), layout)
    search = pursuit.whole
    Separation.of(pursuit.tiles, [search.atom], 1).without([0]).powers(search.atom)
    Suspect(search.fit, search.best, 0).moved()
