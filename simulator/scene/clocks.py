"""The scene's `[clocks]`: the sound cards' drift, capture delay and faults."""

from typing import Self

from pydantic import Field, model_validator

from simulator.scene.source import SceneTable, Seconds


class ClockFault(SceneTable):
    """What happens to one microphone's card, counted from 1, at one time."""

    microphone: int = Field(ge=1)
    at_s: Seconds
    step_ppm: float = Field(0.0, ge=-200, le=200)  # its sample rate changes by this much
    jump_s: Seconds = 0.0  # it loses this much sound, and counts on as if it had not
    gap_s: Seconds = 0.0  # it loses this much, and its count shows the gap
    reopen: bool = False  # it starts a new count, with a new capture delay

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.step_ppm or self.jump_s or self.gap_s or self.reopen):
            raise ValueError("give one of `step_ppm`, `jump_s`, `gap_s` and `reopen`")
        return self


class Clocks(SceneTable):
    """Each card draws its drift within ±`drift_ppm`, and its capture delay up to `delay_s`."""

    drift_ppm: float = Field(100.0, ge=0, le=200)
    wander_ppm: float = Field(0.02, ge=0, le=10)  # in √s
    delay_s: float = Field(0.02, ge=0, le=0.25)
    faults: tuple[ClockFault, ...] = Field((), max_length=1000)
