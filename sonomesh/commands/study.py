"""`sonomesh study`: a Monte-Carlo experiment."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from sonomesh.commands import options
from sonomesh.studies import STUDIES

log = logging.getLogger(__name__)

TABLE_WIDTH = 250  # more than any table takes: a narrow terminal would cut figures short


def study(
    name: Annotated[str, typer.Argument(help=f"One of: {', '.join(STUDIES)}.")],
    seed: Annotated[int, typer.Option(help="The same seed gives the same numbers.")] = 0,
    runs: Annotated[
        int | None, typer.Option(help="Trials for each row.", show_default="the study's own")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Where the CSV and plots go.", show_default="results/NAME")
    ] = None,
    sounds: Annotated[
        Path | None,
        typer.Option(
            help="A folder of clips named by kind, such as violin_1.flac.",
            show_default="synthetic sounds",
        ),
    ] = None,
    preset: Annotated[
        list[str] | None,
        typer.Option(
            help="`default`, `paper` or a TOML preset file; repeat it to compare several.",
            show_default="the study's own",
        ),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Run only the rows of this name, in which * is any text; repeat it for more.",
            show_default="the study's own",
        ),
    ] = None,
    head: options.Head = None,
    scheduler: options.Scheduler = None,
    json: options.Json = False,
) -> None:
    """Run a seeded experiment on simulated rooms, and give a table, a CSV file and plots.

    Example: sonomesh study paper --runs 10 --out results/quick
    """
    from rich.console import Console

    from sonomesh.outputs.records import emit
    from sonomesh.studies.runner import run_study

    out = out or Path("results", name)
    report = run_study(
        name,
        seed=seed,
        runs=runs,
        out=out,
        sounds=sounds,
        presets=preset or (),
        scheduler=scheduler,
        only=only or (),
        head=head,
    )
    if json:
        about = {"type": "summary", "study": name, "seed": seed, "out": str(out)}
        emit({**about, **report.summary, "rows": report.rows})
    else:
        Console(width=TABLE_WIDTH).print(report.table())
        for key, value in report.summary.items():
            print(f"{key}: {'–' if value is None else value}")
    log.info("The CSV file and the plots are in %s.", out)
