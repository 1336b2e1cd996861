"""Predicts band amplitudes and jerk transients from the commanded motion.

Motion is an array whose rows hold a time in seconds and each axis's commanded velocity.
"""

from dataclasses import dataclass

import numpy as np

from models.arrays import BoolArray, FloatArray, IntArray

ACCELERATION_EDGE, REVERSAL = 0, 1
"""The types of jerk transient: a step in acceleration, and a reversal of direction."""
_SUDDEN_JERK_RATIO = 3.0
_STEADY_JERK_RATIO = 10.0
_ROUNDING_TOLERANCE = 1e-6
# A steep ramp changes the velocity by this fraction of the highest valid speed within `hold_s`.
_STEEP_SPEED_FRACTION = 0.2
_FRAME_POINTS = np.array([-0.75, -0.5, -0.25])
_POINT_WEIGHTS = np.array([0.27, 0.46, 0.27])
_KNOT_FRACTIONS = np.array([0.0, 0.25, 0.5, 0.75])
# The fit is valid this far outside the training speeds, as a fraction of the highest one.
_EXTRAPOLATION_FRACTION = 0.25
_NOISE_POWER_FRACTION = 0.6


def detect_jerk_transients(motion: FloatArray, start_s: FloatArray, end_s: FloatArray) -> BoolArray:
    """Return whether a transient was commanded from `start_s` to `end_s`, by type, span and axis.

    An edge is detected relative to the preceding jerk and not by its magnitude, so a smooth profile
    has none and any acceleration step is one. The first row counts as a reversal, because the
    motion before it is unknown.
    """
    velocity = motion[:, 1:]
    counts = np.zeros((2, len(motion) + 1, velocity.shape[1]), np.int32)
    jerk = velocity[2:] - 2 * velocity[1:-1] + velocity[:-2]
    magnitude = np.abs(jerk)
    tolerance = _ROUNDING_TOLERANCE * np.abs(velocity[4:])
    counts[ACCELERATION_EDGE, 5:] = magnitude[2:] > _SUDDEN_JERK_RATIO * magnitude[:-2] + tolerance
    # A jerk-limited ramp also has a transient where a constant jerk ends or changes sign.
    change = np.abs(jerk[2:] - jerk[:-2])
    previous_magnitude = magnitude[2:-2]
    was_constant = _STEADY_JERK_RATIO * change[:-2] + tolerance[2:] < previous_magnitude
    counts[ACCELERATION_EDGE, 7:] |= was_constant & (2 * change[2:] > previous_magnitude)
    sign = np.sign(velocity)
    counts[REVERSAL, 2:] = sign[1:] != sign[:-1]
    counts[REVERSAL, 1:2] = 1
    counts.cumsum(axis=1, out=counts)
    times_s = motion[:, 0]
    start_rows = times_s.searchsorted(start_s)
    end_rows = times_s.searchsorted(end_s, "right")
    return counts.take(end_rows, axis=1) > counts.take(start_rows, axis=1)


def count_transients(motion: FloatArray, times_s: FloatArray, hold_s: float) -> IntArray:
    """Count the axes with a transient in the `hold_s` before each time, by type and time."""
    return np.asarray(detect_jerk_transients(motion, times_s - hold_s, times_s).sum(axis=2))


def detect_steep_ramps(
    motion: FloatArray, times_s: FloatArray, hold_s: float, max_speeds: FloatArray
) -> BoolArray:
    """Return whether an axis accelerated steeply in the `hold_s` before each time.

    The edges of a short move can be too few rows apart for `detect_jerk_transients` to resolve.
    """
    changes = np.abs(np.diff(motion, axis=0))
    steep = changes[:, 1:] * hold_s > _STEEP_SPEED_FRACTION * max_speeds * changes[:, :1]
    steep_times_s = motion[1:, 0][steep.any(axis=1)]
    end_indices = steep_times_s.searchsorted(times_s, "right")
    return np.asarray(end_indices > steep_times_s.searchsorted(times_s - hold_s))


def compute_frame_speeds(motion: FloatArray, end_s: FloatArray, frame_s: float) -> FloatArray:
    """Return each axis's taper-weighted mean speed in the frames that end at `end_s`."""
    times_s = end_s[:, None] + frame_s * _FRAME_POINTS
    speeds = np.empty((len(end_s), motion.shape[1] - 1))
    for axis in range(speeds.shape[1]):
        velocity = np.interp(times_s, motion[:, 0], motion[:, axis + 1])
        speeds[:, axis] = np.abs(velocity) @ _POINT_WEIGHTS
    return speeds


@dataclass(frozen=True, slots=True)
class BandAmplitudeModel:
    """Each band's amplitude in normal operation, piecewise linear in each axis's speed."""

    knots: FloatArray
    """For each axis, the speeds at which the slope may change."""
    slopes: FloatArray
    intercepts: FloatArray
    min_amplitudes: FloatArray
    noise_powers: FloatArray
    """A band with a lower predicted power is mostly noise, so its level is scaled down."""
    speed_range: FloatArray
    """The minimum and maximum speed of each axis for which the fit is valid."""

    def predict_powers(self, speeds: FloatArray) -> FloatArray:
        amplitudes = _compute_hinge_basis(speeds, self.knots) @ self.slopes + self.intercepts
        return np.square(np.maximum(amplitudes, self.min_amplitudes))

    def compute_levels(self, powers: FloatArray, expected: FloatArray) -> FloatArray:
        """Return the log ratio of each amplitude to its prediction, scaled down in noisy bands."""
        return np.asarray(0.5 * np.log(powers / expected) * self.compute_level_scales(expected))

    def compute_level_scales(self, expected: FloatArray) -> FloatArray:
        return np.asarray(np.sqrt(np.minimum(expected / self.noise_powers, 1.0)))

    def is_in_training_range(self, speeds: FloatArray) -> BoolArray:
        inside = (speeds >= self.speed_range[0]) & (speeds <= self.speed_range[1])
        return np.asarray(inside.all(axis=1))


def _compute_hinge_basis(speeds: FloatArray, knots: FloatArray) -> FloatArray:
    return np.maximum(speeds[:, :, None] - knots, 0).reshape(len(speeds), knots.size)


def fit_amplitude_model(powers: FloatArray, speeds: FloatArray) -> BandAmplitudeModel:
    """Fit normal frames by ridge regression. With no axes, each band gets a constant amplitude."""
    low, high = speeds.min(axis=0), speeds.max(axis=0)
    knots = high[:, None] * _KNOT_FRACTIONS
    scale = np.repeat(np.where(high > 0, high, 1), len(_KNOT_FRACTIONS))
    basis = _compute_hinge_basis(speeds, knots) / scale
    centre = basis.mean(axis=0)
    design = np.column_stack((basis - centre, np.ones(len(basis))))
    # A slope change is penalised far more than the base slope, since slow drift can mimic one.
    penalty = np.append(np.tile(np.where(_KNOT_FRACTIONS > 0, 3e-3, 1e-5), speeds.shape[1]), 0)
    amplitudes = np.sqrt(powers)
    min_amplitudes = np.quantile(amplitudes, 0.01, axis=0) / 2
    fits = []
    for measured, min_amplitude in zip(amplitudes.T, min_amplitudes, strict=True):
        weights = np.ones(len(measured))
        for _ in range(3):  # Reweight, to minimise the relative error.
            weighted = design.T * (weights / weights.sum())
            fit = np.linalg.solve(weighted @ design + np.diag(penalty), weighted @ measured)
            expected = np.maximum(design @ fit, min_amplitude)
            weights = expected**-2
        fits.append(fit * np.exp(np.mean(np.log(measured / expected))))
    slopes, intercepts = np.array(fits).T[:-1], np.array(fits).T[-1]
    speed_margin = _EXTRAPOLATION_FRACTION * high
    speed_range = np.array([low - speed_margin, high + speed_margin])
    noise_powers = _NOISE_POWER_FRACTION * np.median(powers, axis=0)
    return BandAmplitudeModel(
        knots,
        # The memory order of a decoded model, so that both round identically.
        np.ascontiguousarray(slopes / scale[:, None]),
        intercepts - centre @ slopes,
        min_amplitudes,
        noise_powers,
        speed_range,
    )
