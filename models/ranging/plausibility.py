"""Checks that the air and the sensors' tolerance explain a calibration, new or stored."""

import math
from dataclasses import replace

import numpy as np

from models.arrays import BoolArray, FloatArray, IntArray
from models.ranging.calibration import RangingCalibration

# The log gain that air from 45 down to -15 °C gives to sensors with a common error of 1%.
_COMMON_LOG_GAIN_RANGE = (-0.065, 0.075)
# Sensors whose log gains differ by more than this rms have a wide tolerance, which widens the
# range by a multiple of the excess.
_MAX_NOMINAL_GAIN_STD = 0.01
_EXCESS_STD_FACTOR = 4.0
_MAX_COMMON_OFFSET_MM = 30.0
# Nominal standard deviations between sensors, and the multiple of them that marks an outlier.
_GAIN_STD, _OFFSET_STD_MM = 0.005, 1.5
_OUTLIER_SIGMAS = 4.6
# The same limit as a multiple of a median absolute difference, for a wider tolerance.
_OUTLIER_MEDIANS = 4.0
_MIN_PAIR_COUNT = 8
# A region with a smaller fraction of the nodes may be a pit, so it does not define the floor.
_MIN_FLOOR_FRACTION = 0.25
_WINDOW_RADIUS = 2


def compute_median(values: FloatArray) -> float:
    # np.median imports a module on its first call, which the real-time loop must not do.
    return float(np.sort(values)[len(values) // 2])


def get_plausibility_error(calibration: RangingCalibration) -> str | None:
    """Return an error message if the floor cannot be at `calibration.floor_mm`, otherwise None."""
    calibrated, floor_mm = calibration.calibrated, calibration.floor_mm
    if not calibrated.any():
        return "no node is calibrated. Clear the floor, and learn again"
    levels = _compute_floor_levels(calibration)[calibrated]
    level, offsets_mm = compute_median(levels), calibration.offset_mm[calibrated]
    measured = f"the floor measures {floor_mm * math.exp(level):.0f} mm"
    is_gauged = offsets_mm != 0
    if is_gauged.any():
        # A gauge measures the gain itself, so a wrong floor distance appears as an offset.
        offset_mm = compute_median(offsets_mm[is_gauged])
        if abs(offset_mm) > _MAX_COMMON_OFFSET_MM:
            return (
                f"{measured}, and a floor distance of {floor_mm:g} mm needs a sensor offset of "
                f"{offset_mm:+.0f} mm (at most {_MAX_COMMON_OFFSET_MM:g} is plausible). Correct "
                "the floor distance (--floor-mm or ranging.floor_mm) or --gauge-mm, and learn again"
            )
    if is_gauged.all():
        return None
    level = compute_median(levels[~is_gauged])
    margin = _EXCESS_STD_FACTOR * max(float(levels.std()) - _MAX_NOMINAL_GAIN_STD, 0.0)
    if _COMMON_LOG_GAIN_RANGE[0] - margin <= level <= _COMMON_LOG_GAIN_RANGE[1] + margin:
        return None
    return (
        f"{measured}, not {floor_mm:g} mm. The air and the sensors' tolerance cannot explain a "
        f"gain error of {100 * math.expm1(level):+.0f}%. Clear the floor, correct the floor "
        "distance (--floor-mm or ranging.floor_mm) and learn again. If that distance is right, "
        "measure the gain with --gauge-mm"
    )


def exclude_outlier_nodes(calibration: RangingCalibration) -> RangingCalibration:
    """Return `calibration` with the nodes that measured another surface marked uncalibrated."""
    if not calibration.calibrated.any():
        return calibration
    levels = np.where(calibration.calibrated, _compute_floor_levels(calibration), np.nan)
    indices = np.arange(levels.size).reshape(calibration.shape)
    first = np.concatenate([indices[:-1].ravel(), indices[:, :-1].ravel()])
    second = np.concatenate([indices[1:].ravel(), indices[:, 1:].ravel()])
    steps = abs(levels[first] - levels[second])
    known_steps = steps[np.isfinite(steps)]
    tolerance = _OUTLIER_SIGMAS * math.hypot(_GAIN_STD, _OFFSET_STD_MM / calibration.floor_mm)
    if len(known_steps) >= _MIN_PAIR_COUNT:
        tolerance = max(tolerance, _OUTLIER_MEDIANS * compute_median(known_steps))
    is_joined = steps < tolerance
    regions = _label_regions(levels.size, first[is_joined], second[is_joined])
    levels[~_find_floor_regions(levels, regions, tolerance)] = np.nan
    calibrated = _find_local_inliers(levels.reshape(calibration.shape), tolerance)
    return replace(calibration, calibrated=calibrated)


def _label_regions(node_count: int, first: IntArray, second: IntArray) -> IntArray:
    """Label the connected components of the edges (first, second). The loop loads no scipy."""
    labels = np.arange(node_count)
    while (labels[first] != labels[second]).any():
        ends = labels[first], labels[second]
        np.minimum.at(labels, np.maximum(*ends), np.minimum(*ends))
        while (labels[labels] != labels).any():
            labels = labels[labels]
    return labels


def _compute_floor_levels(calibration: RangingCalibration) -> FloatArray:
    """Return the log ratio of each node's floor reading to `floor_mm`."""
    ratios = np.exp(calibration.log_gain) + calibration.offset_mm / calibration.floor_mm
    return np.log(np.maximum(ratios, 1e-6))


def _find_floor_regions(levels: FloatArray, regions: IntArray, tolerance: float) -> BoolArray:
    """Return the nodes of the farthest large region, and of the regions level with it."""
    has_level = np.isfinite(levels)
    sizes = np.bincount(regions[has_level], minlength=len(levels))
    means = np.bincount(regions[has_level], levels[has_level], len(levels)) / np.maximum(sizes, 1)
    is_large = sizes >= min(_MIN_FLOOR_FRACTION * sizes.sum(), sizes.max())
    floor_region = np.where(is_large, means, -np.inf).argmax()
    tolerance = max(tolerance, _OUTLIER_SIGMAS * float(levels[regions == floor_region].std()))
    is_floor: BoolArray = abs(means - means[floor_region]) < tolerance
    return has_level & is_floor[regions]


def _find_local_inliers(levels: FloatArray, tolerance: float) -> BoolArray:
    """Compare each node with its window's median, since the air varies over a large array."""
    (row_count, column_count), radius = levels.shape, _WINDOW_RADIUS
    padded = np.full((row_count + 2 * radius, column_count + 2 * radius), np.nan)
    padded[radius:-radius, radius:-radius] = levels
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2 * radius + 1,) * 2)
    windows = windows.reshape(levels.size, -1)
    # NaN sorts last.
    middle = (np.arange(levels.size), np.isfinite(windows).sum(axis=1) // 2)
    medians = np.sort(windows)[middle]
    deviations = np.sort(abs(windows - medians[:, None]))[middle]
    limits = np.maximum(tolerance, _OUTLIER_MEDIANS * deviations)
    is_inlier: BoolArray = abs(levels.ravel() - medians) < limits
    return is_inlier
