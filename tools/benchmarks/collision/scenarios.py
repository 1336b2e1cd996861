"""Generates vibration data of simulated two-axis stages, with and without collisions."""

from dataclasses import dataclass, replace

import numpy as np

from models.arrays import FloatArray
from models.collision.segments import NORMAL_LABEL, WINDOW_S, VibrationSegment
from models.plant.vibration import (
    AXES,
    HARD_RAMP_AMPLITUDES,
    REVERSAL_AMPLITUDES,
    STEP_S,
    VibrationModel,
    VibrationSpectrum,
)

LABELS = (NORMAL_LABEL, *AXES)
SEVERITY_RANGE = (0.2, 1.0)
_ONSET_STEPS = 10
_SOFT_RAMP_STEPS = 200
_HARD_RAMP_STEPS = 20
_CHUNK_STEPS = 4000
_MIN_COLLISION_SPEED = 0.5
"""As a fraction of the nominal speed."""

ALTERNATE_SPECTRUM = VibrationSpectrum(
    tones_hz=(1310.0, 420.0, 930.0, 1720.0),
    tone_axes=(1, 0, 0, 1),
    tone_gains=(0.8, 1.2, 1.0, 0.7),
    signatures=((0.0, -0.7, 0.55, 0.25), (0.65, 0.2, 0.0, -0.7)),
    frame_hz=3100.0,
    gain=0.2,
)
ALTERNATE_RATE_HZ = 8000.0


@dataclass(frozen=True, slots=True)
class VibrationScenario:
    spectrum: VibrationSpectrum = VibrationSpectrum()
    rate_hz: float = 10_000.0
    variable_speed: bool = False
    """Whether the axes ramp and reverse. Otherwise both run at the nominal speed."""
    impacts: bool = False
    """Whether a collision starts with an impact. Otherwise it is rubbing only."""

    def sample_variant(self, rng: np.random.Generator) -> "VibrationScenario":
        """Return a copy with a random overall gain and random tone gains."""
        gain = float(np.exp(rng.uniform(np.log(0.7), np.log(1.4))))
        gains = tuple(rng.uniform(0.9, 1.1, len(self.spectrum.tones_hz)).tolist())
        return replace(self, spectrum=replace(self.spectrum, gain=gain, tone_gains=gains))


@dataclass(frozen=True, slots=True)
class CollisionCase:
    segment: VibrationSegment
    axis: str
    onset_s: float
    severity: float


def generate_labelled_windows(
    scenario: VibrationScenario, label: str, window_count: int, rng: np.random.Generator
) -> VibrationSegment:
    """Return a constant-speed run. A collision label gets a random severity per window."""
    step_count = round(WINDOW_S / STEP_S)
    severities = np.zeros((window_count * step_count, len(AXES)))
    if label != NORMAL_LABEL:
        sampled = rng.uniform(*SEVERITY_RANGE, window_count).repeat(step_count)
        padded = np.concatenate((np.full(_ONSET_STEPS - 1, sampled[0]), sampled))
        ramp = np.full(_ONSET_STEPS, 1 / _ONSET_STEPS)
        severities[:, AXES.index(label)] = np.convolve(padded, ramp, "valid")
    vibration = VibrationModel(scenario.spectrum, scenario.rate_hz, rng)
    samples = _render_samples(vibration, np.ones_like(severities), severities)
    return VibrationSegment(samples, scenario.rate_hz)


def simulate_normal_run(
    scenario: VibrationScenario, duration_s: float, rng: np.random.Generator
) -> VibrationSegment:
    vibration = VibrationModel(scenario.spectrum, scenario.rate_hz, rng)
    velocities = _plan_velocities(scenario, vibration, duration_s, rng)
    return _build_segment(scenario, vibration, velocities, np.zeros_like(velocities))


def simulate_collision_run(
    scenario: VibrationScenario, axis: str, after_s: float, rng: np.random.Generator
) -> CollisionCase:
    """Return a run with a collision on `axis` after 2 to 3 s, which continues for `after_s`."""
    axis_index = AXES.index(axis)
    while True:
        onset_s = rng.uniform(2, 3)
        onset_step = int(onset_s / STEP_S)
        vibration = VibrationModel(scenario.spectrum, scenario.rate_hz, rng)
        velocities = _plan_velocities(scenario, vibration, onset_s + after_s, rng)
        if abs(velocities[onset_step, axis_index]) >= _MIN_COLLISION_SPEED:
            break
    severity = rng.uniform(*SEVERITY_RANGE)
    severities = np.zeros_like(velocities)
    ramp = (np.arange(len(velocities)) - onset_step) / _ONSET_STEPS
    severities[:, axis_index] = severity * np.clip(ramp, 0, 1)
    if scenario.impacts:
        vibration.add_impact(onset_s, axis_index, velocities[onset_step, axis_index])
    segment = _build_segment(scenario, vibration, velocities, severities)
    return CollisionCase(segment, axis, onset_s, severity)


def _plan_velocities(
    scenario: VibrationScenario,
    vibration: VibrationModel,
    duration_s: float,
    rng: np.random.Generator,
) -> FloatArray:
    """Return random velocity profiles, and add their jerk transients to `vibration`."""
    step_count = round(duration_s / STEP_S)
    velocities = np.ones((step_count, len(AXES)))
    if not scenario.variable_speed:
        return velocities
    for axis in range(len(AXES)):
        knots, values = [0], [rng.choice([-1, 1]) * rng.uniform(0.5, 1.3)]
        while knots[-1] < step_count:
            start_step = knots[-1] + round(rng.uniform(0.5, 2) / STEP_S)
            start_velocity = values[-1]
            end_velocity = np.sign(start_velocity) * rng.uniform(0.5, 1.3)
            if rng.random() < 0.3:
                end_velocity = -end_velocity
            ramp_steps = _HARD_RAMP_STEPS if rng.random() < 0.25 else _SOFT_RAMP_STEPS
            knots += [start_step, start_step + ramp_steps]
            values += [start_velocity, end_velocity]
            if start_velocity * end_velocity < 0:
                steps_to_reversal = ramp_steps * start_velocity / (start_velocity - end_velocity)
                reversal_s = (start_step + steps_to_reversal) * STEP_S
                vibration.add_jerk_transient(reversal_s, axis, REVERSAL_AMPLITUDES)
            if ramp_steps == _HARD_RAMP_STEPS:
                for knot in knots[-2:]:
                    vibration.add_jerk_transient(knot * STEP_S, axis, HARD_RAMP_AMPLITUDES)
        velocities[:, axis] = np.interp(np.arange(step_count), knots, values)
    return velocities


def _render_samples(
    vibration: VibrationModel, velocities: FloatArray, severities: FloatArray
) -> np.ndarray:
    chunks = []
    for start in range(0, len(velocities), _CHUNK_STEPS):
        steps = slice(start, start + _CHUNK_STEPS)
        chunks.append(vibration.render_samples(velocities[steps], severities[steps]))
    return np.concatenate(chunks)[None]


def _build_segment(
    scenario: VibrationScenario,
    vibration: VibrationModel,
    velocities: FloatArray,
    severities: FloatArray,
) -> VibrationSegment:
    times_s = np.arange(len(velocities)) * STEP_S
    motion = np.column_stack((times_s, velocities))
    samples = _render_samples(vibration, velocities, severities)
    return VibrationSegment(samples, scenario.rate_hz, motion)
