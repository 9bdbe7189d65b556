import os
import subprocess
import sys

PROGRAM = """
import importlib, pkgutil, simulator
for module in pkgutil.walk_packages(simulator.__path__, "simulator."):
    importlib.import_module(module.name)
print("simulator")
import sounddevice
"""


def test_the_simulator_leaves_portaudio_to_the_program(tmp_path):
    (tmp_path / "sounddevice.py").write_text("print('PortAudio')")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    command, environment = [sys.executable, "-c", PROGRAM], os.environ | {"PYTHONPATH": path}
    said = subprocess.check_output(command, env=environment, text=True)
    assert said.split() == ["simulator", "PortAudio"]
