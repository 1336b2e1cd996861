"""Fits the rubbing detector: band amplitudes, step estimators, signatures and thresholds."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage, stats

from models.arrays import FloatArray
from models.collision.detector import CLASSIFICATION_DELAY_S
from models.collision.frame_levels import (
    EXTRAPOLATION_WEIGHTS,
    compute_ringdown_shape,
    estimate_steps,
    extrapolate_masked_frames,
)
from models.collision.frontend import HOP_S
from models.collision.model import ImpactModel, RubbingModel
from models.collision.motion import (
    BandAmplitudeModel,
    fit_amplitude_model,
)
from models.collision.segment_features import SegmentFeatures
from models.collision.statistics import (
    compute_distance_threshold,
    compute_min_variance_weights,
    compute_whitener,
    estimate_frame_correlation,
)

_SPAN_FRAMES = (9, 22, 45)
_BASELINE_FRAMES = 8
_CLIP_SIGMAS = 6.0
_MIN_LEVEL_STD = 0.02
_MIN_WHITE_FRACTION = 0.3
# The interval between approximately independent threshold tests of a step estimate.
_TRIAL_INTERVAL_S = 0.02
_DECORRELATION_S = 0.3
_THRESHOLD_MARGIN = 1.1
_TAIL_WIDENING = 0.15
_KURTOSIS_TOLERANCE = 0.3
_MIN_RINGDOWN_SHAPE_STD = 0.15


def fit_normal_amplitudes(normal: Sequence[SegmentFeatures], hold_s: float) -> BandAmplitudeModel:
    """Fit the frames without transients, unless those are 20% of all frames or fewer."""
    transient_mask = np.concatenate([segment.find_transient_frames(hold_s) for segment in normal])
    fit_mask = ~transient_mask if transient_mask.mean() < 0.8 else np.ones_like(transient_mask)
    powers = np.vstack([segment.powers for segment in normal])
    speeds = np.vstack([segment.speeds for segment in normal])
    return fit_amplitude_model(powers[fit_mask], speeds[fit_mask])


def _compute_levels(
    segment: SegmentFeatures, amplitude_model: BandAmplitudeModel, hold_s: float
) -> FloatArray:
    expected = amplitude_model.predict_powers(segment.speeds)
    levels = amplitude_model.compute_levels(segment.powers, expected)
    levels *= amplitude_model.is_in_training_range(segment.speeds)[:, None]
    padded = np.pad(levels, ((len(EXTRAPOLATION_WEIGHTS), 0), (0, 0)))
    extrapolate_masked_frames(padded, segment.find_masked_frames(hold_s))
    return padded[len(EXTRAPOLATION_WEIGHTS) :]


def _compute_signature(runs: Sequence[FloatArray], whitener: FloatArray) -> FloatArray:
    """Return the mean levels of the collision frames, excluding any normal frames in `runs`."""
    smooth = np.vstack([ndimage.uniform_filter1d(run, _SPAN_FRAMES[1], axis=0) for run in runs])
    projections = smooth @ whitener @ (smooth.mean(axis=0) @ whitener)
    min_projection = min(np.quantile(projections, 0.9) / 3, projections.max())
    return np.asarray(smooth[projections >= min_projection].mean(axis=0))


def _compute_step_weights(runs: Sequence[FloatArray]) -> FloatArray:
    history_length = max(_SPAN_FRAMES) + _BASELINE_FRAMES
    correlation = estimate_frame_correlation(runs, history_length, _MIN_WHITE_FRACTION)
    step_weights = np.zeros((len(_SPAN_FRAMES), history_length))
    for row, span in zip(step_weights, _SPAN_FRAMES, strict=True):
        # Frames overlap, so the first frame of a step has half its amplitude.
        shape = np.concatenate((np.zeros(_BASELINE_FRAMES - 1), [0.5], np.ones(span)))
        length = len(shape)
        row[-length:] = compute_min_variance_weights(correlation[:length, :length], shape)
    return step_weights


def fit_rubbing_model(
    normal: Sequence[SegmentFeatures],
    collisions: Sequence[Sequence[SegmentFeatures]],
    amplitude_model: BandAmplitudeModel,
    impact: ImpactModel,
    alarms_per_hour: float,
) -> RubbingModel:
    runs = [_compute_levels(segment, amplitude_model, impact.hold_s) for segment in normal]
    level_limits = _CLIP_SIGMAS * np.maximum(np.vstack(runs).std(axis=0), 3 * _MIN_LEVEL_STD)
    runs = [np.clip(run, -level_limits, level_limits) for run in runs]
    step_weights, band_count = _compute_step_weights(runs), len(level_limits)
    estimates = estimate_steps(np.vstack(runs), step_weights)
    regularizer = _MIN_LEVEL_STD**2 * np.eye(band_count)
    whiteners = np.array(
        [compute_whitener(span.T @ span / len(span) + regularizer) for span in estimates]
    )
    # Raise the thresholds of spans with heavy tails, which an adjacent machine can cause.
    kurtosis = np.nan_to_num(stats.kurtosis(estimates @ whiteners, axis=1)).max(axis=1)
    dimensions = max(round(float(np.square(estimates @ whiteners).sum(axis=2).mean())), 1)
    whiteners /= 1 + _TAIL_WIDENING * np.clip(kurtosis - _KURTOSIS_TOLERANCE, 0, 10)[:, None, None]
    whitened = estimates @ whiteners
    collision_runs = [
        [_compute_levels(segment, amplitude_model, impact.hold_s) for segment in group]
        for group in collisions
    ]
    signatures = np.array([_compute_signature(group, whiteners[-1]) for group in collision_runs])
    signatures = signatures.reshape(-1, band_count)
    observation_count = sum(map(len, runs)) * HOP_S / _DECORRELATION_S
    probability = alarms_per_hour * _TRIAL_INTERVAL_S / 3600 / len(_SPAN_FRAMES)
    distances = np.linalg.norm(whitened, axis=2)
    # The signatures get 75% of the false alarm budget, since collisions are expected there.
    distance_probability = probability / (4 if collisions else 1)
    signature_probability = probability * 0.75 / max(len(collisions), 1)
    distance_threshold = compute_distance_threshold(
        distance_probability, dimensions, observation_count
    )
    signature_threshold = float(stats.t.isf(signature_probability, observation_count))
    directions = signatures @ whiteners
    directions /= np.maximum(np.linalg.norm(directions, axis=2, keepdims=True), 1e-12)
    max_projection = float((whitened @ directions.transpose(0, 2, 1)).max(initial=0))
    ringdown_shapes, ringdown_shape_std = _fit_ringdown_shapes(collisions, amplitude_model, impact)
    return RubbingModel(
        level_limits=level_limits,
        step_weights=step_weights,
        whiteners=whiteners,
        distance_threshold=max(distance_threshold, _THRESHOLD_MARGIN * float(distances.max())),
        signatures=signatures,
        signature_threshold=max(signature_threshold, _THRESHOLD_MARGIN * max_projection),
        ringdown_shapes=ringdown_shapes,
        ringdown_shape_std=ringdown_shape_std,
    )


def _fit_ringdown_shapes(
    collisions: Sequence[Sequence[SegmentFeatures]],
    amplitude_model: BandAmplitudeModel,
    impact: ImpactModel,
) -> tuple[FloatArray, float]:
    """Return each axis's mean ring-down shape, and the standard deviation about those means."""
    groups = []
    for segments in collisions:
        shapes = []
        for segment in segments:
            thresholds = impact.compute_thresholds(segment.count_transients(impact.hold_s))
            times_s = segment.step_ends_s[segment.energies > thresholds]
            excess_powers = segment.powers - amplitude_model.predict_powers(segment.speeds)
            is_new_impact = np.diff(times_s, prepend=-np.inf) > CLASSIFICATION_DELAY_S
            for time_s in times_s[is_new_impact]:
                frame_index = segment.front_end.find_first_frame_after(time_s)
                shapes.append(compute_ringdown_shape(excess_powers[frame_index:]))
        groups.append(np.array(shapes))
    if not groups or min(map(len, groups)) < 2:
        return np.empty(0), 1.0
    residuals = np.vstack([group - group.mean(axis=0) for group in groups])
    shape_std = max(float(residuals.std(axis=0).max()), _MIN_RINGDOWN_SHAPE_STD)
    return np.array([group.mean(axis=0) for group in groups]), shape_std
