"""Recordings, and the streams for other programs."""

import csv
import io
import resource
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.network import LAYOUT
from support.processes import running

from fusion_center.center import FusionCenter
from fusion_center.journal import Changed, Received
from fusion_center.stages import Estimate, Source
from protocol.errors import InputError
from protocol.site.saving import create_site
from sonomesh.launcher import LOOPBACK, free_ports
from sonomesh.live.recording import MAGIC, Recorder, read_recording
from sonomesh.outputs.records import Update, estimate_record
from sonomesh.outputs.streams import streams
from sonomesh.presets import PRESETS, resolve_preset

FIXTURE = Path(__file__).with_name("version1.rec")
SUBSCRIBER = Path(__file__).parents[3] / "examples" / "subscriber.py"


def replayed(folder, *arguments):
    with running(folder, "replay", "--json", *arguments) as run:
        assert run.wait() == 0, run.errors
    return run


def entries(data):
    return list(read_recording(io.BytesIO(data), FIXTURE)[1])


def test_a_replay_gives_the_live_estimates_and_each_stream_gives_them_too(tmp_path):
    recording, table = tmp_path / "a.rec", tmp_path / "a.csv"
    with free_ports() as ports:
        address = f"{LOOPBACK}:{ports[0]}"
        options = "--record", recording, "--csv", table, "--publish", address
        with (
            running(tmp_path / "live", "demo", "--json", "--nodes", 5, *options) as live,
            (tmp_path / "heard").open("w") as heard,
            subprocess.Popen([sys.executable, SUBSCRIBER, address], stdout=heard) as subscriber,
        ):
            try:
                live.until(lambda: (tmp_path / "heard").read_text().count("\n") >= 4)
                live.process.terminate()
                assert live.wait() == 0
            finally:
                subscriber.kill()
    estimates = live.records("estimate")
    assert replayed(tmp_path / "again", recording).records("estimate") == estimates

    positions = [[e["time"], str(s["id"]), str(s["x"])] for e in estimates for s in e["sources"]]
    assert [row[:3] for row in csv.reader(table.read_text().splitlines())][1:] == positions
    assert (tmp_path / "heard").read_text().split()[:3] in positions
    assert stat.S_IMODE(recording.stat().st_mode) == 0o600


def test_the_first_version_of_the_format_still_opens(tmp_path):
    summary = replayed(tmp_path, FIXTURE).records()[-1]
    assert summary["positions"] >= 5
    assert summary["median_error_m"] < 0.1
    assert 0 < summary["median_clock_error_us"] < 100


def test_other_solvers_give_other_estimates_but_must_suit_the_packets(tmp_path):
    plain = tmp_path / "plain.toml"
    plain.write_text("version = 1\n[spatial_solver]\nechoes = false\n")
    own = replayed(tmp_path / "a", FIXTURE)
    other = replayed(tmp_path / "b", FIXTURE, "--preset", plain, "--speed", 20)
    assert other.records("estimate") != own.records("estimate")
    assert other.records()[-1]["median_error_m"] < 0.2
    with running(tmp_path, "replay", FIXTURE, "--preset", "paper") as run:
        assert run.wait() == 1
    assert "same base" in run.errors


@settings(max_examples=25)
@given(st.floats(0.05, 1), st.binary(max_size=3))
def test_a_cut_off_file_opens_up_to_its_last_whole_entry(share, rubbish):
    data = FIXTURE.read_bytes()
    whole, kept = entries(data), entries(data[: int(share * len(data))])
    assert kept == whole[: len(kept)]
    assert len(kept) > 0.5 * (share - 0.03) * len(whole)
    assert entries(data + rubbish + bytes(99)) == whole


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"RIFF", "no recording"), (MAGIC, "cut off"), (MAGIC + b"\x81\xa7version\x63", "upgrade")],
)
def test_a_file_that_cannot_be_read_is_one_sentence(data, cause):
    with pytest.raises(InputError, match=cause):
        entries(data)


def test_a_change_of_the_site_is_kept(tmp_path):
    recorder = Recorder(tmp_path / "a.rec", FusionCenter(LAYOUT, PRESETS["paper"]), 10**6)
    recorder.write(Changed(LAYOUT, resolve_preset("default", 300)))
    recorder.write(Received(1.5, 2, b"packet"))
    recorder.close()
    (layout, method), packet = entries((tmp_path / "a.rec").read_bytes())
    assert (method.encoding.budget, method.spatial_solver) == (
        300,
        PRESETS["default"].spatial_solver,
    )
    np.testing.assert_array_equal(layout.microphones, LAYOUT.microphones)
    assert packet == (1.5, 2, b"packet")


def test_no_key_is_recorded_and_a_full_disk_ends_only_the_file(tmp_path):
    recording = tmp_path / "a.rec"
    with free_ports() as ports:
        site = create_site(tmp_path / "site", LAYOUT, port=ports[0])
        command = "fusion", "--site", tmp_path / "site", "--record", recording, "--duration"
        with running(tmp_path / "a", *command, 0) as first:
            assert first.wait() == 0
        data = recording.read_bytes()
        recording.unlink()

        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (len(data) + 5,) * 2)

        arguments = [sys.executable, "-m", "sonomesh", *map(str, command), "2.5"]
        full = subprocess.run(arguments, preexec_fn=limit, capture_output=True, text=True)
    assert (full.returncode, "the run goes on" in full.stderr) == (0, True)
    assert recording.stat().st_size == len(data)
    secret = (tmp_path / "site" / "fusion.key").read_text().strip()
    for key in (secret, site.fusion_key, *(node.key for node in site.nodes)):
        assert key.encode() not in data


def test_a_name_stays_text_in_the_csv_file(tmp_path):
    estimate = Estimate(1, 4, (Source((1, -2, 3), 0.9, np.eye(3)),), faults={0: "dead"})
    with streams(tmp_path / "a.csv", None) as [write]:
        write(Update(estimate_record(estimate, ['=SUM(1,"<script>")'], time="now"), LAYOUT))
    [row] = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert (row["y"], row["faults"]) == ("-2", """'=SUM(1,"<script>"): dead""")
