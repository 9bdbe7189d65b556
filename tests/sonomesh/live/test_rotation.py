"""The files of a service, through restarts, power cuts and full disks."""

import resource
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import msgpack
import pytest
from support.network import LAYOUT
from support.processes import running

from fusion_center.center import FusionCenter
from fusion_center.journal import Received, Solved
from protocol.errors import InputError
from protocol.site.saving import create_site
from sonomesh.files.rolling import RollingFile, parts_of
from sonomesh.launcher import free_ports
from sonomesh.live import loop
from sonomesh.live.recording import Recorder, WallClock, read_runs
from sonomesh.live.replay import Replay
from sonomesh.outputs.background import CAPACITY, standard_output
from sonomesh.presets import PRESETS, resolve_preset

FIXTURE = Path(__file__).with_name("version1.rec")
TITLE = b"number\n"


def write_lines(path, numbers, most_bytes=1600):
    with closing(RollingFile(path, most_bytes, TITLE)) as file:
        for number in numbers:
            file.write(b"%d\n" % number)


def lines(path):
    return [int(line) for part in (*parts_of(path), path) for line in part.read_text().split()[1:]]


def records(path, kind="estimate"):
    updates = []
    for header, entries in read_runs(path):
        run = Replay(header, entries, path)
        loop.follow(run, [updates.append], lambda run=run: run.is_over)
    return [update.record for update in updates if update.record["type"] == kind]


def test_restarts_lose_nothing_until_the_bound_and_then_only_the_oldest(tmp_path):
    path = tmp_path / "a.csv"
    for first in range(0, 300, 50):
        write_lines(path, range(first, first + 50))
    assert lines(path) == list(range(300))
    write_lines(path, range(300, 2000))
    assert lines(path) == list(range(lines(path)[0], 2000))
    assert 1300 < sum(file.stat().st_size for file in tmp_path.iterdir()) <= 1600


def test_no_file_that_a_user_made_or_edited_is_deleted(tmp_path):
    path = tmp_path / "a.csv"
    path.write_bytes(large := TITLE + b"1\n" * 1000)
    write_lines(path, [])
    path.write_bytes(b"notes")
    write_lines(path, range(100))
    edited, copied, *_ = parts_of(path)
    edited.write_bytes(b"edited")
    (copy := copied.with_name(copied.name.replace("000002", "000000"))).hardlink_to(copied)
    write_lines(path, range(2000))
    assert (edited.read_bytes(), copy.exists(), copied.exists()) == (b"edited", True, False)
    assert [file.read_bytes() for file in sorted(tmp_path.glob("a.kept-*"))] == [large, b"notes"]


def test_a_line_torn_by_a_power_cut_spoils_no_other(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(TITLE + b"1\n2" + bytes(40))
    write_lines(path, [3])
    assert lines(path) == [1, 3]


def test_a_second_writer_and_what_is_no_file_are_refused(tmp_path):
    with closing(RollingFile(tmp_path / "a", 1600, TITLE)):
        for path, cause in (("a", "already"), (".", "folder"), ("no/a", "No such")):
            with pytest.raises(InputError, match=cause):
                write_lines(tmp_path / path, [])


def lines_after_a_full_disk(path, monkeypatch):
    """The disk is full for the second and third of four lines."""
    monkeypatch.setattr("sonomesh.files.rolling.RETRY_S", 0)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with closing(RollingFile(path, 1600, TITLE)) as file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(TITLE) + 6, limits[1]))
        try:
            for line in (b"111\n", b"222\n", b"333\n"):
                file.write(line)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        file.write(b"444\n")
    return lines(path)


def test_what_came_to_a_full_disk_is_written_once_it_has_room(tmp_path, monkeypatch, caplog):
    assert lines_after_a_full_disk(tmp_path / "a.csv", monkeypatch) == [111, 222, 333, 444]
    assert caplog.text.count("the run goes on") == 1


def test_a_backlog_past_its_bound_is_given_up_with_a_warning(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("sonomesh.files.rolling.MOST_BACKLOG_BYTES", 6)
    assert lines_after_a_full_disk(tmp_path / "a.csv", monkeypatch) == [111, 444]
    assert "lacks 8 bytes" in caplog.text


def test_a_recording_in_parts_replays_as_one_and_without_its_oldest(tmp_path):
    header, entries = next(runs := read_runs(FIXTURE))
    run = Replay(header, entries, FIXTURE)
    path, most_bytes = tmp_path / "a.rec", 4 * FIXTURE.stat().st_size
    with closing(Recorder(path, run.center, most_bytes)) as recorder, closing(runs):
        recorder.write(WallClock(1e9))
        run.center.journal = recorder.write
        found = []
        while not run.is_over:
            list(run.truths())
            if isinstance(entry := run._next, Solved):
                recorder.write(entry)
            if estimate := run.step():
                found.append([round(source.position[0], 4) for source in estimate.sources])
    assert len(parts_of(path)) >= 2
    whole = records(path)
    assert [[source["x"] for source in record["sources"]] for record in whole] == found
    next(iter(parts_of(path))).unlink()
    last = records(path)[-1]
    assert last["time"][:18] == whole[-1]["time"][:18]
    assert last["sources"][0]["x"] == pytest.approx(found[-1][0], abs=0.1)


def test_a_part_knows_the_settings_at_its_start(tmp_path):
    center, path = FusionCenter(LAYOUT, PRESETS["default"]), tmp_path / "a.rec"
    with closing(Recorder(path, center, 32_000)) as recorder:
        center.journal = recorder.write
        center.change(LAYOUT, resolve_preset("default", 300))
        for _ in range(100):
            recorder.write(Received(1, 0, bytes(500)))
    header, entries = next(runs := read_runs(path))
    replayed = Replay(header, entries, path).center
    runs.close()
    assert header.part > 0
    assert (replayed.epoch, replayed.method.encoding.budget) == (1, 300)


def test_fusion_restarts_on_its_files_after_a_power_cut(tmp_path):
    recording, table = tmp_path / "a.rec", tmp_path / "a.csv"
    recording.write_bytes(torn := FIXTURE.read_bytes()[:-30] + bytes(4096))
    with free_ports() as ports:
        create_site(tmp_path / "site", LAYOUT, port=ports[0])
        options = "--record", recording, "--csv", table, "--duration", 0, "--http", "off"
        for _ in range(2):
            with running(tmp_path, "fusion", "--site", tmp_path / "site", *options) as run:
                assert run.wait() == 0, run.errors
    assert next(iter(parts_of(recording))).read_bytes() == torn
    assert table.read_text().count("time,") == 1
    assert [len(summary["nodes"]) for summary in records(recording, "summary")][1:] == [5, 5]
    recording.write_bytes(b"")
    assert records(recording, "summary")[0]["positions"] >= 5


@pytest.mark.parametrize(
    "entry",
    [["wall", 1e300], ["wall", -1e18], ["solve", 1e300, None, 0], ["solve", 1.0, 2**62, 0]],
)
def test_a_huge_time_is_damage(tmp_path, caplog, entry):
    (path := tmp_path / "a.rec").write_bytes(FIXTURE.read_bytes() + msgpack.packb(entry))
    assert sum(len(list(entries)) for _, entries in read_runs(path)) > 100
    assert "damaged" in caplog.text


def test_a_slow_reader_gets_every_line_of_json(monkeypatch):
    monkeypatch.setattr("sonomesh.outputs.background.CLOSE_WAIT_S", 0.01)
    count = [sys.executable, "-c", "import sys, time; time.sleep(0.3); print(len(list(sys.stdin)))"]
    with subprocess.Popen(count, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as slow:
        monkeypatch.setattr(sys, "stdout", slow.stdin)
        with standard_output(lambda: False, as_json=True) as output:
            for _ in range(20 * CAPACITY):
                output.write({"note": "x" * 1000})
        assert int(slow.communicate()[0]) == 20 * CAPACITY


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")
@pytest.mark.parametrize("command", [("replay", FIXTURE, "--json"), ("invite", "mic1")])
def test_output_to_a_full_disk_is_one_sentence(tmp_path, command):
    create_site(tmp_path / "site", LAYOUT)
    with (
        Path("/dev/full").open("w") as full,
        running(tmp_path, *command, stdout=full, cwd=tmp_path) as run,
    ):
        assert run.wait() == 1
    assert run.errors.splitlines()[-1].startswith("Cannot write the output (No space")
    assert "Traceback" not in run.errors
