"""The Python of the first release's README and manual, with each name that they show."""

import math

import numpy as np
import soundfile
from matplotlib.figure import Figure

import sonomesh
from binaural_robot.bearing import bearing
from fusion_center import sbl
from fusion_center.stages import Finding, Spectra, Window
from node.encoder import Encoder
from protocol.head import load_head
from protocol.layout import Layout
from protocol.simulation import Request, ask
from sonomesh.files.microphone_table import read_microphones
from sonomesh.plots.maps import draw_map, result_figure
from sonomesh.studies import STUDIES, scenes, trials
from sonomesh.studies.runner import Plan, run_study

assert all(map(callable, [Finding, Spectra, Window, Encoder, ask, run_study, Plan.repeat]))
assert all(map(callable, [sonomesh.Preset, sonomesh.Encoding, sonomesh.survey]))
assert all(map(callable, [sbl.model_covariance, sbl.posterior_mean, trials.scores]))
assert issubclass(sonomesh.InputError, ValueError)
assert STUDIES.keys() >= {"paper", "accuracy", "bandwidth", "speed", "clocks", "survey", "robot"}
Request(command="change", position=(2, 4, 1.5), sound="claps")

# README.md and simulator.md
scene = sonomesh.simulate("office")
result = sonomesh.locate(scene.audio, scene.sample_rate, scene.microphones, room=scene.room)
print(result.sources[0].position, result.sources[0].confidence, result.bytes_per_node_s)
assert math.dist(result.sources[0].position, scene.truth[0]) < 0.2
assert scene.truth_at(48_000)
assert len(scenes.paper(1, rt60_s=0.2, snr_db=40, microphones=6).microphones) == 6
drawn = scenes.office(
    1, rt60_s=0.2, height_given=True, cardioid=False, talkers=1, room=(7, 6, 3), duration_s=0.5
)
assert len(drawn.audio) == 8

# recordings.md
soundfile.write("take.wav", scene.audio.T, scene.sample_rate, subtype="FLOAT")
rows = [f"mic{n},{x},{y},{z}" for n, (x, y, z) in enumerate(scene.microphones, 1)]
np.savetxt("mics.csv", rows, "%s", header="id,x,y,z", comments="")

audio, sample_rate = soundfile.read("take.wav")
names, microphones = read_microphones("mics.csv")
keywords = {"height": None, "temperature": 20, "preset": "default", "budget": 960}
result = sonomesh.locate(audio.T, sample_rate, microphones, room=(7, 6, 3), **keywords)
for source in result.sources:
    print(source.position, source.confidence, source.covariance, source.doubt)
print(result.traffic, result.faults, result.spectrum.power, result.spectrum.frequencies_hz)
print(result.map.power, result.map.x, result.map.y, result.map.z)

errors_m = []
for estimate in sonomesh.track(audio.T, sample_rate, microphones, room=(7, 6, 3)):
    for source in estimate.sources:
        print(estimate.time_s, source.id, source.position)
        errors_m.append(math.dist(source.position, scene.truth[0]))
assert np.median(errors_m) < 0.2

layout = Layout(names, microphones, room=(7, 6, 3))
result_figure(result.map, result.spectrum, layout, result.sources).savefig("map.png")
draw_map(Figure().subplots(), result.map, layout, result.sources)

# robot.md
ears = np.random.default_rng(0).normal(0, 0.1, (2, 12_000))
ears[:, :6000] = 0
robot = sonomesh.Robot(
    room=(10, 10), goal=(8, 2), sample_rate=48_000, trade_off=0.5, head=None, odometry_error=0.02
)
step = robot.step(ears, (5, 5, 0))
print(step.belief.position, step.belief.covariance, step.move, step.arrived)
print(bearing(ears[:, ::3], load_head()))
