"""Trains the default method. Normal data sets the thresholds; collision data adds the axes."""

import numpy as np

from models.collision.band_selection import select_band_layout
from models.collision.cross_validation import HeldOutPredictions
from models.collision.frontend import create_front_ends
from models.collision.impact_training import fit_impact_model
from models.collision.model import CollisionModel
from models.collision.rubbing_training import fit_normal_amplitudes, fit_rubbing_model
from models.collision.segment_features import extract_features
from models.collision.segments import NORMAL_LABEL, LabelledSegments, get_axis_labels, iter_windows
from models.collision.window_classifier import measure_window
from models.collision.window_training import fit_window_model

FALSE_ALARMS_PER_HOUR = 0.3


def train_model(
    segments: LabelledSegments, false_alarms_per_hour: float = FALSE_ALARMS_PER_HOUR
) -> tuple[CollisionModel, HeldOutPredictions]:
    """Every segment must last at least `WINDOW_S`, and either all or none must have `motion`."""
    layout = select_band_layout(segments)
    axes = get_axis_labels(segments)
    all_segments = [segment for group in segments.values() for segment in group]
    front_ends = create_front_ends(layout, all_segments)
    features = {
        label: [extract_features(front_ends[segment.rate_hz], segment) for segment in group]
        for label, group in segments.items()
    }
    normal = features[NORMAL_LABEL]
    impact = fit_impact_model(normal, false_alarms_per_hour / 2)
    amplitude_model = fit_normal_amplitudes(normal, impact.hold_s)
    collisions = [features[axis] for axis in axes]
    rubbing = fit_rubbing_model(
        normal, collisions, amplitude_model, impact, false_alarms_per_hour / 2
    )
    measurements, window_indices = [], []
    for class_index, label in enumerate((NORMAL_LABEL, *axes)):
        for segment_index, segment in enumerate(segments[label]):
            front_end = front_ends[segment.rate_hz]
            for start_s, samples in iter_windows([segment.samples], segment.rate_hz):
                measurement = measure_window(
                    front_end, amplitude_model, impact, start_s, samples, segment.motion
                )
                measurements.append(measurement)
                window_indices.append((class_index, segment_index))
    classes, segment_indices = np.array(window_indices).T
    window_model, predicted = fit_window_model(measurements, classes, segment_indices, axes)
    model = CollisionModel(
        layout, amplitude_model, axes, impact, rubbing, window_model, false_alarms_per_hour
    )
    return model, HeldOutPredictions(classes, predicted)
