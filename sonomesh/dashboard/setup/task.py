"""A calibration or a survey on a thread, as one more client of the fusion center."""

import threading
import time
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from protocol.building import FloorPlan
from protocol.errors import InputError
from protocol.layout import Layout
from protocol.simulation import Point
from sonomesh.live import calibration
from sonomesh.live.client import Tell, connect
from sonomesh.live.survey import survey_site
from sonomesh.offline.surveying import Rough, Survey
from sonomesh.outputs.records import Record

LONGEST_S = {"calibration": 180.0, "survey": 600.0}  # as the commands wait
LINES_KEPT = 8
STOP_WAIT_S = 3.0  # one unanswered request

Work = Callable[[Tell, Callable[[], bool]], None]


class Task:
    """Starts at once. It is `running`, and then `done`, `failed` or `stopped`."""

    def __init__(self, kind: str, work: Work) -> None:
        self.kind, self.state = kind, "running"
        self._lines: deque[str] = deque(maxlen=LINES_KEPT)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(work,), name=kind, daemon=True)
        self._thread.start()

    @classmethod
    def calibration(cls, path: Path, layout: Layout, position: Point) -> Self:
        calibration.check_nodes(layout, "add more microphones")
        calibration.check_position(layout, position, "The claps' position")

        def work(tell: Tell, should_stop: Callable[[], bool]) -> None:
            with connect(path, wait=True, bind=None, tell=tell) as client:
                progress = calibration.calibrate_site(client, position, should_stop)
            tell(calibration.outcome(progress))
            if note := calibration.unheard_note(calibration.unheard(progress, layout)):
                tell(note)

        return cls("calibration", work)

    @classmethod
    def survey(cls, path: Path) -> Self:
        def work(tell: Tell, should_stop: Callable[[], bool]) -> None:
            def framed(found: Survey, rough: Rough, room: FloorPlan | None) -> Survey:
                if not rough:
                    tell("With no rough positions, the frame is arbitrary and may be mirrored.")
                return found.framed(rough, room)

            name = f"survey-{datetime.now(UTC):%Y%m%dT%H%M%SZ}"  # of the old site file's copy
            survey_site(path, {}, name, framed, should_stop, apply=True, wait=True, tell=tell)

        return cls("survey", work)

    def progress(self) -> Record:
        return {"kind": self.kind, "state": self.state, "lines": list(self._lines.copy())}

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(STOP_WAIT_S)

    def _run(self, work: Work) -> None:
        until_s, state = time.monotonic() + LONGEST_S[self.kind], "failed"
        try:
            work(self._lines.append, lambda: self._stopping.is_set() or time.monotonic() > until_s)
            state = "done"
        except InputError as error:
            if self._stopping.is_set():
                state = "stopped"
            self._lines.append(
                "Stopped; nothing has changed." if state == "stopped" else str(error)
            )
        finally:
            self.state = state
