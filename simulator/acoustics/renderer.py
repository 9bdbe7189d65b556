"""Renders a scene's microphone signals block by block, by overlap-add, with no I/O and no clock.

Each source's signal is cut into cross-faded pieces, and each piece is convolved with the impulse
responses from where it was emitted. So a still source gives exactly one long convolution, and no
change of position, sound or room makes a click.
"""

import numpy as np
from scipy import fft, ndimage, signal

from protocol.arrays import Floats, Integers
from protocol.building import Building
from protocol.codec.encoding import SAMPLE_RATE
from simulator.acoustics.convolution import Convolver
from simulator.acoustics.furnished.building import FurnishedBuilding
from simulator.acoustics.furnished.direct import Receivers
from simulator.acoustics.furnished.room import FurnishedRoom
from simulator.acoustics.shoebox import Shoebox
from simulator.scene.config import Scene
from simulator.scene.source import SceneSource
from simulator.signals.noise import Noise
from simulator.signals.sounds import LEVEL, load_sound
from simulator.signals.waveforms import samples_in

BLOCK_SAMPLES = 4096  # 85 ms, for which a moving source's echoes are held
OVERLAP_SAMPLES = 512  # 11 ms of cross-fade between pieces
FADE_IN = np.sin(np.pi / 2 * (np.arange(OVERLAP_SAMPLES) + 0.5) / OVERLAP_SAMPLES) ** 2
KNOT_SAMPLES = 128  # a walk is taken as straight over this long: 3 mm at 1 m/s

Acoustics = Shoebox | FurnishedRoom | FurnishedBuilding


def acoustics(scene: Scene, source: SceneSource, time_s: float = 0.0) -> Acoustics:
    """The model that gives this source's impulse responses, to the microphones at this time."""
    if scene.furnishing is None:
        return Shoebox(scene, source.facing, time_s)
    if isinstance(scene.room, Building):
        return FurnishedBuilding(scene, scene.room, scene.furnishing, source, time_s)
    receivers = Receivers.of(scene, source, time_s)
    return FurnishedRoom(scene, scene.furnishing, receivers, source.facing)


class Emitter:
    """One source in one room."""

    def __init__(
        self, source: SceneSource, sound: Floats, room: Acoustics, convolver: Convolver
    ) -> None:
        self.source, self.sound, self._room, self._convolver = source, sound, room, convolver
        self._position: Floats | None = None  # a response is costly, so a silent source gets none

    def _move_to(self, position: Floats) -> Floats:
        """Gives the responses from there."""
        self._position, late = position, self._room.late(position)
        self._late = late if self.source.speed_m_s else 0  # only a walker needs it again
        response = self._room.early(position) + late
        self._transfer = self._convolver.transfer(response)
        return response

    def mean_power(self) -> float:
        """Of the whole sound from its first position, averaged over the microphones."""
        response = self._move_to(self.source.waypoints[0])
        length = fft.next_fast_len(max(response.shape[1], BLOCK_SAMPLES), real=True)
        segment = min(len(self.sound), BLOCK_SAMPLES)
        hz, density = signal.welch(self.sound, SAMPLE_RATE, nperseg=segment, detrend=False)
        weights = np.interp(fft.rfftfreq(length, 1 / SAMPLE_RATE), hz, density)
        gains = np.mean(abs(fft.rfft(response, length)) ** 2, axis=0)
        return float(
            np.average(gains, weights=weights) * LEVEL**2 * 10 ** (self.source.gain_db / 10)
        )

    def emit(self, first_sample: int, window: Floats) -> None:
        """Give the convolver what the microphones hear of one piece, from `first_sample` on."""
        samples = first_sample + np.arange(len(window))
        gains = window * self.source.envelope(samples / SAMPLE_RATE)
        in_loop = (samples + samples_in(self.source.offset_s)) % len(self.sound)
        piece = (self.sound[in_loop] * gains * 10 ** (self.source.gain_db / 20)).astype(np.float32)
        if not piece.any():
            return

        knots = np.arange(0, len(piece) + KNOT_SAMPLES, KNOT_SAMPLES)
        positions = self.source.positions((first_sample + knots) / SAMPLE_RATE)
        middle = positions[len(knots) // 2]
        if self.source.speed_m_s and np.ptp(positions, axis=0).any():
            if not self._was_in_room_of(middle):
                self._move_to(middle)
            # The late echoes are diffuse and costly, so a walker keeps those of its last stop.
            echoes = self._room.early(middle, first_order=1) + self._late
            self._convolver.add(piece, self._convolver.transfer(echoes))
            self._convolver.add_heard(self._moving_direct_path(piece, knots, positions))
            return
        if self._position is None or not np.array_equal(middle, self._position):
            self._move_to(middle)
        self._convolver.add(piece, self._transfer)

    def _was_in_room_of(self, position: Floats) -> bool:
        if self._position is None or not isinstance(self._room, FurnishedBuilding):
            return self._position is not None
        return self._room.room_at(self._position) == self._room.room_at(position)

    def _moving_direct_path(self, piece: Floats, knots: Integers, positions: Floats) -> Floats:
        """Each heard sample is the piece at the instant it left the source, with Doppler shift."""
        delays, gains = self._room.direct(positions)
        coloured = self._room.coloured(piece, positions[len(knots) // 2])
        splines = ndimage.spline_filter1d(coloured, order=5)
        heard = np.zeros((len(delays), int(knots[-1] + delays.max())), np.float32)
        for channel, spline, arrivals, gain in zip(
            heard, splines, knots + delays, gains, strict=True
        ):
            samples = np.arange(int(arrivals[0]) + 1, int(arrivals[-1]))
            emitted = np.interp(samples, arrivals, knots)
            sound = ndimage.map_coordinates(spline, [emitted], order=5, prefilter=False)
            channel[samples] += sound * np.interp(samples, arrivals, gain)
        return heard


class Renderer:
    """Gives a scene's blocks in order. `sample` is the number of the next block's first."""

    def __init__(self, scene: Scene, block_samples: int = BLOCK_SAMPLES) -> None:
        self.scene = scene
        self.sample = 0
        self._block_samples = block_samples
        self._emitters: list[Emitter] = []
        channels = len(scene.true_microphones())
        self._convolver = Convolver(channels, block_samples, block_samples + OVERLAP_SAMPLES)
        self._noise = Noise(scene.noise, channels, scene.random("noise"))
        self.change(scene)
        # Measured once, because a room's noise does not follow its sources.
        self._signal_power = sum(emitter.mean_power() for emitter in self._emitters) or LEVEL**2

    def change(self, scene: Scene) -> None:
        """Go on with other sources, RT60 or SNR. Earlier sound reverberates on."""
        now_s = self.sample / SAMPLE_RATE
        self._moves = scene.moves_until(now_s)
        self._emitters = [
            Emitter(
                source, self._sound(scene, index), acoustics(scene, source, now_s), self._convolver
            )
            for index, source in enumerate(scene.sources)
        ]
        self.scene = scene

    def _sound(self, scene: Scene, index: int) -> Floats:
        source = scene.sources[index]
        if index < len(self._emitters) and self._emitters[index].source.sound == source.sound:
            return self._emitters[index].sound
        needed_s = scene.duration_s and scene.duration_s + source.offset_s
        return load_sound(source.sound, scene.random(f"sound {index}"), needed_s)

    def render(self) -> Floats:
        """The next block, `(channels, block_samples)` in float32."""
        if self.scene.moves_until(self.sample / SAMPLE_RATE) != self._moves:
            self.change(self.scene)
        length = self._block_samples
        window = np.concatenate([np.ones(length), 1 - FADE_IN])
        if self.sample:
            window[:OVERLAP_SAMPLES] = FADE_IN
        for emitter in self._emitters:
            emitter.emit(self.sample, window)
        block = self._convolver.next_block()
        self.sample += length
        return self._noise.added(block, self._signal_power, self.scene.snr_db)
