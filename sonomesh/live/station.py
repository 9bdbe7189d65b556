"""A fusion center at work in a site's folder: it follows the site file, and stores its clocks."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from pydantic import ValidationError
from threadpoolctl import threadpool_limits

from fusion_center.center import FusionCenter
from fusion_center.clocks.stored import Calibration
from fusion_center.follower import Estimate
from fusion_center.placement import appraise, unplaced_note
from fusion_center.service import FusionService
from fusion_center.status import Status
from protocol.errors import InputError
from protocol.files import Watch, replace_text
from protocol.site import CALIBRATION_FILE, load_fusion_key, load_site, site_file
from sonomesh.live import errands
from sonomesh.live.errands import Errand, Progress
from sonomesh.live.recording import Entry, Recorder, TruthSeen, WallClock
from sonomesh.live.scoring import TruthFeed
from sonomesh.presets import resolve_preset

log = logging.getLogger(__name__)

WALL_STEP_S = 0.02  # the wall clock is followed in steps, so that a replay tells the same times
SAVE_INTERVAL_S = 10.0  # crystals hold their course far longer, and memory cards wear
YOUNG_S = 30.0  # a fresh lock improves by the second, so it is saved more often
YOUNG_SAVE_INTERVAL_S = 2.0

UNTIMEABLE = (
    "The preset {} sends whole frames, which cannot time a clap: give the site the default "
    "preset, or put all microphones on one sound card."
)


class Station:
    """Listens while it is entered. Call `step` in a loop."""

    def __init__(self, site: Path, bind: str | None = None, truth: TruthFeed | None = None) -> None:
        self.origin_unix_s = time.time()
        self._truth = truth
        self._journal: Callable[[Entry], object] = lambda _: None
        self._site = Watch(site_file(site))
        self._folder = self._site.path.parent
        settings = load_site(self._site.path)
        self._saved = _load_calibration(self._folder / CALIBRATION_FILE)
        self.center = FusionCenter(
            settings.layout(), resolve_preset(settings.preset, settings.budget), self._saved
        )
        self.service = FusionService(settings, load_fusion_key(site), self.center, bind)
        self._errands = Watch(self._folder / errands.ERRAND_FILE)
        self._errand: Errand | None = None
        self._renewed_s = self._saved_s = self._troubled_s = 0.0
        self._writable = True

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
        self._attend_errand(now_s)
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

    def _attend_errand(self, now_s: float) -> None:
        if self._errands.has_changed():
            self._renewed_s = now_s
            self._take(errands.read(self._errands.path, Errand))
            if self._errand:
                self._write(errands.PROGRESS_FILE, self._progress(self._errand).model_dump_json())
        elif now_s - self._renewed_s > errands.ABANDONED_S:
            self._take(None)

    def _take(self, errand: Errand | None) -> None:
        if errand != self._errand:
            self._errand = errand
            self.center.calibrate(errand.claps_at if errand else None)
            if (survey := bool(errand and errand.survey)) or self.center.timekeeper.is_surveying:
                self.center.survey(survey)

    def _progress(self, errand: Errand) -> Progress:
        keeper, status = self.center.timekeeper, self.service.status()
        up = [node.name for node in status.nodes if node.state in ("live", "silent")]
        clocks = {keeper.lock.model.clocks.get(name) for name in up}
        progress = Progress(id=errand.id, up=up, shared_clock=len(clocks) == 1)
        if errand.survey:
            progress.arrivals, progress.locked = keeper.arrivals(), keeper.trouble is None
        elif errand.claps_at and (unplaced := sorted(self.center.layout.unplaced & set(up))):
            progress.obstacle = unplaced_note(unplaced)
        timed = errand.survey or len(clocks - {None}) > 1
        if timed and self.center.method.encoding.tiling == "frames":
            progress.obstacle = UNTIMEABLE.format(self.service.site.preset)
        if clapping := keeper.locksmith.clapping:
            progress.claps = clapping.claps
            if not keeper.is_calibrating:
                self._save()
                progress.errors_us = {
                    node.name: node.clock.error_us
                    for node in status.nodes
                    if node.clock.error_us is not None
                }
        return progress

    def _save(self) -> None:
        calibration = self.center.timekeeper.stored()
        if calibration != self._saved:
            self._saved = calibration
            self._write(CALIBRATION_FILE, calibration.model_dump_json())

    def _write(self, name: str, text: str) -> None:
        try:
            replace_text(self._folder / name, text)
            self._writable = True
        except OSError as error:
            if self._writable:
                log.warning(
                    "Cannot write in %s (%s), so the calibration will not outlast this run.",
                    self._folder,
                    error.strerror,
                )
            self._writable = False


def _load_calibration(path: Path) -> Calibration:
    """A damaged file is set aside, so that the site still starts after a power cut."""
    try:
        return Calibration.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return Calibration()
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}); check its owner.") from None
    except ValidationError as error:
        if any(fault["loc"] == ("version",) for fault in error.errors()):
            raise InputError(f"{path} is of a newer version: upgrade sonomesh.") from None
    aside = path.with_suffix(".damaged")
    log.warning("%s is damaged, and is kept as %s; run `sonomesh calibrate`.", path, aside.name)
    with suppress(OSError):
        path.replace(aside)
    return Calibration()
