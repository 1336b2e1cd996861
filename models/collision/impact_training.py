"""Fits the impact threshold, and its margins for commanded jerk transients."""

from collections.abc import Sequence

import numpy as np

from models.collision.model import ImpactModel
from models.collision.motion import (
    ACCELERATION_EDGE,
    REVERSAL,
)
from models.collision.segment_features import SegmentFeatures
from models.collision.statistics import (
    estimate_tail_threshold,
)

_HOLD_CANDIDATES_S = (0.02, 0.03, 0.045, 0.07, 0.1, 0.15)
_BLOCK_STEPS = 50
# Transients vary in amplitude, and a minute of training data does not contain the largest.
_TRANSIENT_MARGIN = 1.2
_TRANSIENT_NOISE = 2.0
_DEFAULT_TRANSIENT_MARGIN = 1.0


def fit_impact_model(normal: Sequence[SegmentFeatures], alarms_per_hour: float) -> ImpactModel:
    energies = np.concatenate([segment.energies for segment in normal])
    step_s = normal[0].front_end.step_length / normal[0].front_end.rate_hz
    fits = []
    for hold_s in _HOLD_CANDIDATES_S:
        transient_counts = np.hstack([segment.count_transients(hold_s) for segment in normal])
        steady_energies = energies[~transient_counts.any(axis=0)]
        if len(steady_energies) < len(energies) / 10:
            steady_energies = energies
        block_starts = np.arange(0, len(steady_energies), _BLOCK_STEPS)
        maxima = np.maximum.reduceat(steady_energies, block_starts)
        threshold = estimate_tail_threshold(maxima, alarms_per_hour * _BLOCK_STEPS * step_s / 3600)
        fits.append((threshold, hold_s, transient_counts))
    # Select the shortest `hold_s` whose threshold is within 25% of the lowest.
    min_threshold = min(fit[0] for fit in fits)
    threshold, hold_s, transient_counts = next(
        fit for fit in fits if fit[0] <= 1.25 * min_threshold
    )
    margins = np.full(2, _DEFAULT_TRANSIENT_MARGIN * np.sqrt(threshold))
    only_edges = (transient_counts[ACCELERATION_EDGE] > 0) & (transient_counts[REVERSAL] == 0)
    reversals = transient_counts[REVERSAL] > 0
    for transient_type, steps in ((ACCELERATION_EDGE, only_edges), (REVERSAL, reversals)):
        if steps.any():
            max_amplitude = _TRANSIENT_MARGIN * np.sqrt(energies[steps].max()) + _TRANSIENT_NOISE
            min_margin = 0.25 * np.sqrt(threshold)
            margins[transient_type] = max(max_amplitude - np.sqrt(threshold), min_margin)
    return ImpactModel(threshold, margins, hold_s)
