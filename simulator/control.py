"""Answers to the control socket's requests, with no I/O."""

from protocol.errors import InputError, ProtocolError
from protocol.simulation import Reply, Request
from simulator.renderer import Renderer
from simulator.scene import BUILT_IN_SOUNDS, Scene


def answer(message: bytes, renderer: Renderer, run: int) -> Reply:
    """Carry out a packed request. A bad one changes nothing, and the reply says why."""
    error = None
    try:
        request = Request.unpack(message)
        if request.command == "change":
            renderer.change(_changed(renderer.scene, request))
    except (InputError, ProtocolError) as fault:
        error = str(fault)
    layout = renderer.scene.layout()
    return Reply(
        error=error,
        run=run,
        sample=renderer.sample,
        names=layout.names,
        microphones=layout.microphones.tolist(),
        scene=renderer.scene.model_dump(),
    )


def _changed(scene: Scene, request: Request) -> Scene:
    if request.position is not None:
        scene = scene.with_source(
            request.source, at=request.position, path=None, speed_m_s=None, rest_s=0
        )
    if request.sound is not None:
        if request.sound not in BUILT_IN_SOUNDS:  # a peer must not make us play our own files
            raise InputError(f"The sound must be one of {', '.join(BUILT_IN_SOUNDS)}.")
        scene = scene.with_source(request.source, sound=request.sound)
    return scene.changed(**request.model_dump(include={"rt60_s", "snr_db"}, exclude_none=True))
