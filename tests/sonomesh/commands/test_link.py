"""The dashboard's token reaches a terminal and `sonomesh link`, and nothing that is kept."""

import os
import pty
import re
import select
import shlex
import socket

import pytest
import zmq
from support.dashboards import fetch
from support.network import LAYOUT
from support.processes import running
from typer.testing import CliRunner

from protocol.site.config import load_fusion_key
from protocol.site.saving import create_site
from sonomesh.cli import app
from sonomesh.commands.link import logged_link, site_link
from sonomesh.dashboard.address import TOKEN_VARIABLE, Access
from sonomesh.launcher import LOOPBACK, free_ports

TOKEN = "a-token-of-20-letters"


@pytest.fixture
def ports():
    with free_ports() as ports:
        yield ports


def test_no_output_or_file_holds_the_token_but_the_logged_command_gives_it(
    tmp_path, ports, monkeypatch
):
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    site, http, publish = tmp_path / "my site", *(f"{LOOPBACK}:{port}" for port in ports[2:4])
    create_site(site, LAYOUT, port=ports[0])
    kept = "--json", "--csv", tmp_path / "run.csv", "--record", tmp_path / "run.rec"
    fusion = "fusion", "--site", site, "--http", http, "--publish", publish, *kept
    with (
        running(tmp_path, *fusion) as run,
        zmq.Context() as context,
        context.socket(zmq.SUB) as sub,
    ):
        sub.subscribe(b'{"type": "status"')
        sub.connect(f"tcp://{publish}")
        run.until(lambda: sub.poll(0) and "`" in run.errors)
        _, *command = shlex.split(re.search("`(.*)`", run.errors)[1])
        assert CliRunner().invoke(app, command).stdout == f"http://{http}/?token={TOKEN}\n"
        code, status = fetch(f"http://{http}/", f"/api/status?token={TOKEN}")
        assert code == 200
        assert TOKEN not in f"{status} {sub.recv()}"
        run.process.terminate()
        assert run.wait() == 0
    assert run.records()[-1]["dashboard"] == f"http://{http}/"
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not [path for path in files if TOKEN.encode() in path.read_bytes()]


def test_link_gives_the_token_that_a_site_serves_with(tmp_path):
    class Listener:
        def getsockname(self):
            return "0.0.0.0", 5558

    create_site(tmp_path, LAYOUT)
    served = Access.of("0.0.0.0:5558", Listener(), (tmp_path / "fusion.key").read_text().strip())
    assert served.token
    assert site_link(tmp_path, "127.0.0.1:5558") == served.url


def test_a_log_with_no_site_says_how_to_choose_the_token():
    line = logged_link(f"http://lab:80/?token={TOKEN}")
    assert line == f"Dashboard: http://lab:80/ (needs a token: set {TOKEN_VARIABLE} to choose it)"


def test_the_demo_shows_a_terminal_the_link_and_keeps_it_from_its_files(tmp_path):
    screen, terminal = pty.openpty()
    variables = os.environ | {TOKEN_VARIABLE: TOKEN, "TMPDIR": str(tmp_path)}
    demo = "demo", "--json", "--nodes", 4, "--shared-clock"
    with (
        running(tmp_path, *demo, env=variables, stderr=terminal) as run,
        os.fdopen(screen) as shown,
    ):
        run.until(lambda: select.select([shown], [], [], 0)[0] and run.records())
        assert shown.readline().endswith(f"/?token={TOKEN}\n")
        logs = [path.read_text() for path in tmp_path.glob("sonomesh-*/*.log")]
        assert any("Dashboard: " in log for log in logs)
        assert not any(TOKEN in text for text in (run.output, *logs))
    os.close(terminal)


def test_the_token_to_look_with_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    create_site(tmp_path, LAYOUT)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        served = Access.of("auto", listener, load_fusion_key(tmp_path), setup=True)
    link = CliRunner().invoke(app, ["link", "--site", str(tmp_path), "--setup"]).stdout
    assert link.strip().endswith(f"?token={served.setup_token}")
    assert served.admits(served.setup_token)
    assert served.admits(TOKEN)
    assert not served.admits_to_setup(TOKEN)
