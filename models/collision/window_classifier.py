"""The default method's classifier for windows of `WINDOW_S`, each independent of the others."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from models.arrays import FloatArray
from models.collision.frame_levels import find_transient_frames
from models.collision.frontend import VibrationFrontEnd
from models.collision.model import CollisionModel, GaussianMixture, ImpactModel, WindowModel
from models.collision.motion import BandAmplitudeModel, compute_frame_speeds, count_transients
from models.collision.segments import NORMAL_LABEL, UNKNOWN_LABEL, WINDOW_S, AccelerationSamples

_MOTION_LEAD_S = 0.3
# Biases near ties towards a collision, since a miss costs more than a false positive.
_COLLISION_LOG_ODDS = 0.3
_TRANSIENT_FRAME_WEIGHT = 1e-3


class WindowMeasurement(NamedTuple):
    power_ratios: FloatArray
    """For each frame and band, the ratio of the power to its prediction."""
    validity_weights: FloatArray
    """The weight of each frame, which is near 0 during a commanded jerk transient."""
    crest_factor: float
    """The ratio of peak to median ring-down energy, discounted during jerk transients."""


def measure_window(
    front_end: VibrationFrontEnd,
    amplitude_model: BandAmplitudeModel,
    impact: ImpactModel,
    start_s: float,
    samples: AccelerationSamples,
    motion: FloatArray | None,
) -> WindowMeasurement:
    powers = front_end.compute_band_powers(samples)
    energies = front_end.compute_ringdown_energies(samples)
    median_index = len(energies) // 2
    median_energy = max(float(np.partition(energies, median_index)[median_index]), 1e-12)
    if motion is None or not len(amplitude_model.knots):
        ratios = powers / amplitude_model.predict_powers(np.empty((1, 0)))
        crest_factor = float(energies.max()) / median_energy
        return WindowMeasurement(ratios, np.ones(len(powers)), crest_factor)
    first_row, last_row = motion[:, 0].searchsorted([start_s - _MOTION_LEAD_S, start_s + WINDOW_S])
    motion = motion[max(first_row - 1, 0) : last_row + 1]
    frame_ends_s = start_s + front_end.compute_frame_ends_s(0, len(powers))
    speeds = compute_frame_speeds(motion, frame_ends_s, front_end.frame_s)
    transient_mask = find_transient_frames(motion, frame_ends_s, front_end.frame_s, impact.hold_s)
    step_ends_s = start_s + front_end.compute_step_ends_s(len(energies))
    margins = impact.transient_margins @ count_transients(motion, step_ends_s, impact.hold_s)
    threshold_scales = (1 + margins / np.sqrt(impact.threshold)) ** 2
    return WindowMeasurement(
        power_ratios=powers / amplitude_model.predict_powers(speeds),
        validity_weights=np.where(transient_mask, _TRANSIENT_FRAME_WEIGHT, 1.0),
        crest_factor=float((energies / threshold_scales).max()) / median_energy,
    )


def compute_window_levels(window: WindowMeasurement, frame_weights: FloatArray) -> FloatArray:
    """Return the log ratio of each band's amplitude to its prediction, over the whole window."""
    count = len(window.validity_weights)
    if count != len(frame_weights):  # Rounding at another rate may add or drop a frame.
        indices = np.linspace(0, len(frame_weights) - 1, count).round().astype(int)
        frame_weights = frame_weights[indices]
    weights = frame_weights * window.validity_weights
    return np.asarray(0.5 * np.log(weights @ window.power_ratios / weights.sum()))


def compute_component_log_densities(mixture: GaussianMixture, levels: FloatArray) -> FloatArray:
    whitened, means = levels @ mixture.whitener, mixture.means @ mixture.whitener
    squares = np.square(whitened).sum(axis=1)[:, None] - 2 * whitened @ means.T
    squares += np.square(means).sum(axis=1)
    scale = np.linalg.slogdet(mixture.whitener)[1]
    return np.asarray(mixture.log_weights + scale - squares / 2)


def compute_log_densities(mixtures: Sequence[GaussianMixture], levels: FloatArray) -> FloatArray:
    """Return the log density of each row of `levels`, with one row for each of `mixtures`."""
    parts = [compute_component_log_densities(mixture, levels) for mixture in mixtures]
    maxima = [part.max(axis=1, keepdims=True) for part in parts]
    sums = [np.exp(part - maximum).sum(axis=1) for part, maximum in zip(parts, maxima, strict=True)]
    return np.asarray(np.log(sums) + np.hstack(maxima).T)


def classify_levels(
    model: WindowModel, axes: tuple[str, ...], levels: FloatArray, crest_factors: FloatArray
) -> tuple[list[str], FloatArray]:
    """Return each window's label and score. A score above 1 is a collision."""
    normal = model.mixtures[0]
    distances = np.linalg.norm((levels - normal.means) @ normal.whitener, axis=1)
    scores = np.maximum(distances / model.distance_threshold, crest_factors / model.crest_threshold)
    if not axes:
        return [UNKNOWN_LABEL if score > 1 else NORMAL_LABEL for score in scores], scores
    densities = compute_log_densities(model.mixtures, levels)
    log_odds = densities[1:].max(axis=0) - densities[0] + _COLLISION_LOG_ODDS
    # Log odds of 0 give a score of 1, and large log odds scale like a Mahalanobis distance.
    scores = np.maximum(scores, np.sqrt(np.logaddexp2(0, log_odds)))
    axis_indices = densities[1:].argmax(axis=0)
    labels = [
        axes[axis_index] if score > 1 else NORMAL_LABEL
        for axis_index, score in zip(axis_indices, scores, strict=True)
    ]
    return labels, scores


class WindowClassifier:
    def __init__(self, model: CollisionModel, rate_hz: float) -> None:
        self._model = model
        self._front_end = VibrationFrontEnd(model.layout, rate_hz)

    def classify_window(
        self, start_s: float, samples: AccelerationSamples, motion: FloatArray | None
    ) -> tuple[str, float]:
        model = self._model
        window = measure_window(
            self._front_end, model.amplitude_model, model.impact, start_s, samples, motion
        )
        levels = compute_window_levels(window, model.window_model.frame_weights)
        labels, scores = classify_levels(
            model.window_model, model.axis_labels, levels[None], np.array([window.crest_factor])
        )
        return labels[0], float(scores[0])
