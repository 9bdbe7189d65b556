"""Runs independent tasks on Dask, with the same numbers wherever they run."""

import logging
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import TypeVar

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, Future, LocalCluster, as_completed
from threadpoolctl import threadpool_limits

from protocol.errors import InputError
from sonomesh.outputs.progress import progress

log = logging.getLogger(__name__)

LOCAL = "local"  # in place of an address: a process for each of this machine's cores
CONNECT_S = 10  # for a scheduler to answer
WORKERS_S = 60  # for its first worker to join: they may be starting just now
PROGRESS_LINES = 10  # where standard error is a log and cannot show a bar

Outcome = TypeVar("Outcome")


def run_trials(trials: Sequence[Callable[[], Outcome]], scheduler: str | None) -> list[Outcome]:
    """Each trial's outcome, in order; on local processes unless a scheduler is given."""
    with (
        connect(scheduler or LOCAL, len(trials)) as client,
        progress("Trials", lambda: len(trials)) as show,
    ):
        futures = client.map(_run, trials, pure=False)
        for done, future in enumerate(as_completed(futures), start=1):
            if future.status != "finished":
                future.result()  # raises now, and not after all the other trials
            show(done)
            if not sys.stderr.isatty() and done % -(-len(futures) // PROGRESS_LINES) == 0:
                log.info("%d of %d trials done", done, len(futures))
        return list(client.gather(futures))


def submit(
    client: Client, batches: Sequence[Sequence[Callable[[], Outcome]]]
) -> list[Iterator[Outcome]]:
    """Start all the tasks, the earliest first. Each batch's outcomes come in order."""

    def outcomes(futures: "deque[Future[Outcome]]") -> Iterator[Outcome]:
        while futures:
            yield futures.popleft().result()  # and the worker may forget it

    ranks = count()
    return [
        outcomes(deque(client.submit(_run, t, pure=False, priority=-next(ranks)) for t in tasks))
        for tasks in batches
    ]


def _run(trial: Callable[[], Outcome]) -> Outcome:
    # More threads would fight the other workers for cores, and change the order of sums.
    threadpool_limits(1)
    return trial()


@contextmanager
def connect(scheduler: str, tasks: int) -> Iterator[Client]:
    """To the scheduler at this address, or to `LOCAL` workers for so many tasks."""
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # a trial's error is raised here
    if scheduler == LOCAL:
        with _local_cluster(min(CPU_COUNT, tasks)) as cluster, Client(cluster) as client:
            client.run(_ignore_interrupts)
            yield client
        return
    try:
        client = Client(scheduler, timeout=CONNECT_S)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler}: give the address that `dask scheduler` "
            "prints, or leave it out to run on this machine."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKERS_S)
        except TimeoutError as error:
            raise InputError(
                f"The scheduler at {scheduler} has no worker: start `dask worker {scheduler}`."
            ) from error
        yield client


def _ignore_interrupts() -> None:
    """Ctrl-C reaches local workers too. We stop them ourselves, without their tracebacks."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _local_cluster(workers: int) -> LocalCluster:
    # Dask has workers return freed memory at once; taking it back cost 40% of a study's time.
    with dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}):
        return LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        )
