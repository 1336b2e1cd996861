"""A steady-state Kalman filter of position, velocity and acceleration.

Its position is the one that is reported and monitored. The control law uses the raw measurement.
"""

import math
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from controller.core.settings import AxisParameters
from models.control.filters import MAX_DELAY_TICKS, compute_delay_ticks, compute_low_pass_alpha
from models.fusion import compute_kalman_update

# The bandwidth is low, except for a short time after the filtered innovation exceeds a threshold.
_LOW_BANDWIDTH_HZ, _HIGH_BANDWIDTH_HZ = 25.0, 70.0
_HIGH_BANDWIDTH_DURATION_NS = 15_000_000
_INNOVATION_FILTER_HZ = 50.0
_INNOVATION_THRESHOLD_SIGMAS = 4.0
# The estimate is clamped to within this many noise sigmas of the measurement.
_MAX_RESIDUAL_SIGMAS = 4.0
_NOISE_FILTER_HZ = 1.0
_MIN_NOISE_MM = 0.0005
# The mean absolute difference of two independent normal samples, in sigmas.
_MEAN_ABS_DIFFERENCE_SIGMAS = 2 / math.sqrt(math.pi)
# The Riccati iteration has converged after this many radians at the filter's bandwidth.
_SETTLING_RADIANS = 12


@dataclass
class StateEstimatorState:
    time_ns: int = 0
    position_mm: float = 0.0
    velocity_mm_s: float = 0.0
    acceleration_mm_s2: float = 0.0
    net_forces_n: list[float] = field(default_factory=list)
    """Each command minus its load force, newest first. Empty while the force is unknown."""
    innovation_mm: float = 0.0
    filtered_innovation_mm: float = 0.0
    noise_mm: float = 0.002
    high_bandwidth_until_ns: int = 0


@cache
def _compute_steady_state_gains(bandwidth_hz: float, dt: float) -> tuple[float, float, float]:
    """Return the Kalman gains for white jerk noise that is scaled to give `bandwidth_hz`."""
    angle = 2 * math.pi * bandwidth_hz * dt
    # Time is counted in ticks here, which keeps the covariance well conditioned.
    transition = np.array([[1, 1, 1 / 2], [0, 1, 1], [0, 0, 1]])
    noise_input = np.array([[1 / 6], [1 / 2], [1]]) * angle**3
    covariance = np.zeros((3, 3))
    for _ in range(20 + math.ceil(_SETTLING_RADIANS / angle)):
        prior = transition @ covariance @ transition.T + noise_input @ noise_input.T
        gain, covariance = compute_kalman_update(prior, np.eye(1, 3), np.eye(1))
    return gain.item(0), gain.item(1) / dt, gain.item(2) / dt**2


class StateEstimator:
    def __init__(self, parameters: AxisParameters, period_ns: int) -> None:
        self._period_s = dt = period_ns * 1e-9
        self._low_bandwidth_gains = _compute_steady_state_gains(_LOW_BANDWIDTH_HZ, dt)
        self._high_bandwidth_gains = _compute_steady_state_gains(_HIGH_BANDWIDTH_HZ, dt)
        filter_gain = compute_low_pass_alpha(_INNOVATION_FILTER_HZ, dt)
        self._innovation_filter_gain = filter_gain
        noise_attenuation = math.sqrt(filter_gain / (2 - filter_gain))
        self._threshold_sigmas = _INNOVATION_THRESHOLD_SIGMAS * noise_attenuation
        self._noise_filter_gain = compute_low_pass_alpha(_NOISE_FILTER_HZ, dt)
        self.state = StateEstimatorState()
        self.set_parameters(parameters)

    @property
    def position_mm(self) -> float:
        return self.state.position_mm

    @property
    def velocity_mm_s(self) -> float:
        return self.state.velocity_mm_s

    def set_parameters(self, parameters: AxisParameters) -> None:
        gains = parameters.control
        self._mm_s2_per_n = 1e3 / gains.mass_kg if gains.mass_kg else 0.0
        self._delay_index = compute_delay_ticks(gains.delay_s, self._period_s) - 1
        self.state.net_forces_n = []

    def reset_state(self, time_ns: int, position_mm: float) -> None:
        self.state = StateEstimatorState(
            time_ns, position_mm, high_bandwidth_until_ns=time_ns + _HIGH_BANDWIDTH_DURATION_NS
        )

    def predict_state(self, time_ns: int, force_n: float | None, load_force_n: float = 0.0) -> None:
        """Advance to `time_ns`. `force_n` is the last command, or None while the servo is off.

        `load_force_n` is the part of it that friction, cable and load are expected to absorb.
        """
        state = self.state
        net_forces_n = state.net_forces_n
        if force_n is None:
            if net_forces_n:
                state.net_forces_n = []
                state.high_bandwidth_until_ns = time_ns + _HIGH_BANDWIDTH_DURATION_NS
        elif not net_forces_n:
            state.net_forces_n = [force_n - load_force_n] * (MAX_DELAY_TICKS + 1)
        else:
            net_forces_n.pop()
            net_forces_n.insert(0, force_n - load_force_n)
            # Only force changes are applied, so a constant unmodelled force causes no bias.
            change_n = net_forces_n[self._delay_index] - net_forces_n[self._delay_index + 1]
            state.acceleration_mm_s2 += self._mm_s2_per_n * change_n
        dt = (time_ns - state.time_ns) * 1e-9
        velocity_change_mm_s = state.acceleration_mm_s2 * dt
        state.position_mm += (state.velocity_mm_s + velocity_change_mm_s / 2) * dt
        state.velocity_mm_s += velocity_change_mm_s
        state.time_ns = time_ns

    def correct_state(self, position_mm: float, age_s: float = 0.0) -> None:
        """Apply a sample that is `age_s` old and was extrapolated to this tick by the velocity."""
        state = self.state
        position_mm -= state.acceleration_mm_s2 * age_s * age_s / 2
        innovation_mm, noise_mm = position_mm - state.position_mm, state.noise_mm
        # Differencing removes most of the motion. Clipping at 3 sigma rejects jerk transients.
        jitter_mm = abs(innovation_mm - state.innovation_mm) / _MEAN_ABS_DIFFERENCE_SIGMAS
        noise_change_mm = self._noise_filter_gain * (min(jitter_mm, 3 * noise_mm) - noise_mm)
        state.noise_mm = max(noise_mm + noise_change_mm, _MIN_NOISE_MM)
        state.innovation_mm = innovation_mm
        filter_error_mm = innovation_mm - state.filtered_innovation_mm
        state.filtered_innovation_mm += self._innovation_filter_gain * filter_error_mm
        if abs(state.filtered_innovation_mm) > self._threshold_sigmas * noise_mm:
            state.high_bandwidth_until_ns = state.time_ns + _HIGH_BANDWIDTH_DURATION_NS
        high_bandwidth = state.time_ns < state.high_bandwidth_until_ns
        gains = self._high_bandwidth_gains if high_bandwidth else self._low_bandwidth_gains
        residual_mm = (1 - gains[0]) * innovation_mm
        max_residual_mm = _MAX_RESIDUAL_SIGMAS * noise_mm
        if not -max_residual_mm < residual_mm < max_residual_mm:
            residual_mm = math.copysign(max_residual_mm, residual_mm)
        # The gains and the clamp apply at the sample time. The correction must be propagated over
        # `age_s`, or a delayed sample makes the filter oscillate.
        propagated_mm = (gains[1] + gains[2] * age_s / 2) * age_s * innovation_mm
        state.position_mm = position_mm - residual_mm + propagated_mm
        state.velocity_mm_s += (gains[1] + gains[2] * age_s) * innovation_mm
        state.acceleration_mm_s2 += gains[2] * innovation_mm
