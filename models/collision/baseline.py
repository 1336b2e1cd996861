"""Estimates how the band amplitudes of a run differ from those of the training data.

The baseline is the mean of the run's first frames, if that differs significantly from zero. It then
follows the signal at a limited slew rate, so that gradual rubbing is still detected.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from models.arrays import BoolArray, FloatArray
from models.collision.model import CollisionModel

DB_PER_NEPER = 20 / math.log(10)
REPORT_THRESHOLD_DB = 3.0
# The next six are frame counts.
_MIN_FRAMES = 3
_PROVISIONAL_FRAMES = 25
_DECISION_FRAMES = 60
_ACQUISITION_FRAMES = 220
_TRACKING_INTERVAL_FRAMES = 100
_REFERENCE_SPAN_FRAMES = 45
# During acquisition, the estimate is updated whenever its frame count has grown by this fraction.
_UPDATE_FRACTION = 0.2
# A Mahalanobis distance. It is below the alarm thresholds, so a constant offset reaches it first.
_SIGNIFICANCE = 4.0
# The variance of slow drift, which averaging does not reduce, relative to that of the longest span.
_DRIFT_VARIANCE = 0.4
# In nepers. A smaller rise of the noise floor leaves the impact threshold unchanged.
_NOISE_FLOOR_TOLERANCE = 0.03
# 0.5 dB per minute, in nepers per update.
_MAX_TRACKING_STEP = 0.002
# A band contains noise and adjacent tones, so a change of one tone varies with the speed. This is
# that variation as a fraction of the change.
_SPEED_DEPENDENCE = 0.15


def _create_zeros() -> FloatArray:
    return np.zeros(1)


@dataclass
class BaselineState:
    """The arrays hold a value for each band. Their initial single value is broadcast."""

    log_gains: FloatArray = field(default_factory=_create_zeros)
    """The log ratio of each band's normal amplitude to the model's prediction."""
    power_gains: FloatArray = field(default_factory=lambda: np.ones(1))
    level_weights: FloatArray = field(default_factory=_create_zeros)
    """At most 1. They discount the levels by the uncertainty of `log_gains`."""
    impact_gain: float = 0.0
    """The factor on the impact thresholds. It is 0 until the first frame."""
    significant: bool = False
    """Whether the first frames differed significantly from the training data."""
    changed: bool = False
    """Whether a band differs by `REPORT_THRESHOLD_DB` or more."""
    weighted_sums: FloatArray = field(default_factory=_create_zeros)
    weight_sums: FloatArray = field(default_factory=_create_zeros)
    frame_count: int = 0
    """The number of frames of normal operation without a transient."""
    next_update_count: int = 1
    noise_floor_sum: float = 0.0
    noise_floor_count: int = 0


class BaselineEstimator:
    def __init__(self, model: CollisionModel) -> None:
        self._whitener = whitener = model.rubbing.whiteners[-1]
        self._short_span_whitener = model.rubbing.whiteners[0]
        self._level_stds = np.sqrt(np.diag(np.linalg.inv(whitener @ whitener.T)))
        self._offset_response = float(model.rubbing.step_weights[-1].sum())
        self._speed_dependence = _SPEED_DEPENDENCE if model.motion_axis_count else 0.0

    def add_frames(
        self, state: BaselineState, log_ratios: FloatArray, scales: FloatArray, usable: BoolArray
    ) -> None:
        """`log_ratios` are of amplitudes to the model's prediction, and `scales` their accuracy."""
        weights = np.square(scales) * usable[:, None]
        state.weighted_sums = state.weighted_sums + (weights * log_ratios).sum(axis=0)
        state.weight_sums = state.weight_sums + weights.sum(axis=0)
        state.frame_count += int(np.count_nonzero(usable))
        if state.frame_count >= state.next_update_count:
            self._update_estimate(state)
        if state.frame_count < _PROVISIONAL_FRAMES:
            self._set_provisional_impact_gain(state, log_ratios)

    def _update_estimate(self, state: BaselineState) -> None:
        means = state.weighted_sums / state.weight_sums
        if state.frame_count < _MIN_FRAMES:
            state.next_update_count = state.frame_count + 1
            return
        if state.next_update_count < _ACQUISITION_FRAMES + _TRACKING_INTERVAL_FRAMES:
            self._acquire_baseline(state, means)
        else:
            steps = np.clip(means - state.log_gains, -_MAX_TRACKING_STEP, _MAX_TRACKING_STEP)
            state.log_gains = state.log_gains + steps
        acquired = state.frame_count >= _PROVISIONAL_FRAMES
        interval = int(_UPDATE_FRACTION * state.frame_count) if acquired else 1
        if state.frame_count >= _ACQUISITION_FRAMES:
            interval = _TRACKING_INTERVAL_FRAMES
            state.weighted_sums = state.weight_sums = _create_zeros()
        state.next_update_count = state.frame_count + interval
        state.power_gains = np.exp(2 * state.log_gains)
        # Any band may be the one that contains the ring-downs of commanded transients.
        state.impact_gain = float(state.power_gains.max())
        max_change_db = DB_PER_NEPER * float(np.abs(state.log_gains).max())
        state.changed = acquired and max_change_db >= REPORT_THRESHOLD_DB

    def _acquire_baseline(self, state: BaselineState, means: FloatArray) -> None:
        # Extrapolation repeats a frame over the masked ones after it, so the first weigh more.
        relative_variances = _REFERENCE_SPAN_FRAMES / (state.weight_sums + _MIN_FRAMES)
        if state.frame_count <= _DECISION_FRAMES:
            distance = self._compute_distance(means, relative_variances + _DRIFT_VARIANCE)
            # The shortest span would detect the offset first, as a step at the start of the run.
            short_means = means * np.sqrt(np.minimum(state.weight_sums / _MIN_FRAMES / 2, 1))
            short_distance = float(np.linalg.norm(short_means @ self._short_span_whitener))
            state.significant = max(distance, short_distance) >= _SIGNIFICANCE
        if state.significant:
            speed_errors = self._speed_dependence * (means - np.median(means)) / self._level_stds
            error_variances = _REFERENCE_SPAN_FRAMES / state.frame_count + np.square(speed_errors)
            state.log_gains = means
            state.level_weights = 1 / np.sqrt(1 + self._offset_response**2 * error_variances)
            return
        state.log_gains, state.level_weights = np.zeros_like(means), np.ones_like(means)
        if state.frame_count >= _ACQUISITION_FRAMES:
            # Of a small offset, remove only the part that noise cannot explain.
            distance = self._compute_distance(means, relative_variances)
            state.log_gains = means * (1 - _SIGNIFICANCE / max(distance, _SIGNIFICANCE))

    def _compute_distance(self, means: FloatArray, relative_variances: FloatArray) -> float:
        return float(np.linalg.norm(means / np.sqrt(relative_variances) @ self._whitener))

    def _set_provisional_impact_gain(self, state: BaselineState, log_ratios: FloatArray) -> None:
        """Use an upper bound, because a 1 dB error multiplies the false alarm rate by about 80."""
        # The highest band depends least on speed and ring-downs, so every frame is usable for it.
        state.noise_floor_sum += float(log_ratios[:, -1].sum())
        state.noise_floor_count += len(log_ratios)
        log_gain = float(state.log_gains.max())
        noise_floor = state.noise_floor_sum / state.noise_floor_count
        if state.noise_floor_count <= _MIN_FRAMES or noise_floor > _NOISE_FLOOR_TOLERANCE:
            standard_error = math.sqrt(_REFERENCE_SPAN_FRAMES / state.noise_floor_count)
            log_gain = max(log_gain, noise_floor + float(self._level_stds[-1]) * standard_error)
        if 0 < state.frame_count < _MIN_FRAMES and state.noise_floor_count < _PROVISIONAL_FRAMES:
            log_gain = max(log_gain, float((state.weighted_sums / state.weight_sums).max()))
        state.impact_gain = math.exp(2 * log_gain)
