"""What the page may ask for. The site's own checks judge what is possible."""

from pydantic import BaseModel, ConfigDict, Field

from protocol.building import RoomSetting
from protocol.errors import InputError
from protocol.messages.keys import Host, Name
from protocol.simulation import Point
from protocol.site.edits import Draft


class Body(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class SiteChange(Body):
    """Whichever parts are given, all or none. A `height` of null is a search in 3-D."""

    room: RoomSetting | None = None
    height: float | None = None
    temperature_c: float | None = None
    host: Host | None = None
    revoke: tuple[Name, ...] = ()
    add: dict[Name, Point | None] = {}
    move: dict[Name, Point] = {}

    def apply(self, draft: Draft) -> None:
        if self.room is not None:
            draft.set_room(self.room)
        if self.height is None and "height" in self.model_fields_set:
            draft.unset("height")
        draft.set(height=self.height, temperature_c=self.temperature_c, host=self.host)
        for name in self.revoke:
            draft.revoke(name)
        # A page may be out of date: it must neither move a namesake nor bring a revoked node back.
        for name, position in self.add.items():
            if name in draft.names:
                raise InputError(f"There is a node called {name!r} already: choose another name.")
            draft.invite(name, position)
        for name, position in self.move.items():
            draft.require(name)
            draft.invite(name, position)


class LineRequest(Body):
    """`device` is as for `sonomesh node --device`."""

    name: Name
    device: str | None = Field(None, pattern=r"^\P{C}{1,200}$")


class TaskRequest(Body):
    """A calibration or a survey. With neither, the one that runs is stopped."""

    claps_at: Point | None = None
    survey: bool = False
