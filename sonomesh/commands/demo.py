"""`sonomesh demo`: a simulated room and its whole network, on this machine."""

import logging
import re
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from protocol.codec.ceiling import ceiling_needed
from protocol.errors import InputError
from protocol.messages.keys import read_token, write_secret
from sonomesh.commands import options
from sonomesh.commands.link import site_link
from sonomesh.commands.relay import Delay, Jitter, Loss
from sonomesh.launcher import LOOPBACK, WATCH_INTERVAL_S, Launcher, Role, free_ports
from sonomesh.stopping import Stop

if TYPE_CHECKING:
    from protocol.layout import Layout

log = logging.getLogger(__name__)

MOST_NODES = 64  # each is a process of some 60 MB
PLAYGROUND_CEILING = 3840  # B/s: the top of the dashboard's budget slider


def demo(
    duration: options.Duration = None,
    scene: options.Scene = "demo",
    nodes: Annotated[
        int | None, typer.Option(help="The number of nodes.", show_default="the scene's")
    ] = None,
    sound: options.Sound = None,
    preset: options.Preset = "default",
    budget: options.Budget = None,
    shared_clock: Annotated[
        bool, typer.Option("--shared-clock", help="Give all nodes one clock, and skip the claps.")
    ] = False,
    delay: Delay = 0,
    jitter: Jitter = 0,
    loss: Loss = 0,
    http: options.Http = options.HTTP,
    record: options.Record = None,
    csv: options.Csv = None,
    publish: options.Publish = None,
    mqtt: options.Mqtt = None,
    json: options.Json = False,
) -> None:
    """Start a simulator, its nodes and a fusion center, and show positions and bytes live.

    Example: sonomesh demo --duration 30 --nodes 6 --budget 600
    """
    started_s = time.monotonic()
    stop = Stop(duration)  # the fusion center keeps the time, so our clock is never started

    from protocol.simulation import TRUTH_PORT_OFFSET
    from protocol.site.config import token_file
    from protocol.site.saving import create_site
    from simulator.network_emulator import Impairment
    from sonomesh.dashboard.address import listen
    from sonomesh.files.new import refuse_existing
    from sonomesh.mqtt.broker import Broker
    from sonomesh.presets import PRESETS, for_site, resolve_preset

    refuse_existing(record, csv)
    broker = mqtt and str(Broker.at(mqtt, "demo"))
    if http not in (options.HTTP, options.OFF):
        listen(http).close()  # a taken port is told before anything starts
    layout = _checked_layout(scene, nodes, sound)
    encoding = for_site(resolve_preset(preset, budget), outdoors=layout.outdoors).encoding
    ceiling = max(ceiling_needed(encoding), PLAYGROUND_CEILING)
    # Whole frames hold too few frequencies to time a sound by.
    free_clocks = encoding.scheme.marks_onsets and not shared_clock
    preset = preset if preset in PRESETS else str(Path(preset).resolve())
    free_clocks &= len(layout.rooms) == 1  # the claps come from one position, so reach one room
    relayed = Impairment(delay, jitter, loss) != Impairment()

    with free_ports() as ports, Launcher() as launcher:
        site, site_port, audio_port = launcher.folder / "site", ports[0], ports[len(ports) // 2]
        create_site(site, layout, LOOPBACK, site_port, preset, budget)
        simulator = launcher.start(
            "simulator",
            scene=scene,
            nodes=nodes,
            sound=sound,
            port=audio_port,
            free_clocks=free_clocks,
        )
        fusion = launcher.start(
            "fusion",
            shown=True,
            site=site,
            truth=f"{LOOPBACK}:{audio_port + TRUTH_PORT_OFFSET}",
            duration=duration,
            http=http,
            no_setup=True,
            record=record,
            csv=csv,
            publish=publish,
            mqtt=broker,
            json=json,
            started=started_s,
        )
        vital, tokens = [simulator, fusion], [token_file(site, name) for name in layout.names]
        if relayed:
            to, port = f"{LOOPBACK}:{site_port}", site_port + 2  # past the site's two
            vital.append(
                launcher.start("relay", to=to, port=port, delay=delay, jitter=jitter, loss=loss)
            )
            tokens = [_redirected(token, port) for token in tokens]
        audio = f"{LOOPBACK}:{audio_port}"
        host_clock = free_clocks and layout.outdoors
        others = [
            launcher.start(
                "node", token_file=token, simulator=audio, ceiling=ceiling, host_clock=host_clock
            )
            for token in tokens
        ]
        if free_clocks and not host_clock:
            others.append(launcher.start("calibrate", site=site, simulator=audio, wait=True))
        if http != options.OFF and (json or not sys.stdout.isatty()):  # else its live view has it
            _repeat_link(fusion, site, stop.is_due)
        _watch(fusion, vital, others, stop.is_due)


def _redirected(token: Path, port: int) -> Path:
    """A copy of a token file, whose node dials another port."""
    copy = token.with_suffix(".relayed")
    write_secret(copy, read_token(token).model_copy(update={"port": port}).to_line())
    return copy


def _checked_layout(name: str, nodes: int | None, sound: str | None) -> "Layout":
    """The scene's layout. What the simulator would refuse is refused here, before it starts."""
    from simulator.scene.config import BUILT_IN_SOUNDS, load_scene

    scene = load_scene(name)
    own = scene.layout()
    count = len(own.names) if nodes is None else nodes
    if not own.nodes_needed <= count <= MOST_NODES:
        raise InputError(
            f"The demo cannot run this scene on {count} nodes: give --nodes from "
            f"{own.nodes_needed} to {MOST_NODES}."
        )
    if sound is not None:
        scene = scene.with_source(0, sound=sound)
    for source in scene.sources:
        if source.sound not in BUILT_IN_SOUNDS:
            from simulator.signals.sounds import read_sound

            read_sound(Path(source.sound))
    return scene.with_microphone_count(nodes).layout()


def _repeat_link(fusion: Role, site: Path, should_stop: Callable[[], bool]) -> None:
    """Wait for the dashboard's link in the fusion center's log, which the user does not see."""
    while fusion.is_running() and not should_stop():
        for line in fusion.log.read_text(encoding="utf-8", errors="replace").split("\n")[:-1]:
            if line.startswith(options.LINK_LABEL):
                withheld = re.search(r"http://(\S+)/ \(", line)
                if withheld and sys.stderr.isatty():
                    line = options.LINK_LABEL + site_link(site, withheld[1])
                log.info("%s", line)
                return
        time.sleep(WATCH_INTERVAL_S)


def _watch(
    fusion: Role, vital: Sequence[Role], others: Sequence[Role], should_stop: Callable[[], bool]
) -> None:
    """Wait for the end, and let the fusion center print its summary. Others may fail."""
    from sonomesh.mqtt.broker import LABEL

    with fusion.log.open(encoding="utf-8", errors="replace") as unseen:
        while all(role.is_running() for role in vital) and not should_stop():
            for line in unseen.readlines():
                if line.startswith(LABEL):
                    log.info("%s", line.rstrip())
            time.sleep(WATCH_INTERVAL_S)
    fusion.stop()
    for failure in sorted({failure for role in others if (failure := role.failure())}):
        log.warning(failure)
    for role in vital:
        if failure := role.failure():
            raise SystemExit(failure)
