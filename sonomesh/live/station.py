"""A fusion center at work in a site's folder: it follows the site file, and stores its clocks."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from threadpoolctl import threadpool_limits

from fusion_center.center import FusionCenter
from fusion_center.follower import Estimate
from fusion_center.localization.array_geometry import appraise
from fusion_center.network.service import FusionService
from fusion_center.network.status import Status
from protocol.errors import InputError
from protocol.files import Watch
from protocol.site.config import load_fusion_key, load_site, site_file
from sonomesh.live.attendant import Attendant
from sonomesh.live.recording import Entry, Recorder, TruthSeen, WallClock
from sonomesh.live.scoring import TruthFeed
from sonomesh.live.site_folder import SiteFolder
from sonomesh.presets import resolve_preset

log = logging.getLogger(__name__)

WALL_STEP_S = 0.02  # the wall clock is followed in steps, so that a replay tells the same times
SAVE_INTERVAL_S = 10.0  # crystals hold their course far longer, and memory cards wear
YOUNG_S = 30.0  # a fresh lock improves by the second, so it is saved more often
YOUNG_SAVE_INTERVAL_S = 2.0


class Station:
    """Listens while it is entered. Call `step` in a loop."""

    def __init__(self, site: Path, bind: str | None = None, truth: TruthFeed | None = None) -> None:
        self.origin_unix_s = time.time()
        self._truth = truth
        self._journal: Callable[[Entry], object] = lambda _: None
        self._site = Watch(site_file(site))
        settings = load_site(self._site.path)
        self._folder = SiteFolder(self._site.path.parent)
        preset = resolve_preset(settings.preset, settings.budget)
        self.center = FusionCenter(settings.layout(), preset, self._folder.calibration)
        self.service = FusionService(settings, load_fusion_key(site), self.center, bind)
        self._attendant = Attendant(self.service, self._folder)
        self._saved_s = self._troubled_s = 0.0

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            # The matrices are small: more threads only take the nodes' CPU.
            stack.enter_context(threadpool_limits(1))
            stack.enter_context(self.service)
            if self._truth:
                stack.enter_context(self._truth)
            stack.callback(self._save)
            self._resources = stack.pop_all()
        self._appraise()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def now_s(self) -> float:
        return self.service.now_s()

    def record(self, recorder: Recorder) -> None:
        self._journal = self.center.journal = recorder.write
        recorder.write(WallClock(self.origin_unix_s))

    def truths(self) -> Iterator[TruthSeen]:
        for truth in self._truth.waiting() if self._truth else ():
            self._journal(seen := TruthSeen(self.now_s(), truth))
            yield seen

    def status(self) -> Status:
        return self.service.status()

    def step(self) -> Estimate | None:
        self.service.wait()
        if abs(time.time() - self.now_s() - self.origin_unix_s) > WALL_STEP_S:
            self.origin_unix_s = time.time() - self.now_s()
            self._journal(WallClock(self.origin_unix_s))
        if self._site.has_changed():  # before any packet is read, which may be a revoked key's
            self._follow_site()
        estimate = self.service.step()
        now_s = self.service.now_s()
        self._attendant.attend(now_s)
        if estimate and estimate.note:
            self._troubled_s = now_s
        young = now_s - self._troubled_s < YOUNG_S
        if now_s - self._saved_s > (YOUNG_SAVE_INTERVAL_S if young else SAVE_INTERVAL_S):
            self._saved_s = now_s
            self._save()
        return estimate

    def change_budget(self, budget: int) -> None:
        """Until the site file changes. The nodes rejoin by themselves."""
        site = self.service.site
        try:
            self.service.change(site, resolve_preset(site.preset, budget))
        except InputError as error:
            log.warning("%s Going on with the budget as it was.", error)

    def _follow_site(self) -> None:
        try:
            site = load_site(self._site.path)
            preset = resolve_preset(site.preset, site.budget)
        except InputError as error:
            log.warning("%s Going on with the site as it was.", error)
            return
        old = self.service.site
        if (site.host, site.port, site.fusion_key) != (old.host, old.port, old.fusion_key):
            log.warning("A new host, port or fusion key counts only after a restart.")
        self.service.change(site, preset)
        log.info("The site has changed: %d nodes.", len(site.nodes))
        self._appraise()

    def _appraise(self) -> None:
        for sentence in appraise(self.center.layout):
            log.info("%s", sentence)

    def _save(self) -> None:
        self._folder.store(self.center.synchronizer.stored())
