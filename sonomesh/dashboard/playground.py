"""The page's controls of a simulated site: the simulator's scene, and the nodes' budget."""

import math
from collections import deque

from pydantic import BaseModel, ConfigDict, Field

from protocol.codec.ceiling import objection
from protocol.simulation import Count, Point, Request, ask
from sonomesh.live.center import LiveCenter
from sonomesh.outputs.records import Record
from sonomesh.presets import site_preset

LONGEST_RT60_S = 1.0  # the echoes go by its cube, and a simulator must keep up with the clock
RT60_STEP_S = 0.05  # of the page's slider
TIMEOUT_S = 10.0  # a simulator that has just started is still computing its room


class Change(BaseModel):
    """Whichever parts are given. The simulator and the preset judge what is possible."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    source: Count = Field(0, lt=2**16)
    position: Point | None = None
    sound: str | None = None
    rt60_s: float | None = Field(None, le=LONGEST_RT60_S)
    snr_db: float | None = None
    switches: dict[str, bool] = {}
    budget: int | None = None


class Playground:
    """For the simulator whose audio is on `port`. `settings` are the last known, if any."""

    def __init__(self, host: str, port: int, live: LiveCenter) -> None:
        self._host, self._port, self._live = host, port, live
        self._wanted_budget: deque[int] = deque(maxlen=1)
        self._scene: Record = {}

    @property
    def settings(self) -> Record:
        return self._scene | {"budget": self._live.center.method.encoding.budget}

    def change(self, change: Change) -> str | None:
        """Wait for the simulator, and give its refusal if it has one. An empty change only asks.

        Raises `InputError` for a budget that cannot be kept, and `TimeoutError`.
        """
        if change.budget is not None:
            service = self._live.service
            encoding = site_preset(service.site, change.budget).encoding
            if reason := objection(encoding, service.lowest_ceiling):
                return f"A node would refuse that: {reason}."
        request = Request(command="change", **change.model_dump(exclude={"budget"}))
        reply = ask(self._host, self._port, request, timeout_s=TIMEOUT_S)
        self._scene = {
            "sounds": reply.sounds,
            # A file's path is the simulator's own business.
            "playing": [
                source["sound"] if source["sound"] in reply.sounds else None
                for source in reply.scene["sources"]
            ],
            "rt60_s": reply.scene["rt60_s"],
            "rt60_range_s": reply.rt60_range_s and _steps_within(*reply.rt60_range_s),
            "snr_db": reply.scene["snr_db"],
            "switches": {name: name not in reply.off for name in reply.names},
        }
        if change.budget is not None and not reply.error:
            self._wanted_budget.append(change.budget)
        return reply.error

    def apply_budget(self) -> None:
        """For the fusion center's own thread, as only that may touch its sockets."""
        if self._wanted_budget:
            self._live.change_budget(self._wanted_budget.pop())


def _steps_within(shortest_s: float, longest_s: float) -> list[float] | None:
    """The slider's first and last RT60 that the simulator takes, if there is any."""
    first = math.floor(shortest_s / RT60_STEP_S) + 1
    last = math.floor(min(longest_s, LONGEST_RT60_S) / RT60_STEP_S)
    return [round(step * RT60_STEP_S, 2) for step in (first, last)] if first <= last else None
