"""The compose file, checked with no engine: its commands run here as processes."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml
from support.processes import running
from typer.main import get_command

from sonomesh.cli import app
from sonomesh.commands.demo import PLAYGROUND_CEILING
from sonomesh.launcher import LOOPBACK, free_ports

ROOT = Path(__file__).parents[2]


def read_services(**variables):
    text = (ROOT / "docker-compose.yml").read_text()
    text = re.sub(r"\$\{(\w+):-(\w+)\}", lambda match: variables.get(match[1], match[2]), text)
    return yaml.safe_load(text)["services"]


def compose_command():
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]):
            version = subprocess.run([*command, "version"], capture_output=True)
            if version.returncode == 0:
                return command
    return give_up("Docker Compose is not installed")


def give_up(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def assert_parses(words):
    get_command(app).commands[words[0]].make_context(words[0], words[1:])


def test_compose_accepts_the_file():
    config = subprocess.check_output(
        [*compose_command(), "config", "--format", "json"],
        cwd=ROOT,
        env=os.environ | {"NODES": "5", "SCENE": "my room.toml"},
    )
    services = json.loads(config)["services"]
    assert services["node"]["deploy"]["replicas"] == 5
    for name in ("init", "simulator"):
        assert services[name]["command"][-4:] == ["--scene", "my room.toml", "--nodes", "5"]


@pytest.mark.parametrize(
    ("role", "variables", "command"),
    [
        ("node", {"SONOMESH_TOKEN": "x", "DEVICE": "USB Mic"}, ["node", "--device", "USB Mic"]),
        ("fusion", {"SITE": "/srv/site", "OWNER": "1000:1000"}, ["fusion", "--site", "/site"]),
    ],
)
def test_compose_accepts_a_role_alone_once_it_has_its_variables(role, variables, command):
    config = [*compose_command(), "-f", f"deploy/compose.{role}.yml", "config", "--format", "json"]
    assert b"give the" in subprocess.run(config, cwd=ROOT, capture_output=True).stderr
    output = subprocess.check_output(config, cwd=ROOT, env=os.environ | variables)
    (service,) = json.loads(output)["services"].values()
    assert service["command"][:3] == command
    assert (service["cap_drop"], service["read_only"]) == (["ALL"], True)
    assert Path(service["build"]["context"]).samefile(ROOT)
    assert_parses(service["command"])


@pytest.mark.parametrize("role", ["node", "fusion"])
def test_systemd_accepts_a_unit_and_finds_it_confined(tmp_path, role):
    if not shutil.which("systemd-analyze"):
        give_up("systemd is not installed")
    unit = tmp_path / f"sonomesh-{role}.service"
    text = (ROOT / "deploy" / unit.name).read_text()
    unit.write_text(text.replace("/opt/sonomesh/bin/sonomesh", sys.executable))
    verdict = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert verdict.returncode == 0, verdict.stderr
    assert unit.name not in verdict.stderr  # a misspelt setting is only a warning
    exposure = ["systemd-analyze", "security", "--offline=true", "--threshold=25", unit]
    subprocess.run(exposure, check=True)
    assert_parses(shlex.split(re.search(r"^ExecStart=\S+ (.*)", text, re.MULTILINE)[1]))


def test_simulated_nodes_allow_the_whole_budget_slider_and_real_ones_only_the_default():
    page = (ROOT / "sonomesh/dashboard/page/index.html").read_text()
    top = re.search(r'name="budget".* max="(\d+)"', page)[1]
    assert int(top) == PLAYGROUND_CEILING
    assert f"--ceiling {top}" in read_services()["node"]["command"]
    for name in ("compose.node.yml", "sonomesh-node.service"):
        text = (ROOT / "deploy" / name).read_text()
        assert re.search(r"SONOMESH_CEILING\D+(\d+)", text)[1] == "960"


def test_containers_are_confined():
    assert re.search(r"^USER [1-9]", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    for service in read_services().values():
        assert "user" not in service
        assert service["cap_drop"] == ["ALL"]
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))


def test_its_commands_calibrate_find_the_talker_outlive_a_kill_and_stop_cleanly(tmp_path):
    services = read_services(NODES="6")
    with free_ports() as ports, ExitStack() as stack:

        def local(word, container):
            """A container's paths, hosts and ports, moved to this test's own."""
            word = re.sub(r"\b55[56]\d\b", lambda port: str(ports[int(port[0]) - 5550]), word)
            word = re.sub(r"^(0\.0\.0\.0|fusion|simulator)\b", LOOPBACK, word)
            folders = {"/site": tmp_path / "site", "/tmp": tmp_path / container}
            return re.sub("|".join(folders), lambda path: str(folders[path[0]]), word)

        def start(name, container):
            command, *words = shlex.split(services[name]["command"])
            words = [local(word, container) for word in words]
            return stack.enter_context(running(tmp_path / container, command, *words))

        def is_healthy(name, container):
            _, _, *words = services[name]["healthcheck"]["test"]
            check = [sys.executable, *(local(word, container) for word in words)]
            return subprocess.run(check, capture_output=True).returncode == 0

        for _ in range(2):  # every `up` runs it again
            assert start("init", "init").wait() == 0
        containers = [("simulator", "simulator"), ("fusion", "fusion")]
        containers += [("node", f"node{n}") for n in range(services["node"]["deploy"]["replicas"])]
        assert not any(is_healthy(*container) for container in containers)

        runs = [start(*container) for container in containers]
        fusion, calibrate = runs[1], start("calibrate", "calibrate")
        assert calibrate.wait() == 0, calibrate.errors
        assert "Calibrated 6 nodes" in calibrate.output
        fusion.until(lambda: "Nodes: 6 live." in fusion.output and "error 0.0" in fusion.output)
        assert all(is_healthy(*container) for container in containers)

        # Five claps show the drifts only roughly; to bridge an outage takes some talk as well.
        fusion.until(lambda: fusion.output.count("Source ") >= 12)
        fusion.process.kill()
        fusion.wait()
        fusion = runs[1] = start("fusion", "restarted")
        fusion.until(lambda: "error 0.0" in fusion.output)
        for run in runs:
            run.process.terminate()
        assert [run.wait() for run in runs] == [0] * len(runs)
    assert "Median error" in fusion.output
