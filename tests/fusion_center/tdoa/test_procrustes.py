"""The geometric fits under the survey."""

import numpy as np
from support.free_field import MICROPHONES

from fusion_center.localization.array_geometry import Plane
from fusion_center.tdoa.procrustes import largest_move_m, motion


def test_a_mirror_image_is_the_same_shape_but_no_rotation_reaches_it():
    floor = Plane.fit(MICROPHONES * [1, 1, 0])
    images = floor.reflect(MICROPHONES)
    np.testing.assert_allclose(images, MICROPHONES * [1, 1, -1], atol=1e-12)
    np.testing.assert_allclose(floor.reflect(MICROPHONES[0]), images[0])
    assert largest_move_m(images + 5, MICROPHONES) < 1e-9
    rotation, shift = motion(images, MICROPHONES, hand=1)
    assert np.abs(images @ rotation + shift - MICROPHONES).max() > 0.5
