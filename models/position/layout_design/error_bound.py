"""The Cramér-Rao bound of a simulated array."""

from dataclasses import replace

import numpy as np

from models.arrays import FloatArray
from models.plant.hall_array import CLIP_MT, NO_DRIFT, FieldDrift, HallArray
from models.position.layout import compute_cramer_rao_mm

_DIFFERENCE_STEP = 1e-4


def compute_slopes_mt_per_mm(
    array: HallArray, positions_mm: FloatArray, drift: FieldDrift = NO_DRIFT
) -> FloatArray:
    """Return each sensor's sensitivity, which is zero where it is saturated."""
    nominal_mt = array.compute_unclipped_mt(positions_mm, drift)
    shifted_mt = array.compute_unclipped_mt(positions_mm + _DIFFERENCE_STEP, drift)
    slopes = (shifted_mt - nominal_mt) / _DIFFERENCE_STEP
    return np.asarray(slopes * (np.abs(nominal_mt) < CLIP_MT))


def compute_bound_mm(
    array: HallArray,
    positions_mm: FloatArray,
    drift: FieldDrift = NO_DRIFT,
    drift_known: bool = False,
) -> FloatArray:
    """Return the single-scan bound. Unless `drift_known`, strength, gap and stray are unknown."""
    nominal_mt = array.compute_unclipped_mt(positions_mm, drift)
    nuisances = []
    if not drift_known:
        for name in ("strength", "gap_mm", "stray_mt"):
            perturbed = replace(drift, **{name: getattr(drift, name) + _DIFFERENCE_STEP})
            nuisances.append(array.compute_unclipped_mt(positions_mm, perturbed) - nominal_mt)
    weights = (np.abs(nominal_mt) < CLIP_MT) / array.settings.noise_mt
    slopes = compute_slopes_mt_per_mm(array, positions_mm, drift)
    return compute_cramer_rao_mm(slopes, np.array(nuisances), weights)
