"""Answers to the control socket's requests, with no I/O."""

from protocol.codec.encoding import SAMPLE_RATE
from protocol.errors import InputError, ProtocolError
from protocol.simulation import Point, Reply, Request
from simulator.acoustics.renderer import Renderer
from simulator.scene.config import BUILT_IN_SOUNDS, Scene

LONGEST_CLAPPING_S = 60  # then the sources resume unasked: whoever asked may have been killed
NEVER_S = 1e9


class SceneController:
    """Keeps the scene, and has the renderer play either it or calibration claps."""

    def __init__(self, renderer: Renderer, run: int) -> None:
        self._renderer, self._run = renderer, run
        self._scene = renderer.scene
        self._claps_at: Point | None = None
        self._resume_at = 0
        self._switches = dict.fromkeys(self._scene.layout().names, True)

    def answer(self, message: bytes) -> Reply:
        """Carry out a packed request. A bad one changes nothing, and the reply says why."""
        error = None
        try:
            request = Request.unpack(message)
            if request.command == "change":
                self._change(request)
            elif request.command == "clap":
                if request.position is None:
                    raise InputError("A clap needs a `position`.")
                self._play(self._scene, request.position)
                self._resume_at = self._renderer.sample + LONGEST_CLAPPING_S * SAMPLE_RATE
            elif request.command == "resume":
                self._play(self._scene, None)
        except (InputError, ProtocolError) as refusal:
            error = str(refusal)
        layout = self._scene.layout()
        return Reply(
            error=error,
            run=self._run,
            sample=self._renderer.sample,
            names=layout.names,
            microphones=layout.microphones.tolist(),
            scene=self._scene.model_dump(),
            off=tuple(name for name in layout.names if not self.is_on(name)),
            sounds=BUILT_IN_SOUNDS,
            rt60_range_s=self._scene.rt60_range_s,
        )

    def is_on(self, microphone: str) -> bool:
        return self._switches[microphone]

    def resume_if_due(self) -> None:
        if self._claps_at and self._renderer.sample > self._resume_at:
            self._play(self._scene, None)

    def _change(self, request: Request) -> None:
        if unknown := sorted(request.switches.keys() - self._switches.keys()):
            raise InputError(f"There is no microphone {unknown[0]!r} to switch.")
        scene = _changed(self._scene, request)
        if scene.model_dump() != self._scene.model_dump():  # else skip new impulse responses
            self._play(scene, self._claps_at)
        self._switches |= request.switches

    def _play(self, scene: Scene, claps_at: Point | None) -> None:
        played = scene
        if claps_at:
            muted = [s.model_dump() | {"start_s": NEVER_S, "stop_s": None} for s in scene.sources]
            played = scene.changed(sources=[*muted, {"sound": "claps", "at": claps_at}])
        self._renderer.change(played)
        self._scene, self._claps_at = scene, claps_at


def _changed(scene: Scene, request: Request) -> Scene:
    if request.position is not None:
        still = {"at": request.position, "path": None, "speed_m_s": None, "rest_s": 0}
        scene = scene.with_source(request.source, **still)
    if request.sound is not None:
        if request.sound not in BUILT_IN_SOUNDS:  # a peer must not make us play our own files
            raise InputError(f"The sound must be one of {', '.join(BUILT_IN_SOUNDS)}.")
        scene = scene.with_source(request.source, sound=request.sound)
    return scene.changed(**request.model_dump(include={"rt60_s", "snr_db"}, exclude_none=True))
