"""What a running fusion center writes in its site's folder. A failure there never stops it."""

import logging
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from fusion_center.sync.storage import Calibration
from protocol.errors import InputError
from protocol.files import replace_text
from protocol.site.config import CALIBRATION_FILE

log = logging.getLogger(__name__)


class SiteFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.calibration = load_calibration(path / CALIBRATION_FILE)  # as last stored
        self._writable = True

    def store(self, calibration: Calibration) -> None:
        if calibration != self.calibration:
            self.calibration = calibration
            self.write(CALIBRATION_FILE, calibration.model_dump_json())

    def write(self, name: str, text: str) -> None:
        try:
            replace_text(self.path / name, text)
            self._writable = True
        except OSError as error:
            if self._writable:
                log.warning(
                    "Cannot write in %s (%s), so the calibration will not outlast this run.",
                    self.path,
                    error.strerror,
                )
            self._writable = False


def load_calibration(path: Path) -> Calibration:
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
