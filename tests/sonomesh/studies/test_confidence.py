from sonomesh.studies import runner


def test_the_study_bins_every_position_and_draws_the_curve(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "run_trials", lambda trials, _: [trial() for trial in trials])
    *bins, total = runner.run_study("confidence", runs=3, out=tmp_path).rows
    assert sum(row["positions"] for row in bins) == total["positions"] > 0
    assert (tmp_path / "reliability.png").is_file()
