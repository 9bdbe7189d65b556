"""The live fusion center of a site: it follows the site file, and stores the calibration."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from threadpoolctl import threadpool_limits

from fusion_center.center import FusionCenter
from fusion_center.localization.array_geometry import appraise
from fusion_center.localization.warm_up import warm_up
from fusion_center.network.service import FusionService
from fusion_center.stages import Estimate
from protocol.errors import InputError
from protocol.files import Watch, replace_text
from protocol.site.config import (
    ADDRESS_FILE,
    CALIBRATION_FILE,
    load_fusion_key,
    load_site,
    site_file,
)
from protocol.site.saving import finish_interrupted_edit
from sonomesh.live.calibration_file import STANDING, CalibrationFile
from sonomesh.live.recording import Entry, Recorder, TruthSeen, WallClock
from sonomesh.live.requests import RequestHandler
from sonomesh.live.scoring import TruthSubscriber
from sonomesh.presets import site_preset

log = logging.getLogger(__name__)

WALL_STEP_S = 0.02  # the wall clock is followed in steps, so that a replay tells the same times
SAVE_INTERVAL_S = 10.0  # clock drifts hold far longer, and memory cards wear
SETTLING_S = 30.0  # a new sync state improves by the second, so it is saved more often
SETTLING_SAVE_INTERVAL_S = 2.0


class LiveCenter:
    """Listens while it is entered. Call `step` in a loop."""

    def __init__(
        self, site: Path, bind: str | None = None, truth: TruthSubscriber | None = None
    ) -> None:
        self.origin_unix_s = time.time()
        self._truth = truth
        self._journal: Callable[[Entry], object] = lambda _: None
        self._site = Watch(site_file(site))
        finish_interrupted_edit(self._site.path)
        settings = self._first_site = load_site(self._site.path)
        self._site_faults: list[str] = []
        self._file = CalibrationFile(self._site.path.with_name(CALIBRATION_FILE))
        preset = site_preset(settings)
        warm_up()
        self.center = FusionCenter(settings.layout(), preset, self._file.calibration)
        self.service = FusionService(settings, load_fusion_key(site), self.center, bind)
        self.handler = RequestHandler(self.service, self._save)
        self.service.on_request = self.handler.reply
        self.now_s, self.status = self.service.now_s, self.service.status
        self._saved_s = self._unsettled_s = 0.0

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            # The matrices are small: more threads only take the nodes' CPU.
            stack.enter_context(threadpool_limits(1))
            stack.enter_context(self.service)
            address = self._site.path.with_name(ADDRESS_FILE)
            with suppress(OSError):  # commands then try the site's host
                replace_text(address, f"{self.service.host}:{self.service.site.port + 1}")
                stack.callback(address.unlink, missing_ok=True)
            stack.callback(self._save)
            self._resources = stack.pop_all()
        self._log_geometry()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def record(self, recorder: Recorder) -> None:
        self._journal = self.center.journal = recorder.write
        recorder.write(WallClock(self.origin_unix_s))

    def truths(self) -> Iterator[TruthSeen]:
        for truth in self._truth.waiting() if self._truth else ():
            self._journal(seen := TruthSeen(self.now_s(), truth))
            yield seen

    def step(self) -> Estimate | None:
        self.service.wait()
        if abs(time.time() - self.now_s() - self.origin_unix_s) > WALL_STEP_S:
            self.origin_unix_s = time.time() - self.now_s()
            self._journal(WallClock(self.origin_unix_s))
        if self._site.has_changed():  # before any packet is read, which may be a revoked key's
            self._follow_site()
        estimate = self.service.step()
        now_s = self.service.now_s()
        self.handler.expire()
        if estimate and estimate.note:
            self._unsettled_s = now_s
        settling = now_s - self._unsettled_s < SETTLING_S
        if now_s - self._saved_s > (SETTLING_SAVE_INTERVAL_S if settling else SAVE_INTERVAL_S):
            self._saved_s = now_s
            self._save()
        return estimate

    def change_budget(self, budget: int) -> None:
        """Until the site file changes. The nodes rejoin by themselves."""
        site = self.service.site
        try:
            self.service.change(site, site_preset(site, budget))
        except InputError as error:
            log.warning("%s Going on with the budget as it was.", error)

    @property
    def faults(self) -> list[str]:
        """What is wrong with the site's folder now, and stays so until someone puts it right."""
        return [fault for fault in (*self._site_faults, self._file.fault) if fault]

    def _follow_site(self) -> None:
        self._site_faults = []
        try:
            site = load_site(self._site.path)
            preset = site_preset(site)
        except InputError as error:
            self._note_fault(f"{error} Going on with the site as it was.")
            return
        first = self._first_site
        if (site.host, site.port, site.fusion_key) != (first.host, first.port, first.fusion_key):
            self._note_fault("A new host, port or fusion key counts only after a restart.")
        self.service.change(site, preset)
        try:
            self.service.require_descriptors()
        except InputError as error:
            self._note_fault(str(error))
        log.info("The site has changed.")
        self._log_geometry()

    def _note_fault(self, fault: str) -> None:
        self._site_faults.append(fault)
        log.warning("%s", fault, extra=STANDING)

    def _log_geometry(self) -> None:
        for sentence in appraise(self.center.layout):
            log.info("%s", sentence)

    def _save(self) -> None:
        self._file.store(self.center.synchronizer.stored())
