"""How a command asks the running fusion center to listen: through two files in the site's folder.

Whoever may write there may already change the site, so this needs no port and no key of its own.
The command rewrites the errand for as long as it lives, and the fusion center its progress.
"""

import logging
import math
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fusion_center.tdoa.observations import Arrivals
from protocol.errors import InputError
from protocol.files import replace_text
from protocol.simulation import Point
from protocol.site.config import Site

log = logging.getLogger(__name__)

ERRAND_FILE = ".errand.json"
PROGRESS_FILE = ".progress.json"
RENEW_S = 0.2
ABANDONED_S = 5.0  # with no renewal: the command was killed
STRAGGLERS_S = 10.0  # once enough nodes are up, the rest get this long
ANSWER_S = 2.0  # a fusion center that runs answers well within this

Model = TypeVar("Model", bound=BaseModel)


class Errand(BaseModel):
    """With neither `claps_at` nor `survey`, it only asks how things stand."""

    model_config = ConfigDict(frozen=True)

    id: int = Field(default_factory=lambda: secrets.randbits(32))
    claps_at: Point | None = None
    survey: bool = False


class Progress(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    id: int
    up: list[str]
    shared_clock: bool
    obstacle: str | None = None  # why no clap would help
    claps: int = 0
    errors_us: dict[str, float] | None = None  # of the nodes that were calibrated, once done
    arrivals: Arrivals | None = None  # of a survey
    locked: bool = False


def read(path: Path, model: type[Model]) -> Model | None:
    with suppress(OSError, ValidationError):
        return model.model_validate_json(path.read_bytes())
    return None


class Caller:
    """A command's end. `pause` passes a moment: it sleeps, or steps a fusion center of its own."""

    def __init__(self, folder: Path) -> None:
        self.pause: Callable[[], object] = lambda: time.sleep(RENEW_S / 4)
        self._folder = folder

    def is_answered(self) -> bool:
        """Whether a fusion center runs on the site, whatever may stand in an errand's way."""
        hello = Errand()
        return any(self._renew(hello) for _ in range(round(ANSWER_S / RENEW_S)))

    def ask(self, errand: Errand) -> Progress | None:
        """Keep an errand alive, and give its progress if there is any yet."""
        progress = self._renew(errand)
        if progress and progress.obstacle:
            raise InputError(progress.obstacle)
        return progress

    def _renew(self, errand: Errand) -> Progress | None:
        try:
            replace_text(self._folder / ERRAND_FILE, errand.model_dump_json())
        except OSError as error:
            raise InputError(
                f"Cannot write in {self._folder} ({error.strerror}); run this as its owner."
            ) from None
        until_s = time.monotonic() + RENEW_S
        while time.monotonic() < until_s:
            self.pause()
        progress = read(self._folder / PROGRESS_FILE, Progress)
        return progress if progress and progress.id == errand.id else None

    def gather(
        self, site: Site, should_stop: Callable[[], bool], errand: Errand | None = None
    ) -> Progress:
        """Wait until all the nodes are up; or, with no errand yet, enough have been for a while."""
        needed = len(site.nodes) if errand else site.layout().nodes_needed
        errand, up, enough_s = errand or Errand(), None, math.inf
        while not should_stop():
            if (progress := self.ask(errand)) is None:
                continue
            if len(progress.up) != up:
                up = len(progress.up)
                log.info("%d of %d nodes are up.", up, len(site.nodes))
                enough_s = time.monotonic() + STRAGGLERS_S if up >= needed else math.inf
            if up == len(site.nodes) or time.monotonic() > enough_s:
                return progress
        raise InputError(
            "No fusion center has answered; start `sonomesh fusion` on this site."
            if up is None
            else f"Only {up} nodes are up, and this needs {needed}; start the others."
        )


@contextmanager
def calling(site: Path, *, wait: bool, bind: str | None) -> Iterator[Caller]:
    """Reach the site's fusion center. If none answers, and we are not to `wait`, be one."""
    caller = Caller(site.parent)
    try:
        if wait or caller.is_answered():
            yield caller
        else:
            from sonomesh.live.station import Station

            with Station(site, bind) as station:
                caller.pause = station.step
                yield caller
    finally:
        for name in (ERRAND_FILE, PROGRESS_FILE):
            with suppress(OSError):
                (site.parent / name).unlink()
