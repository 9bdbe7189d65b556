"""One head, measured in rooms that are laid out differently."""

import h5py
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from protocol.errors import InputError
from protocol.head import EAR_RATE, load_head, sphere

AZIMUTHS = np.arange(0, 360, 10)
RING = np.c_[AZIMUTHS, 0 * AZIMUTHS, np.full(36, 1.5)]
SOURCES = Rotation.from_euler("z", AZIMUTHS[:, None], degrees=True).apply([1.5, 0, 0])
TILTED = Rotation.from_euler("zyx", [70, 25, -40], degrees=True)
BACKWARDS = RING * [-1, 0, 0]


def spherical(rows):
    x, y, z = np.atleast_2d(rows).T
    angles = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])
    return np.c_[angles.T, np.sqrt(x**2 + y**2 + z**2)], "spherical"


def head(path, **variables):
    with h5py.File(path, "w") as file:
        file["Data.IR"] = sphere().responses[AZIMUTHS]
        file["Data.Delay"], file["Data.SamplingRate"] = [[0, 0]], [EAR_RATE]
        for name, (rows, kind) in variables.items():
            file[name] = np.atleast_2d(rows)
            if kind:
                file[name].attrs["Type"] = np.bytes_(kind)
    return load_head(path).responses


LAYOUTS = {
    "facing +y": {
        "SourcePosition": (np.add(RING, [90, 0, 0]), "spherical"),
        "ListenerView": ([0, 1, 0], "cartesian"),
    },
    "facing +y in degrees, with up left at its default": {
        "SourcePosition": (np.add(RING, [90, 0, 0]), "spherical"),
        "ListenerView": ([90, 0, 1], "spherical"),
        "ListenerUp": ([0, 0, 1], None),
    },
    "on a turntable before one loudspeaker": {
        "SourcePosition": ([1.5, 0, 0], "cartesian"),
        "ListenerView": (BACKWARDS, "spherical"),
        "ListenerUp": ([0, 90, 1], None),
    },
    "upside down": {
        "SourcePosition": (RING * [-1, 1, 1], "spherical"),
        "ListenerUp": ([0, -90, 1], "spherical"),
    },
    "tilted, away from the origin": {
        "SourcePosition": spherical(np.add(TILTED.apply(SOURCES), [2, 3, 1])),
        "ListenerPosition": ([2, 3, 1], "cartesian"),
        "ListenerView": spherical(TILTED.apply([2, 0, 0])),
        "ListenerUp": (TILTED.apply([0.2, 0, 1]), "cartesian"),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_head_is_the_same_however_it_stood(tmp_path, layout):
    plain = head(tmp_path / "plain.sofa", SourcePosition=(RING, "spherical"))
    np.testing.assert_allclose(head(tmp_path / "a.sofa", **LAYOUTS[layout]), plain, atol=1e-5)


@pytest.mark.parametrize(
    ("view", "words"),
    [
        ([0, 0, 1], "right angles"),
        ([0, 0, 0], "right angles"),
        ([np.nan, 0, 0], "right angles"),
        (np.eye(3), "Cannot read"),
    ],
)
def test_a_view_that_fixes_no_direction_is_refused(tmp_path, view, words):
    with pytest.raises(InputError, match=words):
        head(tmp_path / "a.sofa", SourcePosition=(RING, "spherical"), ListenerView=(view, None))
