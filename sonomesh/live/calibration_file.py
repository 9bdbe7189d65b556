"""The stored calibration of a site. A failure to write it never stops the fusion center."""

import logging
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from fusion_center.sync.storage import Calibration
from protocol.errors import InputError
from protocol.files import replace_text

log = logging.getLogger(__name__)

STANDING = {"standing": True}  # marks the warning of a fault that is also kept until it is cured


class CalibrationFile:
    def __init__(self, path: Path) -> None:
        self.calibration = load_calibration(path)  # as last stored
        self.fault: str | None = None  # why the last attempt to store it failed
        self._path = path

    def store(self, calibration: Calibration) -> None:
        if calibration == self.calibration:
            return
        self.calibration = calibration
        try:
            replace_text(self._path, calibration.model_dump_json())
            self.fault = None
        except OSError as error:
            if not self.fault:
                self.fault = (
                    f"Cannot write in {self._path.parent} ({error.strerror}), so the calibration "
                    "will not outlast this run."
                )
                log.warning("%s", self.fault, extra=STANDING)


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
