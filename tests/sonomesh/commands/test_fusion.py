"""`sonomesh fusion`, and what becomes of its output."""

import io
import os
import pty
import threading
from contextlib import suppress

import numpy as np
import pytest
from support.network import LAYOUT, wait_for
from support.processes import running

from fusion_center.network.status import NodeStatus, Status
from fusion_center.network.traffic import Traffic
from fusion_center.stages import Estimate, Source
from protocol.site.saving import create_site
from sonomesh.launcher import free_ports
from sonomesh.live.report import Reporter
from sonomesh.live.scoring import Scorer
from sonomesh.outputs.background import CAPACITY, BackgroundWriter
from sonomesh.outputs.views import LiveView, PlainView


@pytest.fixture
def fusion(tmp_path):
    with free_ports() as ports:
        site = tmp_path / "site"
        create_site(site, LAYOUT, port=ports[0])
        yield lambda *more, **options: running(tmp_path, "fusion", "--site", site, *more, **options)


@pytest.fixture
def pipe():
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as reader, os.fdopen(writing, "wb", buffering=0) as writer:
        yield reader, writer


def fill(writer):
    os.set_blocking(writer.fileno(), False)
    while writer.write(b"\n" * 512):
        pass
    os.set_blocking(writer.fileno(), True)


def test_with_no_nodes_it_says_so(fusion):
    with fusion() as run:
        run.until(lambda: "Too few nodes" in run.output)
        run.process.terminate()
        assert run.wait() == 0
    assert "Nodes: 5 waiting." in run.output
    assert run.output.endswith("No positions.\n")
    assert "\x1b" not in run.output


def test_it_stops_on_a_signal_while_nobody_reads(fusion, pipe):
    fill(pipe[1])
    with fusion("--json", stdout=pipe[1]) as run:
        run.until(lambda: "Listening" in run.errors)
        run.process.terminate()
        assert run.wait() == 0
    assert "Nobody read the output" in run.errors


def test_it_keeps_time_while_nobody_reads_its_log_either(fusion, pipe):
    fill(pipe[1])
    with fusion("--duration", 0.2, stdout=pipe[1], stderr=pipe[1]) as run:
        assert run.wait() == 0


def test_a_closed_pipe_ends_it_quietly(fusion, pipe):
    pipe[0].close()
    with fusion(stdout=pipe[1]) as run:
        assert run.wait() == 0
    assert run.errors.splitlines()[-1].startswith(("Listening", "Dashboard", "Its Set up tab"))


def test_a_terminal_gets_the_live_view_and_its_cursor_back(fusion):
    screen, terminal = pty.openpty()
    shown = b""
    with fusion("--duration", 0.2, stdout=terminal, env=os.environ | {"TERM": "xterm"}) as run:
        os.close(terminal)
        with (
            os.fdopen(screen, "rb", buffering=0) as reader,
            suppress(OSError),
        ):  # Linux ends with EIO
            while chunk := reader.read(4096):
                shown += chunk
        assert run.wait() == 0
    hide, show = b"\x1b[?25l", b"\x1b[?25h"
    order = [shown.index(part) for part in (hide, b"Waiting for the nodes", show, b"Summary")]
    assert order == sorted(order)


def test_a_bad_truth_address_is_one_sentence(fusion):
    with fusion("--truth", "5561") as run:
        assert run.wait() == 1
    assert run.errors == "--truth is '5561': give HOST:PORT, such as 127.0.0.1:5560.\n"


def test_a_stalled_writer_keeps_the_newest_and_counts_the_rest():
    delivered, reading = [], threading.Event()
    writer = BackgroundWriter(lambda item: (delivered.append(item), reading.wait()))
    writer.write(0)
    wait_for(lambda: delivered)
    for item in range(1, 1000):
        writer.write(item)
    reading.set()
    writer.close()
    assert delivered == [0, *range(1000 - CAPACITY, 1000)]
    assert writer.dropped == 1000 - len(delivered)


def test_an_estimate_has_the_time_of_its_sound():
    estimate = Estimate(time_s=98.5, nodes=4)
    record = Reporter(Scorer(), 90).estimate(estimate, [], origin_unix_s=86_300, now_s=100)
    assert record["time"] == "1970-01-01T23:59:58.500+00:00"


@pytest.mark.parametrize("view_type", [PlainView, LiveView])
def test_views_show_dropped_work_and_keep_names_as_text(view_type, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    name = "[/bold]{x}"
    report = Reporter(Scorer(), started_s=0)
    estimate = Estimate(1, 4, (Source((1, 2, 3), 0.9, np.eye(3)),), faults={0: "clipping"})
    node = NodeStatus(name, "live", 10, 2, 0, 0, 0, Traffic(bytes_per_s=480))
    status = report.status(Status(5, (node,), 3, 0), origin_unix_s=0, dropped_output=7)
    file = io.StringIO()
    view = view_type(file)
    view.show(report.estimate(estimate, [name], origin_unix_s=0, now_s=2))
    view.show(status)
    live = file.getvalue()
    view.show(status | {"type": "summary"})
    for text in ("x 1.00, y 2.00, z 3.00", "0.50% of raw", "lost: 2", "keep up: 3", "unread: 7"):
        assert text in live
    assert f"{name}: clipping" in live
    assert name in file.getvalue().partition("Summary")[2]
