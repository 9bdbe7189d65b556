"""What `calibrate` and `survey` ask of a running fusion center, and its handler. No I/O.

A command repeats its request for as long as it runs, and each reply gives the progress so far.
"""

from collections.abc import Callable

from pydantic import BaseModel, ConfigDict, ValidationError

from fusion_center.localization.array_geometry import unplaced_note
from fusion_center.network.service import FusionService
from fusion_center.tdoa.observations import Arrivals
from protocol.simulation import Point

LEASE_S = 5.0  # a request that is not repeated for this long is from a command that was killed
SURVEY_LEASE_S = 120.0  # its command solves between two requests, and a lapse loses all the claps

UNTIMEABLE = (
    "The preset {} sends whole frames, which cannot time a clap: give the site the default "
    "preset, or put all microphones on one sound card."
)
OUTDOORS = (
    "The site is outdoors, where claps do not carry and need not: give each node its position, "
    "and start it with --host-clock."
)


class Request(BaseModel):
    """With neither `claps_at` nor `survey`, it asks for the status and ends this client's task."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    client: int
    claps_at: Point | None = None
    survey: bool = False


class Progress(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    up: list[str]
    shared_clock: bool
    error: str | None = None  # why no clap would help
    claps: int = 0
    errors_us: dict[str, float] | None = None  # of the calibrated clocks, once done
    arrivals: Arrivals | None = None  # of a survey
    synchronized: bool = False


class RequestHandler:
    """Runs one calibration or survey at a time: the latest. `save` stores the calibration."""

    def __init__(self, service: FusionService, save: Callable[[], None]) -> None:
        self._service, self._center, self._save = service, service.center, save
        self._task: Request | None = None
        self._renewed_s = 0.0

    def reply(self, message: bytes) -> bytes | None:
        """`handle`, in JSON. A malformed request gets no reply."""
        try:
            request = Request.model_validate_json(message)
        except ValidationError:
            return None
        return self.handle(request).model_dump_json().encode()

    def handle(self, request: Request) -> Progress:
        if request.claps_at or request.survey:
            self._start(request)
            self._renewed_s = self._service.now_s()
        elif self._task and self._task.client == request.client:
            self._start(None)
        return self._progress(request)

    def expire(self) -> None:
        lease_s = SURVEY_LEASE_S if self._task and self._task.survey else LEASE_S
        if self._service.now_s() - self._renewed_s > lease_s:
            self._start(None)

    def _start(self, task: Request | None) -> None:
        if task != self._task:
            self._task = task
            self._center.calibrate(task.claps_at if task else None)
            survey = task is not None and task.survey
            if survey or self._center.synchronizer.is_surveying:
                self._center.survey(survey)

    def _progress(self, request: Request) -> Progress:
        sync, nodes = self._center.synchronizer, self._service.status().nodes
        up = [node.name for node in nodes if node.state in ("live", "silent")]
        shared_clock = sync.count_clocks(up) == 1
        progress = Progress(up=up, shared_clock=shared_clock, error=self._error(request, up))
        if request.survey:
            progress.arrivals = sync.arrivals()
            progress.synchronized = sync.why_unsynchronized is None
        if request.claps_at and sync.clap_calibration:
            progress.claps = sync.clap_calibration.claps
            if not sync.is_calibrating:
                self._save()  # before the command says that it is done
                errors_us = {node.name: node.clock.error_us for node in nodes}
                progress.errors_us = {name: us for name, us in errors_us.items() if us is not None}
        return progress

    def _error(self, request: Request, up: list[str]) -> str | None:
        center = self._center
        if center.layout.outdoors:
            return OUTDOORS
        needs_timing = request.survey or center.synchronizer.count_clocks(up) > 1
        if needs_timing and not center.method.encoding.scheme.marks_onsets:
            return UNTIMEABLE.format(self._service.site.preset)
        unplaced = sorted(center.layout.unplaced & set(up))
        too_few = unplaced and len(up) - len(unplaced) < center.layout.nodes_needed
        return unplaced_note(unplaced) if too_few and not request.survey else None
