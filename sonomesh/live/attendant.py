"""The fusion center's end of an errand: it listens as asked, and writes how far it has come."""

from fusion_center.localization.array_geometry import unplaced_note
from fusion_center.network.service import FusionService
from protocol.files import Watch
from sonomesh.live.errands import ABANDONED_S, ERRAND_FILE, PROGRESS_FILE, Errand, Progress, read
from sonomesh.live.site_folder import SiteFolder

UNTIMEABLE = (
    "The preset {} sends whole frames, which cannot time a clap: give the site the default "
    "preset, or put all microphones on one sound card."
)


class Attendant:
    def __init__(self, service: FusionService, folder: SiteFolder) -> None:
        self._service, self._center, self._folder = service, service.center, folder
        self._file = Watch(folder.path / ERRAND_FILE)
        self._errand: Errand | None = None
        self._renewed_s = 0.0

    def attend(self, now_s: float) -> None:
        if self._file.has_changed():
            self._renewed_s = now_s
            self._take(read(self._file.path, Errand))
            if self._errand:
                self._folder.write(PROGRESS_FILE, self._progress(self._errand).model_dump_json())
        elif now_s - self._renewed_s > ABANDONED_S:
            self._take(None)

    def _take(self, errand: Errand | None) -> None:
        if errand == self._errand:
            return
        self._errand = errand
        self._center.calibrate(errand.claps_at if errand else None)
        survey = errand is not None and errand.survey
        if survey or self._center.synchronizer.is_surveying:
            self._center.survey(survey)

    def _progress(self, errand: Errand) -> Progress:
        keeper, nodes = self._center.synchronizer, self._service.status().nodes
        up = [node.name for node in nodes if node.state in ("live", "silent")]
        progress = Progress(
            id=errand.id,
            up=up,
            shared_clock=keeper.count_clocks(up) == 1,
            obstacle=self._obstacle(errand, up),
        )
        if errand.survey:
            progress.arrivals, progress.locked = (
                keeper.arrivals(),
                keeper.why_unsynchronized is None,
            )
        if keeper.clap_calibration:
            progress.claps = keeper.clap_calibration.claps
            if not keeper.is_calibrating:
                self._folder.store(keeper.stored())  # before the command says that it is done
                progress.errors_us = {
                    node.name: node.clock.error_us
                    for node in nodes
                    if node.clock.error_us is not None
                }
        return progress

    def _obstacle(self, errand: Errand, up: list[str]) -> str | None:
        center = self._center
        needs_timing = errand.survey or center.synchronizer.count_clocks(up) > 1
        if needs_timing and center.method.encoding.tiling == "frames":
            return UNTIMEABLE.format(self._service.site.preset)
        unplaced = sorted(center.layout.unplaced & set(up))
        if unplaced and not errand.survey:
            return unplaced_note(unplaced)
        return None
