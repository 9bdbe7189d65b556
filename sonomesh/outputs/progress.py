"""A progress bar for long work, on standard error if that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(
    work: str, total: Callable[[], float | None] = lambda: None, *, prints: bool = False
) -> Iterator[Callable[[float], object]]:
    """Gives a function that takes how much of the `total` is done. The bar goes when the work ends.

    The total is asked for only if the bar shows. Work that `prints` to the terminal needs no bar.
    """
    if not sys.stderr.isatty() or (prints and sys.stdout.isatty()):
        yield lambda _: None
        return
    from rich.console import Console  # late: it takes as long as a short recording does
    from rich.progress import Progress, TimeElapsedColumn

    columns = *Progress.get_default_columns(), TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(work, total=total())
        yield lambda done: bar.update(task, completed=done)
