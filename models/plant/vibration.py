"""The vibration of a two-axis stage: a tone for each motor, noise, and transient ring-downs.

No recordings of such a stage are published, so this is a model. Its tones are those of the
collision paper's XXY stage, and its signatures follow the directions of that paper's Table 1.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

AXES = ("x", "y")
STEP_S = 0.001
"""The update interval of each tone's amplitude and frequency."""
REVERSAL_AMPLITUDES = (1.0, 3.0)
HARD_RAMP_AMPLITUDES = (0.5, 2.0)
IMPACT_AMPLITUDES = (2.0, 12.0)
"""The range of a log-uniform factor that multiplies the speed."""
RING_DOWN_DELAY_S = 0.005
_RING_DOWN_DURATION_S = 0.06
_TONE_DECAY_S, _FRAME_DECAY_S = 0.008, 0.003
_FRAME_GAIN, _CROSS_AXIS_GAIN = 0.7, 0.3
_FREQUENCY_TAU_S, _LEVEL_TAU_S, _COMMON_TAU_S = 0.01, 0.2, 1.0
_LEVEL_STD, _COMMON_STD = 0.1, 0.05
_NOISE_RATE_HZ = 10_000.0
_BATCH_STEPS = 200


@dataclass(frozen=True, slots=True)
class VibrationSpectrum:
    """A stage's vibration spectrum. The defaults are the reference stage's: tones Y, X1 and X2."""

    tones_hz: tuple[float, ...] = (850.0, 600.0, 700.0)
    tone_axes: tuple[int, ...] = (1, 0, 0)
    tone_gains: tuple[float, ...] = (1.0, 1.0, 1.0)
    signatures: tuple[tuple[float, ...], ...] = ((0.0, 0.55, -0.55), (-0.8, 0.0, 0.4))
    """For each axis, the change in each tone's log amplitude at a collision severity of 1."""
    frame_hz: float = 2400.0
    frequency_std_hz: float = 15.0
    noise: float = 0.5
    """White noise rms at a 10 kHz sample rate. Its density is independent of the rate."""
    gain: float = 1.0


class VibrationModel:
    """Renders a continuous signal block by block. Speeds are relative to the nominal speed."""

    def __init__(
        self, spectrum: VibrationSpectrum, rate_hz: float, rng: np.random.Generator
    ) -> None:
        self._spectrum = spectrum
        self._rate_hz = rate_hz
        self._rng = rng
        tone_count = len(spectrum.tones_hz)
        self._tones_hz, self._gains = np.array(spectrum.tones_hz), np.array(spectrum.tone_gains)
        self._axes, self._signatures = np.array(spectrum.tone_axes), np.array(spectrum.signatures)
        self.noise = spectrum.noise * float(np.sqrt(rate_hz / _NOISE_RATE_HZ))
        time_constants_s = np.array([_FREQUENCY_TAU_S, _LEVEL_TAU_S]).repeat(tone_count)
        step_decay = np.exp(-STEP_S / np.append(time_constants_s, _COMMON_TAU_S))
        self._decay = step_decay ** np.arange(1, _BATCH_STEPS + 1)[:, None]
        self._noise_gain = np.sqrt(1 - step_decay**2) / self._decay
        self._drift_state = rng.standard_normal(len(step_decay))
        self._drift_buffer = np.empty((0, 2 * tone_count))
        self._phase_cycles = rng.random(tone_count)
        self._step_count = self._sample_count = 0
        self._ring_downs: list[tuple[int, Floats]] = []

    @property
    def time_s(self) -> float:
        return self._step_count * STEP_S

    def add_ring_down(self, time_s: float, axis: int, amplitude: float) -> None:
        """Add a ring-down at `time_s`, or at the next sample if that time is already rendered."""
        first_index = max(int(np.ceil(time_s * self._rate_hz)), self._sample_count)
        age_s = np.arange(round(_RING_DOWN_DURATION_S * self._rate_hz)) / self._rate_hz
        frequencies_hz = np.append(self._tones_hz, self._spectrum.frame_hz)
        phases = self._rng.random((len(frequencies_hz), 1))
        sines = np.sin(2 * np.pi * (frequencies_hz[:, None] * age_s + phases))
        # The sensor's anti-aliasing filter removes everything from the Nyquist frequency up.
        sines[frequencies_hz >= self._rate_hz / 2] = 0
        axis_gains = np.where(self._axes == axis, 1, _CROSS_AXIS_GAIN)
        wave = np.exp(-age_s / _TONE_DECAY_S) * (axis_gains @ sines[:-1])
        wave += _FRAME_GAIN * np.exp(-age_s / _FRAME_DECAY_S) * sines[-1]
        self._ring_downs.append((first_index, amplitude * wave))

    def add_jerk_transient(self, time_s: float, axis: int, amplitudes: tuple[float, float]) -> None:
        delay_s = self._rng.uniform(0, RING_DOWN_DELAY_S)
        self.add_ring_down(time_s + delay_s, axis, self._rng.uniform(*amplitudes))

    def add_impact(self, time_s: float, axis: int, speed: float) -> None:
        gain = np.exp(self._rng.uniform(*np.log(IMPACT_AMPLITUDES)))
        self.add_ring_down(time_s, axis, abs(speed) * gain)

    def render_samples(self, velocities: Floats, severities: Floats) -> NDArray[np.float32]:
        """Return the next samples, given a row for each step and a column for each axis."""
        step_count, tone_count = len(velocities), len(self._axes)
        drift = self._sample_drift(step_count)
        speeds = np.abs(velocities).take(self._axes, axis=1)
        frequencies_hz = self._tones_hz * (0.96 + 0.04 * speeds) + drift[:, :tone_count]
        levels = np.exp(drift[:, tone_count:] + severities @ self._signatures)
        amplitudes = self._gains * (0.3 + 0.7 * speeds) * levels
        advance = frequencies_hz * STEP_S
        cycles = self._phase_cycles + advance.cumsum(axis=0)
        self._phase_cycles = cycles[-1] % 1
        first_index, samples_per_step = self._sample_count, self._rate_hz * STEP_S
        bounds = np.arange(self._step_count, self._step_count + step_count + 1) * samples_per_step
        edges = np.ceil(bounds - 1e-6).astype(np.int64)
        self._step_count, self._sample_count = self._step_count + step_count, int(edges[-1])
        # Single precision is several times faster, and is enough within one step.
        lengths = edges[1:] - edges[:-1]
        table = np.concatenate(((cycles - advance) % 1, advance, amplitudes), axis=1)
        per_sample = table.T.astype(np.float32).repeat(lengths, axis=1)
        start_cycles = per_sample[:tone_count]
        cycles_per_step = per_sample[tone_count : 2 * tone_count]
        sample_amplitudes = per_sample[2 * tone_count :]
        sample_offsets = np.arange(first_index, self._sample_count) - bounds[:-1].repeat(lengths)
        step_fraction = (sample_offsets / samples_per_step).astype(np.float32)
        phases = start_cycles + cycles_per_step * step_fraction
        signal = (sample_amplitudes * np.sin(2 * np.pi * phases)).sum(axis=0)
        signal += self.noise * self._rng.standard_normal(len(signal), np.float32)
        if self._ring_downs:
            self._apply_ring_downs(signal, first_index)
        return np.asarray(self._spectrum.gain * signal)

    def _apply_ring_downs(self, signal: NDArray[np.float32], first_index: int) -> None:
        for start, wave in self._ring_downs:
            low, high = max(start, first_index), min(start + len(wave), self._sample_count)
            if low < high:
                signal[low - first_index : high - first_index] += wave[low - start : high - start]
        self._ring_downs = [
            (start, wave)
            for start, wave in self._ring_downs
            if start + len(wave) > self._sample_count
        ]

    def _sample_drift(self, step_count: int) -> Floats:
        """Return a row for each step: every tone's frequency drift in Hz, then its log level."""
        missing_count, tone_count = step_count - len(self._drift_buffer), len(self._axes)
        if missing_count > 0:
            shape = (-(-missing_count // _BATCH_STEPS), *self._noise_gain.shape)
            batches = (self._rng.standard_normal(shape) * self._noise_gain).cumsum(axis=1)
            for batch in batches:
                batch += self._drift_state
                batch *= self._decay
                self._drift_state = batch[-1]
            unit = batches.reshape(-1, shape[2])
            levels = _LEVEL_STD * unit[:, tone_count:-1] + _COMMON_STD * unit[:, -1:]
            new_drift = np.hstack((self._spectrum.frequency_std_hz * unit[:, :tone_count], levels))
            self._drift_buffer = np.vstack((self._drift_buffer, new_drift))
        drift, self._drift_buffer = self._drift_buffer[:step_count], self._drift_buffer[step_count:]
        return drift
