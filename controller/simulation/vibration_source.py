"""A simulated accelerometer whose signal follows the true motion of the simulated stage."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from controller.simulation.settings import VibrationSettings
from drivers.simulated.accelerometers import SimulatedAdxl345, SimulatedIis3dwb
from drivers.simulated.clock import SimulatedClock
from models.plant.stage import StagePlant
from models.plant.vibration import (
    HARD_RAMP_AMPLITUDES,
    REVERSAL_AMPLITUDES,
    STEP_S,
    VibrationModel,
    VibrationSpectrum,
)

_STEP_NS = round(STEP_S * 1e9)
_DIRECTION = np.array([0.8, 0.48, 0.36], np.float32)
_GRAVITY_G = np.array([0, 0, 1], np.float32)
# Removes the component along _DIRECTION from 3-axis noise, because the signal already has noise.
_TRANSVERSE_PROJECTION = np.eye(3, dtype=np.float32) - np.outer(_DIRECTION, _DIRECTION)
_BACKLASH_MM = 0.01
_RAMP_STEPS = 8
# The accelerations at which a hard ramp starts and ends, in nominal speeds per second.
_HARD_RAMP_THRESHOLDS = (20.0, 10.0)
_LOCAL_AXIS = 0


class VibrationSource:
    """The simulated axis is X in the two-axis vibration model, and Y is stationary."""

    def __init__(
        self,
        settings: VibrationSettings,
        chip: str,
        stage: StagePlant,
        clock: SimulatedClock,
        seed: int,
    ) -> None:
        self.chip = (
            SimulatedAdxl345() if chip == "adxl345" else SimulatedIis3dwb(settings.rate_trim)
        )
        self.chip.source = self._read_new_samples
        # A separate random stream, so that enabling the accelerometer changes no other noise.
        self._rng = np.random.default_rng([seed, 1])
        self.vibration = VibrationModel(VibrationSpectrum(), self.chip.rate_hz, self._rng)
        self._settings = settings
        self._stage = stage
        self._clock = clock
        self._start_ns = clock.time_ns
        self._steps: list[tuple[float, float, float, float]] = []
        """The X and Y speeds and the X and Y rubbing severities of each unrendered step."""
        self._pending_samples = np.empty((0, 3), np.float32)
        self._delivered_count = 0
        self._speeds = deque([0.0] * _RAMP_STEPS, _RAMP_STEPS)
        self._direction, self._extremum_mm = 1.0, stage.motor_mm
        self._ramping = self._in_contact = False
        self._sample_stage()

    @property
    def time_s(self) -> float:
        return (self._clock.time_ns - self._start_ns) * 1e-9

    def _sample_stage(self) -> None:
        stage, settings, vibration = self._stage, self._settings, self.vibration
        speed = stage.velocity_mm_s / settings.usual_mm_s
        advance_mm = self._direction * (stage.motor_mm - self._extremum_mm)
        if advance_mm < -_BACKLASH_MM:
            self._direction = -self._direction
            vibration.add_jerk_transient(self.time_s, _LOCAL_AXIS, REVERSAL_AMPLITUDES)
        if not -_BACKLASH_MM <= advance_mm <= 0:
            self._extremum_mm = stage.motor_mm
        acceleration = abs(speed - self._speeds[0]) / (_RAMP_STEPS * STEP_S)
        if (acceleration > _HARD_RAMP_THRESHOLDS[self._ramping]) != self._ramping:
            self._ramping = not self._ramping
            vibration.add_jerk_transient(self.time_s, _LOCAL_AXIS, HARD_RAMP_AMPLITUDES)
        if stage.contact_n and not self._in_contact:
            vibration.add_impact(self.time_s, _LOCAL_AXIS, self._speeds[-1])
        self._in_contact = bool(stage.contact_n)
        self._speeds.append(speed)
        severity = min(abs(stage.contact_n) / settings.full_rub_n, 1.0)
        self._steps.append((speed, 0.0, severity, 0.0))
        self._clock.schedule_at(self._clock.time_ns + _STEP_NS, self._sample_stage)

    def _read_new_samples(self) -> NDArray[np.float32]:
        if self._steps:
            steps, self._steps = np.array(self._steps), []
            signal = self.vibration.render_samples(steps[:, :2], steps[:, 2:])
            noise = self._rng.standard_normal((len(signal), 3), np.float32) @ _TRANSVERSE_PROJECTION
            acceleration = signal[:, None] * _DIRECTION + self.vibration.noise * noise
            new_samples = self._settings.tone_g * acceleration + _GRAVITY_G
            self._pending_samples = np.concatenate((self._pending_samples, new_samples))
        due_count = int(self.time_s * self.chip.rate_hz) - self._delivered_count
        samples = self._pending_samples[:due_count]
        self._pending_samples = self._pending_samples[due_count:]
        self._delivered_count += len(samples)
        return samples
