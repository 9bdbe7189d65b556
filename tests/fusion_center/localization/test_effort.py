"""The solver works no harder than the sound demands, and never waits for a kernel."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
from support.free_field import LAYOUT, SOURCE, bursts, heard

from fusion_center.localization.confidence import INHERITED
from fusion_center.localization.localizer import SpatialSbl
from fusion_center.stages import Source
from sonomesh.offline.pipeline import locate_blocks
from sonomesh.presets import PRESETS


def spectra_of(audio):
    seen = []

    def keeping(spectra, layout):
        seen.append(spectra)
        return SpatialSbl()(spectra, layout)

    locate_blocks([audio], 48_000, LAYOUT, replace(PRESETS["default"], spatial_solver=keeping))
    return seen[0]


def test_a_clear_source_needs_no_thorough_search():
    [pursuit] = SpatialSbl().pursuits(spectra_of(heard(bursts(0.5))), LAYOUT)
    assert not pursuit.found[0].search.is_thorough


def test_a_track_lends_its_confidence_only_to_a_source_at_its_position():
    spectra = spectra_of(heard(bursts(0.5), noise=0.05))

    def found(position):
        expected = (Source(tuple(position), 0.99, np.eye(3)),)
        [pursuit] = SpatialSbl().pursuits(replace(spectra, expected=expected), LAYOUT)
        [candidate] = pursuit.found
        assert np.linalg.norm(candidate.position - SOURCE) < 0.1
        return candidate

    assert found(SOURCE).believed >= INHERITED * 0.99
    assert found(SOURCE + 0.4).track_confidence == 0


def test_a_track_makes_no_source_of_noise():
    noise = np.random.default_rng(0).normal(0, 0.1, (8, 24_000)).astype(np.float32)
    expected = (Source(tuple(SOURCE), 0.99, np.eye(3)),)
    assert not SpatialSbl()(replace(spectra_of(noise), expected=expected), LAYOUT).sources


def test_the_warm_up_loads_every_kernel_that_a_run_needs():
    script = """
import gc, sonomesh, sonomesh.api
from numba.core.dispatcher import Dispatcher
kernels = [each for each in gc.get_objects() if isinstance(each, Dispatcher)]
before = [len(each.signatures) for each in kernels]
scene = sonomesh.simulate({"duration_s": 1, "rt60_s": 0.2, "sources": [{"at": [2, 2, 1]}]})
scene.audio[0] = scene.audio[0, ::-1]
for known in {"room": scene.room}, {"height": 1}:
    assert sonomesh.locate(scene.audio, 48_000, scene.microphones, **known).sources
    list(sonomesh.track(scene.audio, 48_000, scene.microphones, **known))
print([each for each, n in zip(kernels, before) if len(each.signatures) > n])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
