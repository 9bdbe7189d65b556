"""`run_study`, and the `Plan` that it gives a study."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TypeVar

import numpy as np

from protocol.errors import InputError
from sonomesh.cluster import Outcome, run_trials
from sonomesh.presets import Preset, PresetLike, resolve_preset
from sonomesh.studies import STUDIES
from sonomesh.studies.harness.report import Report, make_folder, save_report

MOST_RUNS = 10_000  # for each row: half a point of standard error in a hit rate

Key = TypeVar("Key")


@dataclass(frozen=True)
class Plan:
    """The user's choices, as in `run_study`. With no `runs` or `presets`, a study takes its own."""

    seed: int = 0
    runs: int | None = None
    sounds: Path | None = None
    presets: tuple[Preset, ...] = ()
    scheduler: str | None = None
    only: tuple[str, ...] = ()
    head: Path | None = None

    def __post_init__(self) -> None:
        if self.seed < 0:
            raise InputError(f"The seed is {self.seed}: give 0 or more.")
        if self.runs is not None and not 1 <= self.runs <= MOST_RUNS:
            raise InputError(f"Cannot make {self.runs} runs: give 1 to {MOST_RUNS}.")
        if self.sounds is not None and not self.sounds.is_dir():
            raise InputError(f"{self.sounds} is not a folder: give the one that holds the clips.")
        names = [preset.name for preset in self.presets]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(f"Two presets are called {repeated[0]}: give each its own name.")

    def select_rows(self, names: Collection[str], on_request: Collection[str] = ()) -> list[str]:
        """The names that match a pattern of `only`; without one, all but those on request.

        >>> Plan(only=("office*",)).select_rows(["office 0.3 s", "hall"])
        ['office 0.3 s']
        """
        if not self.only:
            return [name for name in names if name not in on_request]
        for pattern in self.only:
            if not any(fnmatchcase(name, pattern) for name in names):
                raise InputError(f"No row is called {pattern!r}: choose from {'; '.join(names)}.")
        return [name for name in names if any(fnmatchcase(name, each) for each in self.only)]

    def repeat(
        self, trials: Sequence[Callable[[int, int], Outcome]], default_runs: int
    ) -> list[list[Outcome]]:
        """Call each `trial(seed, run)` for every run, on Dask; the outcomes by trial and run.

        Each call has a seed of its own, which more runs or later trials do not change.
        """
        runs = self.runs or default_runs
        calls = [
            partial(trial, self.trial_seed(number, run), run)
            for number, trial in enumerate(trials)
            for run in range(runs)
        ]
        outcomes = run_trials(calls, self.scheduler)
        return [outcomes[start : start + runs] for start in range(0, len(calls), runs)]

    def repeat_rows(
        self, trial: Callable[[int, int], Mapping[Key, Outcome]], default_runs: int
    ) -> dict[Key, list[Outcome]]:
        """`repeat` for one trial that gives each row's outcome; the outcomes by row and run."""
        (runs,) = self.repeat([trial], default_runs)
        return {key: [outcomes[key] for outcomes in runs] for key in runs[0]}

    def trial_seed(self, trial: int, run: int) -> int:
        """An independent seed for this run of the trial with this number."""
        return int(np.random.SeedSequence(self.seed, spawn_key=(trial, run)).generate_state(1)[0])


def run_study(
    name: str,
    *,
    seed: int = 0,
    runs: int | None = None,
    out: str | Path | None = None,
    sounds: str | Path | None = None,
    presets: Sequence[PresetLike] = (),
    scheduler: str | None = None,
    only: Sequence[str] = (),
    head: str | Path | None = None,
) -> Report:
    """Run a study, and save its CSV and plots if `out` names a folder.

    `name` is a key of `sonomesh.studies.STUDIES`, and `runs` the trials for each row, up to 10,000.
    The same `seed` gives the same numbers. `sounds` is a folder of clips to play, `presets` replace
    the study's own, and `only` holds shell patterns for the rows to run. `scheduler` is a Dask
    address, and `head` a SOFA file for the robot. docs/studies.md defines the rows and columns.

    Local workers import the calling script, so call this under `if __name__ == "__main__":`.

    >>> report = run_study("accuracy", runs=1, only=["office 0.3 s"])
    >>> [(row["scene"], row["method"], row["runs"]) for row in report.rows]
    [('office 0.3 s', 'default', 1)]
    """
    if name not in STUDIES:
        raise InputError(f"There is no study {name!r}: choose from {', '.join(STUDIES)}.")
    folder, sofa = (None if path is None else Path(path).absolute() for path in (sounds, head))
    chosen = tuple(map(resolve_preset, presets))
    plan = Plan(seed, runs, folder, chosen, scheduler, tuple(only), sofa)
    if out is not None:
        make_folder(Path(out))  # now, so that no finished study is lost to a bad path
    report: Report = import_module(STUDIES[name]).run(plan)
    if out is not None:
        save_report(report, Path(out), name)
    return report
