"""Real gunshots and birds. With `pytest -s` these print the figures of docs/results.md."""

import csv
from datetime import datetime

import numpy as np
import pytest
import soundfile
from support.open_country import across_m

import sonomesh


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def numbers(row, *keys):
    return [float(row[key]) for key in keys]


@pytest.fixture(scope="module")
def gunshots(shared_data):
    tests = []
    for truth in rows(shared_data / "gunshots" / "truth.csv"):
        folder = shared_data / "gunshots" / truth["test"]
        sensors = rows(folder / "mics.csv")
        starts_s = np.array([datetime.fromisoformat(s["start"]).timestamp() for s in sensors])
        audio = np.full((len(sensors), round((np.ptp(starts_s) + 11) * 12_000)), np.nan, "f4")
        for row, sensor, start_s in zip(audio, sensors, starts_s - starts_s.min(), strict=True):
            samples, _ = soundfile.read(folder / f"{sensor['id']}.flac")
            row[round(start_s * 12_000) :][: len(samples)] = samples
        tests.append((audio, [numbers(sensor, *"xyz") for sensor in sensors], truth))
    return tests


@pytest.mark.parametrize("budget", [960, 120])
def test_gunshots_in_a_city(gunshots, budget):
    hits, scored = 0, []
    for audio, sensors, truth in gunshots:
        options = {"budget": budget, "temperature": float(truth["temperature_c"])}
        found = sonomesh.events(audio, 12_000, sensors, outdoors=True, **options)
        own = [(e.confidence, across_m(e, numbers(truth, *"xyz")), e.radius_m) for e in found]
        hits += bool(own) and max(own)[1] < 15
        scored += own
    confidences, errors_m, radii_m = np.transpose(scored)
    sure, right = confidences >= 0.9, errors_m <= radii_m
    print(
        f"\n{budget} B/s: {hits} hits; {right.sum()} of {len(right)} events within their radius "
        f"(median {np.median(radii_m):g} m) at a mean confidence of {confidences.mean():.2f}; "
        f"{right[sure].sum()} of {sure.sum()} sure ones"
    )
    assert hits >= 22
    assert sure.sum() >= 3
    assert right[sure].all()
    assert np.median(radii_m) < 20


def test_songbirds_with_and_without_their_detections(shared_data):
    folder = shared_data / "birds_locar"
    stations, axes = rows(folder / "Vignette_Coordinates.csv"), ("Easting", "Northing", "Elevation")
    names, positions = [s["Station"] for s in stations], [numbers(s, *axes) for s in stations]
    audio = [soundfile.read(path, always_2d=True)[0][:, 0] for path in sorted(folder.glob("*.mp3"))]
    answers = rows(next(folder.glob("*_Localized.csv")))
    spans = [
        sonomesh.Span(
            *numbers(row, "From", "To"),
            tuple(numbers(row, "F_Low", "F_High")),
            tuple(names.index(name) for name in row.values() if name in names),
        )
        for row in answers
    ]
    options = {"outdoors": True, "temperature": 15}
    cued = sonomesh.events(audio, 24_000, positions, detections=spans, **options)
    errors_m = {event.span: across_m(event, numbers(answers[event.span], *axes)) for event in cued}
    free = sonomesh.events(audio, 24_000, positions, **options)
    songs_m = [
        across_m(event, numbers(row, *axes))
        for row, span in zip(answers[:6], spans, strict=False)
        for event in free
        if event.start_s < span.end_s and event.end_s > span.start_s
    ]
    print("\nwith detections", errors_m, "\nwithout", np.round(songs_m, 1), len(free), "events")
    assert all(errors_m[song] < 2 for song in range(6))
    assert all(errors_m[e.span] < e.radius_m or e.confidence < 0.5 for e in cued)
    assert sum(metres < 2 for metres in songs_m) >= 5
