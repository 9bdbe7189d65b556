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
from simulator.acoustics.open_air import LENGTH, OpenAir
from simulator.acoustics.shoebox import Shoebox
from simulator.scene.config import Scene
from simulator.scene.source import SceneSource
from simulator.signals.calls import PAUSE_S, call_spans
from simulator.signals.noise import Noise
from simulator.signals.sounds import LEVEL, LOOP_S, load_sound
from simulator.signals.waveforms import samples_in

BLOCK_SAMPLES = 4096  # 85 ms, for which a moving source's echoes are held
OVERLAP_SAMPLES = 512  # 11 ms of cross-fade between pieces
FADE_IN = np.sin(np.pi / 2 * (np.arange(OVERLAP_SAMPLES) + 0.5) / OVERLAP_SAMPLES) ** 2
KNOT_SAMPLES = 128  # a walk is taken as straight over this long: 3 mm at 1 m/s
BAND_SHARES = (0.025, 0.975)  # of a sound's energy lie below the two ends of its band

Acoustics = Shoebox | FurnishedRoom | FurnishedBuilding


def acoustics(scene: Scene, source: SceneSource, time_s: float = 0.0) -> Acoustics:
    """The model that gives this source's impulse responses, to the microphones at this time."""
    if scene.furnishing is None:
        return Shoebox(scene, source.facing, time_s)
    if isinstance(scene.room, Building):
        return FurnishedBuilding(scene, scene.room, scene.furnishing, source, time_s)
    receivers = Receivers.of(scene, source, time_s)
    return FurnishedRoom(scene, scene.furnishing, receivers, source.facing)


def source_sound(scene: Scene, index: int) -> Floats:
    """One loop of what a source plays."""
    source = scene.sources[index]
    needed_s = scene.duration_s and scene.duration_s + source.offset_s
    return load_sound(source.sound, scene.random(f"sound {index}"), needed_s)


def emitted(source: SceneSource, sound: Floats, first_sample: int, window: Floats) -> Floats:
    """What a source plays from `first_sample` on, times the window."""
    samples = first_sample + np.arange(len(window))
    gains = window * source.envelope(samples / SAMPLE_RATE)
    in_loop = (samples + samples_in(source.offset_s)) % len(sound)
    return np.asarray(sound[in_loop] * gains * 10 ** (source.gain_db / 20), np.float32)


class OutdoorEmitter:
    """One source in the open. The air has changed after each of its silences."""

    def __init__(
        self, source: SceneSource, sound: Floats, air: OpenAir, convolver: Convolver
    ) -> None:
        self.source, self.sound, self._air, self._convolver = source, sound, air, convolver
        self._position: Floats | None = None
        self._sounded = 0

    def reference_power(self, noise: Noise) -> float:
        """For noise at 0 dB: as loud, in its band, as its calls are at the median microphone."""
        _, response = self._air.response(self.source.waypoints[0])
        calls = [self.sound[first:end] for first, end in call_spans(self.sound)]
        heard = signal.oaconvolve(response, np.concatenate(calls)[None, : LOOP_S * SAMPLE_RATE])
        hz, density = signal.periodogram(heard, SAMPLE_RATE, detrend=False)
        middle = density[density.sum(axis=1).argsort()[(len(density) - 1) // 2]].cumsum()
        low_hz, high_hz = np.interp(BAND_SHARES, middle / middle[-1], hz)
        power = middle[-1] * SAMPLE_RATE / (heard.shape[1] - LENGTH + 1)
        return float(
            power * 10 ** (self.source.gain_db / 10) / noise.power_between(low_hz, high_hz)
        )

    def emit(self, first_sample: int, window: Floats) -> None:
        """Give the convolver what the microphones hear of one piece, from `first_sample` on."""
        if not (piece := emitted(self.source, self.sound, first_sample, window)).any():
            return
        [position] = self.source.positions(np.array([first_sample / SAMPLE_RATE]))
        has_paused = first_sample - self._sounded > samples_in(PAUSE_S)
        if has_paused or self._position is None or not np.array_equal(position, self._position):
            self._position, (silent, response) = position, self._air.response(position)
            block = self._convolver.block_samples
            self._blocks, rest = np.divmod(silent, block)
            rows = [np.pad(row, (n, block - n)) for row, n in zip(response, rest, strict=True)]
            self._transfer = self._convolver.transfer(np.array(rows))
        self._sounded = first_sample
        self._convolver.add_late(piece, self._transfer, self._blocks)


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
        if not (piece := emitted(self.source, self.sound, first_sample, window)).any():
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
            left = np.interp(samples, arrivals, knots)
            sound = ndimage.map_coordinates(spline, [left], order=5, prefilter=False)
            channel[samples] += sound * np.interp(samples, arrivals, gain)
        return heard


class Renderer:
    """Gives a scene's blocks in order. `sample` is the number of the next block's first."""

    def __init__(self, scene: Scene, block_samples: int = BLOCK_SAMPLES) -> None:
        self.scene = scene
        self.sample = 0
        self._block_samples = block_samples
        self._emitters: list[Emitter | OutdoorEmitter] = []
        channels = len(scene.true_microphones())
        self._convolver = Convolver(channels, block_samples, block_samples + OVERLAP_SAMPLES)
        self._noise = Noise(scene.noise, channels, scene.random("noise"))
        self.change(scene)
        # Measured once, because a room's noise does not follow its sources.
        self._signal_power = self._reference_power() or LEVEL**2

    def _reference_power(self) -> float:
        if self._emitters and isinstance(first := self._emitters[0], OutdoorEmitter):
            return first.reference_power(self._noise)
        return sum(each.mean_power() for each in self._emitters if isinstance(each, Emitter))

    def change(self, scene: Scene) -> None:
        """Go on with other sources, RT60 or SNR. Earlier sound reverberates on."""
        now_s = self.sample / SAMPLE_RATE
        self._moves = scene.moves_until(now_s)
        self._emitters = [self._emitter(scene, index, now_s) for index in range(len(scene.sources))]
        self.scene = scene

    def _emitter(self, scene: Scene, index: int, now_s: float) -> Emitter | OutdoorEmitter:
        source, sound = scene.sources[index], self._sound(scene, index)
        if scene.outdoors is None:
            return Emitter(source, sound, acoustics(scene, source, now_s), self._convolver)
        air = OpenAir(scene, scene.outdoors, f"air {index}", now_s)
        return OutdoorEmitter(source, sound, air, self._convolver)

    def _sound(self, scene: Scene, index: int) -> Floats:
        source = scene.sources[index]
        if index < len(self._emitters) and self._emitters[index].source.sound == source.sound:
            return self._emitters[index].sound
        return source_sound(scene, index)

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
