"""Fits and cross-validates the default method's window classifier."""

from collections.abc import Sequence

import numpy as np

from models.arrays import BoolArray, IntArray
from models.collision.cross_validation import predict_held_out
from models.collision.mixture_training import GAIN_INVARIANT_STD, GAIN_SENSITIVE_STD, fit_mixtures
from models.collision.model import WindowModel
from models.collision.segments import NORMAL_LABEL, UNKNOWN_LABEL
from models.collision.statistics import (
    compute_distance_threshold,
    compute_min_variance_weights,
    estimate_frame_correlation,
    estimate_tail_threshold,
)
from models.collision.window_classifier import (
    WindowMeasurement,
    classify_levels,
    compute_window_levels,
)

_MAX_INVARIANCE_ACCURACY_LOSS = 0.02
_FALSE_POSITIVE_RATE_UNLABELLED = 0.02
_FALSE_POSITIVE_RATE_LABELLED = 1e-4


def fit_window_model(
    windows: Sequence[WindowMeasurement],
    classes: IntArray,
    segment_indices: IntArray,
    axes: tuple[str, ...],
) -> tuple[WindowModel, IntArray]:
    """Return the classifier and its held-out predictions. Class 0 is normal."""
    normal_runs = [
        np.log(window.power_ratios) / 2
        for window, class_index in zip(windows, classes, strict=True)
        if class_index == 0
    ]
    mean = np.vstack(normal_runs).mean(axis=0)
    frame_count = len(normal_runs[0])
    # Levels are autocorrelated, so the best estimate of the mean weights a window's ends most.
    centred_runs = [run - mean for run in normal_runs]
    correlation = estimate_frame_correlation(centred_runs, frame_count, min_white_fraction=0.1)
    frame_weights = compute_min_variance_weights(correlation, np.ones(frame_count))
    frame_weights = np.maximum(frame_weights, 1e-3)
    levels = np.array([compute_window_levels(window, frame_weights) for window in windows])
    crest_factors = np.array([window.crest_factor for window in windows])

    segment_counts = [
        len(set(segment_indices[classes == label])) for label in range(1, 1 + len(axes))
    ]

    def fit_subset(train_mask: BoolArray, gain_std: float) -> WindowModel:
        normal = train_mask & (classes == 0)
        groups = [levels[train_mask & (classes == label)] for label in range(1 + len(axes))]
        probability = _FALSE_POSITIVE_RATE_LABELLED if axes else _FALSE_POSITIVE_RATE_UNLABELLED
        mixtures = fit_mixtures(groups, segment_counts, gain_std)
        distances = np.linalg.norm((groups[0] - mixtures[0].means) @ mixtures[0].whitener, axis=1)
        # Bands that vary less than the covariance regulariser add almost no degrees of freedom.
        dimensions = max(round(float(np.mean(distances**2)) + 0.25), 1)
        threshold = compute_distance_threshold(probability, dimensions, len(distances))
        observed_threshold = float(np.quantile(distances, 1 - probability))
        threshold = max(threshold, observed_threshold * (1.5 if axes else 1))
        crest_threshold = estimate_tail_threshold(
            crest_factors[normal], _FALSE_POSITIVE_RATE_LABELLED
        )
        return WindowModel(frame_weights, mixtures, threshold, crest_threshold)

    def cross_validate(gain_std: float) -> IntArray:
        def predict_classes(train_mask: BoolArray, test_mask: BoolArray) -> IntArray:
            model = fit_subset(train_mask, gain_std)
            labels, _ = classify_levels(model, axes, levels[test_mask], crest_factors[test_mask])
            class_labels = (NORMAL_LABEL, *axes, UNKNOWN_LABEL)
            return np.array([class_labels.index(label) for label in labels])

        return predict_held_out(classes, segment_indices, predict_classes)

    gain_std = GAIN_SENSITIVE_STD
    predicted = cross_validate(gain_std)
    if axes:
        # A gain-invariant model tolerates a remounted sensor and files with another scale.
        invariant_predicted = cross_validate(GAIN_INVARIANT_STD)
        min_accuracy = np.mean(predicted == classes) - _MAX_INVARIANCE_ACCURACY_LOSS
        if np.mean(invariant_predicted == classes) >= min_accuracy:
            gain_std, predicted = GAIN_INVARIANT_STD, invariant_predicted
    return fit_subset(np.ones(len(classes), bool), gain_std), predicted
