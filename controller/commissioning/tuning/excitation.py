"""The first identification step: sine bursts of rising force, until the stage slides."""

import math
from typing import NamedTuple

import numpy as np

from controller.commissioning.tuning.experiment_runner import ExperimentRunner
from controller.commissioning.tuning.plan import TuningPlan
from controller.core.control_settings import ControlSettings
from controller.errors import HallservoError
from models.control.mechanics import MechanicalParameters, fit_sine_burst
from models.control.motion_segment import MotionSegment

_BURST_HZ = 20.0
_CYCLE_COUNT = 4
_REPEAT_COUNT = 8
_MIN_TICKS_PER_CYCLE = 30
_STROKE_MM = 0.15
_MOTION_ONSET_MM = 0.025
_MAX_DRIFT_MM = 0.3
_CREEP_MM = 0.02
_MAX_BIAS_UPDATES = 20
# Creep that grows by this ratio under an opposing bias force indicates reversed polarity.
_REVERSED_CREEP_RATIO = 1.3
# Each increment is a fraction of limits.force_n plus a fraction of the current amplitude.
_STEP_FRACTION_OF_LIMIT = 0.015
_GROWTH_FRACTION = 0.1
_MAX_STEP_N = 0.05


class ReversedPolarityError(Exception):
    """The stage moves against the force."""


class BurstIdentification(NamedTuple):
    mechanics: MechanicalParameters
    burst: MotionSegment
    frequency_hz: float
    noise_mm: float


def _compute_stroke_mm(segment: MotionSegment, frequency_hz: float) -> float:
    """Return the peak-to-peak amplitude of the position at `frequency_hz`."""
    window = np.hanning(len(segment.measured_mm))
    windowed_mm = window * (segment.measured_mm - segment.measured_mm.mean())
    phasor = np.exp(2j * np.pi * frequency_hz * segment.time_s)
    return float(4 * abs(windowed_mm @ phasor) / window.sum())


def _compute_creep_mm(segment: MotionSegment) -> float:
    return float(segment.measured_mm[-1] - segment.measured_mm[0])


class _LoadCompensator:
    """Adapts a bias `force_n` that cancels the creep of a constant load under excitation."""

    def __init__(self, step_n: float) -> None:
        self.force_n = 0.0
        self._step_n = step_n
        self._update_count = 0
        self._previous_creep_mm = 0.0

    def update_bias(self, segment: MotionSegment) -> bool:
        """Return whether the bias has changed, in which case the burst must be repeated."""
        creep_mm, previous_mm = _compute_creep_mm(segment), self._previous_creep_mm
        self._previous_creep_mm = 0.0
        direction = math.copysign(1, creep_mm)
        has_drifted = direction * segment.error_mm[-1] > _MAX_DRIFT_MM / 3
        if not has_drifted or abs(creep_mm) < _CREEP_MM or self._update_count == _MAX_BIAS_UPDATES:
            return False
        if 0 < _REVERSED_CREEP_RATIO * direction * previous_mm < abs(creep_mm) - _CREEP_MM / 2:
            raise ReversedPolarityError
        # The first update is small, because the polarity may be reversed.
        step_count = min(abs(creep_mm) / _CREEP_MM, 3 if self._update_count else 0.5)
        self.force_n -= direction * step_count * self._step_n
        self._update_count += 1
        self._previous_creep_mm = creep_mm
        return True


def _compute_increment_n(plan: TuningPlan, force_n: float, stroke_mm: float) -> float:
    increment_n = _compute_force_step_n(plan) + _GROWTH_FRACTION * force_n
    if stroke_mm > _MOTION_ONSET_MM:
        return increment_n * math.sqrt(_compute_initial_hz(plan) / _BURST_HZ) / 2
    return increment_n * (1.5 if stroke_mm < _MOTION_ONSET_MM / 3 else 1)


def _excite_until_sliding(
    runner: ExperimentRunner,
    plan: TuningPlan,
    frequency_hz: float,
    force_n: float,
    max_force_n: float,
) -> list[MotionSegment]:
    """Return repetitions of the first burst that causes sliding, or [] if `max_force_n` fails."""
    cycles = np.arange(0, _CYCLE_COUNT, frequency_hz * plan.period_s)
    # Ramping up and down over one cycle each leaves a free mass at its start position.
    envelope = np.minimum(np.minimum(cycles, _CYCLE_COUNT - cycles), 1)
    burst = np.sin(np.pi / 2 * envelope) ** 2 * np.sin(2 * np.pi * cycles)
    compensator = _LoadCompensator(_compute_force_step_n(plan))
    while True:
        segment = runner.record_excitation(compensator.force_n + force_n * burst)
        stroke_mm = _compute_stroke_mm(segment, frequency_hz)
        if compensator.update_bias(segment):
            continue
        if stroke_mm > _STROKE_MM or np.ptp(segment.measured_mm) > _MAX_DRIFT_MM:
            # Repetitions average out position noise, which would bias the mass estimate.
            segments = [segment]
            while (
                len(segments) < _REPEAT_COUNT
                and abs(sum(map(_compute_creep_mm, segments))) < _MAX_DRIFT_MM
            ):
                segments.append(runner.record_excitation(compensator.force_n + force_n * burst))
            return segments
        if force_n >= max_force_n:
            return []
        force_n = min(force_n + _compute_increment_n(plan, force_n, stroke_mm), max_force_n)


def _compute_initial_hz(plan: TuningPlan) -> float:
    return min(_BURST_HZ, 1 / (_MIN_TICKS_PER_CYCLE * plan.period_s))


def _compute_force_step_n(plan: TuningPlan) -> float:
    return min(_STEP_FRACTION_OF_LIMIT * plan.force_n, _MAX_STEP_N)


def identify_with_bursts(runner: ExperimentRunner, plan: TuningPlan) -> BurstIdentification:
    frequency_hz = _compute_initial_hz(plan)
    # Lower than the default gains, unless the loop must hold a load when the brake releases.
    low_gains = ControlSettings(0.3 * frequency_hz / _BURST_HZ, 0.0, 0.004, 100.0)
    if plan.holding_brake:
        low_gains = ControlSettings(load_n=plan.load_n, holding_brake=True)
    max_force_n = 0.95 * plan.force_n - abs(low_gains.load_n)
    force_n = _compute_force_step_n(plan)
    with runner.enable_with_gains(low_gains):
        for _ in range(3):
            if segments := _excite_until_sliding(runner, plan, frequency_hz, force_n, max_force_n):
                break
            # A heavy stage moves further at a lower frequency.
            frequency_hz, force_n = frequency_hz / 2, max_force_n / 2
        else:
            raise HallservoError(
                f"The stage does not slide under {max_force_n:.3g} N. Check for a jam or an "
                "engaged brake, check drive.rated_force_n, or raise limits.force_n."
            )
    burst = MotionSegment.average_segments(segments)
    mechanics, is_reversed = fit_sine_burst(burst, frequency_hz)
    if is_reversed:
        raise ReversedPolarityError
    if not mechanics.mass_kg:
        raise HallservoError(
            "The stage's motion does not fit a mass with friction. Check that nothing touches "
            "it, and that the magnet and the sensors are fixed firmly."
        )
    return BurstIdentification(mechanics, burst, frequency_hz, segments[0].estimate_noise_mm())
