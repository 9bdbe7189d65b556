"""Keeps a node to its own USB microphone between runs: a lone twin looks just like that."""

import hashlib
import logging
from collections.abc import Set
from typing import Literal

import platformdirs
from pydantic import BaseModel, ValidationError

from node.inputs.usb import UsbCard
from protocol import files
from protocol.errors import InputError
from protocol.messages.keys import Token

log = logging.getLogger(__name__)


class _Stored(BaseModel):
    version: Literal[1] = 1
    cards: frozenset[UsbCard] = frozenset()


class LastPorts:
    """The USB cards that one node's input stood for when it last started."""

    def __init__(self, token: Token) -> None:
        node = hashlib.sha256(f"{token.fusion_key} {token.name}".encode()).hexdigest()[:16]
        self._path = platformdirs.user_state_path("sonomesh") / f"ports-{node}.json"

    def check(self, name: str, cards: Set[UsbCard]) -> None:
        """Refuse a card of a known model in another port."""
        known = self._read()
        for own in known - cards:
            if twin := next((card for card in cards - known if card.model == own.model), None):
                raise InputError(
                    f"--device {name!r} was the {own.product} in the port {own.port!r}, and the "
                    f"one in {twin.port!r} may be its twin; plug it back in, or if you have moved "
                    f"it, start once with --device {twin.port}."
                )

    def keep(self, cards: Set[UsbCard]) -> None:
        """In place of those of their models. One that is absent now stays known."""
        known, models = self._read(), {card.model for card in cards}
        now = frozenset(cards) | {card for card in known if card.model not in models}
        try:
            if now != known:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                files.replace_text(self._path, _Stored(cards=now).model_dump_json())
        except OSError as error:
            log.warning(
                "Cannot note the microphone's port in %s (%s); give --device that port, or set "
                "XDG_STATE_HOME to a folder that this user can write.",
                *(self._path.parent, error.strerror),
            )

    def _read(self) -> frozenset[UsbCard]:
        try:
            return _Stored.model_validate_json(self._path.read_bytes()).cards
        except (OSError, ValidationError):
            return frozenset()
