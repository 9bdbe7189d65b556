"""Tables and sound files as they come from the field."""

import tracemalloc
from datetime import UTC, datetime

import numpy as np
import pytest
import soundfile

from protocol.errors import InputError
from sonomesh.files.deployment import open_deployment
from sonomesh.files.detections import read_detections
from sonomesh.files.recorder_table import read_recorders
from sonomesh.files.starts import time_zone
from sonomesh.files.timeline import chunks, recorded

LOCAL = "id,x,y\na,0,0\nb,40,0\nc,0,40\nd,40,40\n"


def table_of(folder, text=LOCAL):
    (folder / "mics.csv").write_text(text, "utf-8")
    return read_recorders(folder / "mics.csv")


def write(folder, name, samples=0.25, seconds=1.0, rate=48_000):
    (path := folder / "cards" / name).parent.mkdir(parents=True, exist_ok=True)
    samples = np.full(round(seconds * rate), samples) if np.isscalar(samples) else samples
    soundfile.write(path, samples, rate, "FLOAT" if name.lower().endswith("wav") else None)


def deployed(folder, text=LOCAL, **options):
    return open_deployment([folder / "cards"], table_of(folder, text), **options)


def read(deployment, stretch):
    return np.hstack([*chunks(deployment.takes, deployment.names, stretch)])


@pytest.mark.parametrize(
    "text",
    [
        "id,latitude,longitude\na,-33.500000,151.250000\nb,-33.501000,151.251000",
        "Station;Long (deg);Lat (deg)\na;151,25;-33,5\nb;151,251;-33,501",
        "id,lat,lon\na,-3.35e+01,1.5125e+02\nb,-3.3501E+01,1.51251E+02",
        "name,lat,lon\na,33.5 S,151.25 E\nb,S33.501,E151.251",
        "id\tLat\tLon\na\t33°30'00.0\"S\t151°15'00.0\"E\nb\t33°30′03.6″S\t151°15′03.6″E",
    ],
)
def test_degrees_become_metres_from_the_first_row(tmp_path, text):
    table = table_of(tmp_path, text)
    assert table.is_outdoors
    # A degree there is 110,913 m of latitude and 92,922 m of longitude, on WGS 84.
    assert table.positions["b"] == pytest.approx([92.92, -110.91, 0], abs=0.02)
    assert table.projection.to_degrees(0, 0) == pytest.approx((151.25, -33.5))


def test_coarse_degrees_are_reckoned_with(tmp_path):
    table = table_of(tmp_path, "id,lat,lon\na,53.5001,-113.5\nb,53.5012,-113.5023")
    assert table.error_m == pytest.approx(3.2, abs=0.1)


@pytest.mark.parametrize(
    ("zone", "latitude"),
    [("31", 45.1535), ("31N", 45.1535), ("31T", 45.1535), ("31S", -45.1535), ("31G", -45.1535)],
)
def test_utm_keeps_its_numbers_in_either_hemisphere(tmp_path, zone, latitude):
    table = table_of(
        tmp_path, f"Station,Zone,Easting,Northing,Elevation\na,{zone},500000,5000000,7"
    )
    assert table.positions["a"].tolist() == [500_000, 5_000_000, 7]
    assert table.projection.to_degrees(500_000, 5_000_000) == pytest.approx((3, latitude), abs=1e-4)


def test_a_site_across_two_zones_is_brought_into_one(tmp_path):
    table = table_of(tmp_path, "id,zone,easting,northing\na,31N,833928.6,0\nb,32N,166071.4,0")
    assert table.positions["b"] - table.positions["a"] == pytest.approx([100, 0, 0], abs=0.2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,zone,easting,northing\na,18S,323000,4306000", "18 north or 18 south"),
        ("id,lat,lon\na,-113.5,53.5", "line 2: lat is '-113.5'"),
        ("id,x,y\na,-113.501,53.5\nb,-113.502,53.501", "look like degrees"),
        ("id,x,y,start\na,0,0,2026-05-01", "a date and a time"),
        ("id,x,y,start\na,0,0,01/05/2026 06:00:00", "a date and a time"),
        ("id,x,y\na,0,0\nA,1,1", "2 microphones are called a"),
        ('id,x,y\na,950,0\nb,"1,250",0', "decimals or thousands"),
        ("id,east,up\na,0,0", "no header with x and y"),
    ],
)
def test_an_unclear_table_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        table_of(tmp_path, text)


def test_files_are_placed_by_their_names_with_gaps_overlaps_and_rates(tmp_path, caplog):
    write(tmp_path, "a/Data/20260501_060000.WAV", 0.1, seconds=3)
    write(tmp_path, "a/Data/20260501_060002.WAV", 0.2, seconds=2)
    write(tmp_path, "b_0+1_20260501$060001.flac", 0.3, rate=44_100)
    write(tmp_path, "b_0+1_20260501$060003.flac", 0.4, rate=8000)
    write(tmp_path, "C-2026-05-01T08-00-00.5+0200.wav", np.outer(np.ones(48_000), [0.5, 0.6]))
    (tmp_path / "cards" / "a" / "20260501_060004.WAV").touch()
    deployment = deployed(tmp_path)
    assert deployment.origin == datetime(2026, 5, 1, 6, tzinfo=UTC)
    nan = np.nan
    expected = [
        [0.1, 0.1, 0.1, 0.1, 0.2, 0.2, 0.2, 0.2],
        [nan, nan, 0.3, 0.3, nan, nan, 0.4, 0.4],
        [nan, 0.5, 0.5, nan, nan, nan, nan, nan],
    ]
    np.testing.assert_allclose(read(deployment, (0, 4))[:, 12_000::24_000], expected, atol=1e-3)
    assert recorded(deployment.takes, 3) == [(1, 1.5)]
    assert "no file for d" in caplog.text
    assert "060004.WAV is empty" in caplog.text


def test_files_in_a_row_are_one_sound_from_wherever_it_is_read(tmp_path):
    rate, start_s = 22_050, 0.25
    tone = np.sin(2 * np.pi * 441.3 * np.arange(6 * rate) / rate)
    for number, part in zip((9, 10, 11), np.split(tone, [40_000, 90_001]), strict=True):
        write(tmp_path, f"a_{number}.wav", part, rate=rate)
    write(tmp_path, "b.wav")
    deployment = deployed(tmp_path, f"id,x,y,start\na,0,0,{start_s}\nb,9,0,0")
    expected = np.sin(2 * np.pi * 441.3 * (1.5 + np.arange(4 * 48_000) / 48_000 - start_s))
    np.testing.assert_allclose(read(deployment, (1.5, 5.5))[0], expected, atol=1e-3)
    assert deployment.origin is None


def test_the_table_outranks_the_name_and_a_local_clock_becomes_utc(tmp_path):
    write(tmp_path, "a_20260501_060000.wav")
    write(tmp_path, "b_20260501_060000.wav")
    text = "id,x,y,start\na,0,0,2026-05-01T12:00:00.25Z\nb,9,0,"
    deployment = deployed(tmp_path, text, zone=time_zone(-6))
    assert deployment.origin == datetime(2026, 5, 1, 12, tzinfo=UTC)
    assert [(*t.channels, t.start_s) for t in deployment.takes] == [("b", 0), ("a", 0.25)]


def test_multichannel_files_follow_each_other(tmp_path):
    for minute in (0, 1):
        write(tmp_path, f"20260501_060{minute}00.wav", np.ones((480, 1)) * [1, 2, 3, 4] / 8)
    assert (8 * read(deployed(tmp_path), (60, 60.01))[:, 0]).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["a_20260501_060000.wav", "b.wav"], "start of a is a date, but that of b is unknown"),
        (["a_20260501_060000.wav", "a_20260501_060000.flac"], "start at the same time"),
        (["a_20260501_060000.wav", "a_test.wav"], "a_test.wav has no date"),
        (["a.wav", "e.wav"], "e.wav matches no row"),
    ],
)
def test_files_whose_place_is_unclear_are_refused(tmp_path, names, cause):
    for name in names:
        write(tmp_path, name, seconds=0.01)
    with pytest.raises(InputError, match=cause):
        deployed(tmp_path)


def test_zeros_that_pad_a_file_are_a_gap_where_the_rates_differ(tmp_path):
    for name, rate in zip("abc", (12_000, 16_000, 48_000), strict=True):
        noise = np.random.default_rng(rate).normal(0, 0.01, rate)
        write(tmp_path, f"{name}.wav", np.concatenate([np.zeros(rate), noise]), rate=rate)
    audio = read(deployed(tmp_path), (0, 2))
    assert np.isnan(audio[:2, :48_000]).all()
    assert np.isfinite(audio[:2, 50_000:95_000]).all()


def test_memory_does_not_grow_with_the_length(tmp_path):
    for name in "abc":
        for start in range(0, 60, 5):
            write(tmp_path, f"{name}_20260501_0600{start:02}.flac", seconds=4.5, rate=8000)
    deployment, peaks = deployed(tmp_path), []
    for end_s in (10, 60):
        tracemalloc.start()
        assert sum(1 for _ in chunks(deployment.takes, deployment.names, (0, end_s))) > end_s
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.fixture
def detect(tmp_path):
    for name in "abc":
        for minute in (0, 1):
            write(tmp_path, f"{name}/20260501_060{minute}00.wav", seconds=0.01)
    deployment = deployed(tmp_path)

    def detect(text, name="found.csv"):
        (tmp_path / name).write_text(text, "utf-8")
        return read_detections(tmp_path / name, deployment, [*"abcd"])

    return detect


def spans(rows):
    return [(r.span.start_s, r.span.end_s, r.span.band_hz, r.span.channels) for r in rows]


def test_locar_detections_count_from_the_time_in_their_name(detect):
    text = (
        "Station3,Station2,Station1,Station4,From,To,F_Low,F_High,Species,Comments\n"
        "a,d,c,NA,0.5,1,2000,6500,REVI,5 m² of willow\n,,,,,,,,,Ignoring a wren\n"
    )
    rows = detect(text, "Plot_Detections_20260501_060100.csv")
    assert spans(rows) == [(60.5, 61, (2000, 6500), (2, 0))]
    assert (rows[0].label, rows[0].cells["Comments"]) == ("REVI", "5 m² of willow")


def test_raven_selections_count_from_their_file_offset(detect):
    text = (
        "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\t"
        "Delta Time (s)\tDelta Freq (Hz)\tBegin Path\tFile Offset (s)\tAnnotation\n"
        "1\tSpectrogram 1\t1\t32\t33.5\t900.5\t4000\t1.5\t3099.5\t"
        "E:\\b\\20260501_060100.wav\t2\towl\n"
    )
    assert spans(detect(text, "found.txt")) == [(62, 63.5, (900.5, 4000), (1,))]


def test_birdnet_rows_count_from_their_file(detect):
    header = "Start (s),End (s),Scientific name,Common name,Confidence"
    row = "3.0,6.0,Turdus merula,Eurasian Blackbird,0.81"
    named = detect(f"{header},File\n{row},/data/c/20260501_060100.wav")
    beside = detect(f"{header}\n{row}", "cards/c/20260501_060100.BirdNET.results.csv")
    assert spans(named) == spans(beside) == [(63, 66, None, (2,))]
    assert named[0].label == "Eurasian Blackbird"
    assert detect(header) == []


@pytest.mark.parametrize(
    ("text", "name", "cause"),
    [
        ("start,end\n2,1", "x.csv", "line 2: .* end after the start"),
        ("start;end;low;high\n1;2;2.000;6.500", "x.csv", "ends at 6.5 Hz"),
        ("start,end\n2,", "x.csv", "line 2: end is empty"),
        ("start,end,recorder\n1,2,e", "x.csv", "recorder 'e'"),
        ("start,end,file\n1,2,other.wav", "x.csv", "not among the sound files"),
        ("start,end,file\n1,2,20260501_060000.wav", "x.csv", "several sound files"),
        ("start,end\n1,2", "x_20260502_060000.csv", "none of the sound files starts"),
        ("Begin Time (s),End Time (s),Begin File\n1,2,a\n3,4,b", "x.csv", "File Offset"),
    ],
)
def test_detections_whose_time_is_unclear_are_refused(detect, text, name, cause):
    with pytest.raises(InputError, match=cause):
        detect(text, name)
