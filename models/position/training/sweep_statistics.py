"""Validates a sweep before fitting, and estimates its noise, saturation levels and spikes."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter

from models.arrays import BoolArray, FloatArray, IntArray
from models.errors import DataError

MIN_SENSORS, MAX_SENSORS = 2, 64
MIN_POSITIONS = 24
MIN_STROKE_MM, MAX_STROKE_MM = 1.0, 2000.0
MAX_READING_MT = 1e5
NOMINAL_SATURATION_MT = 100.0
_MAX_ROWS = 8000
_MAD_TO_SIGMA = 1.4826


@dataclass(frozen=True, slots=True)
class SweepStatistics:
    """A sweep sorted by position, with only the sensors whose readings depend on position."""

    positions_mm: FloatArray
    fields_mt: FloatArray
    used_channels: IntArray
    unused_readings_mt: FloatArray
    """The constant reading of each unused sensor."""
    valid: BoolArray
    """The readings that are neither clipped nor spikes."""
    noise_estimate_mt: FloatArray
    saturation_mt: FloatArray
    unit_mt: float
    """The scale of all field tolerances: 1 if the readings span 40 to 400 mT."""


def analyze_sweep(positions_mm: FloatArray, fields_mt: FloatArray) -> SweepStatistics:
    """Return the sweep's statistics, or raise DataError if no model can be trained on it."""
    _check_values(positions_mm, fields_mt)
    order = np.lexsort([*fields_mt.T, positions_mm])
    _check_coverage(positions_mm[order])
    order = order[_decimate_rows(positions_mm[order])]
    positions_mm, fields_mt = positions_mm[order], fields_mt[order]
    smooth_mt = median_filter(fields_mt, size=(5, 1), mode="nearest")
    span_mt = float(np.ptp(smooth_mt, axis=0).max())
    unit_mt = max(min(1.0, span_mt / 40), span_mt / 400, 1e-6)
    # Saturation over most of the stroke, or coarse ADC quantisation, makes this an underestimate.
    noise_mt = _estimate_noise(positions_mm, fields_mt)
    quantization_noise_mt = min(estimate_quantization_mt(fields_mt).min() / 2, unit_mt)
    floor_mt = max(np.median(noise_mt), quantization_noise_mt, unit_mt / 100)
    noise_mt = np.maximum(noise_mt, floor_mt)
    capped_noise_mt = np.minimum(noise_mt, 0.2 * unit_mt)
    saturation_mt = _estimate_saturation_levels(positions_mm, smooth_mt, capped_noise_mt)
    margin_mt = np.minimum(5 * noise_mt, unit_mt)
    steps_mt = maximum_filter1d(np.abs(np.gradient(smooth_mt, axis=0)), 5, axis=0)
    valid = (
        (np.maximum(fields_mt, smooth_mt) < saturation_mt[1] - margin_mt)
        & (np.minimum(fields_mt, smooth_mt) > saturation_mt[0] + margin_mt)
        & (np.abs(fields_mt - smooth_mt) < 6 * noise_mt + 3 * steps_mt)
    )
    _reject_discontinuity(positions_mm, smooth_mt, 30 * noise_mt + unit_mt)
    varying = (smooth_mt.std(axis=0) > noise_mt) & (valid.mean(axis=0) > 0.03)
    used_channels = np.flatnonzero(varying & (valid.sum(axis=0) >= 5))
    if len(used_channels) < MIN_SENSORS:
        raise DataError(
            f"only {len(used_channels)} of {len(varying)} sensors change with position, and at "
            "least two are required. Check the magnet, the sensors' supply and the position column."
        )
    return SweepStatistics(
        positions_mm,
        fields_mt[:, used_channels],
        used_channels,
        np.median(np.delete(fields_mt, used_channels, axis=1), axis=0),
        valid[:, used_channels],
        noise_mt[used_channels],
        saturation_mt[:, used_channels],
        unit_mt,
    )


def _check_values(positions_mm: FloatArray, fields_mt: FloatArray) -> None:
    if not MIN_SENSORS <= fields_mt.shape[1] <= MAX_SENSORS:
        raise DataError(
            f"the sweep has {fields_mt.shape[1]} sensors. Record {MIN_SENSORS} to {MAX_SENSORS}."
        )
    if not (np.isfinite(positions_mm).all() and (np.abs(fields_mt) < MAX_READING_MT).all()):
        raise DataError(
            f"the sweep contains a non-finite value, or a reading beyond ±{MAX_READING_MT:g} mT. "
            "Remove that row."
        )


def _check_coverage(positions_mm: FloatArray) -> None:
    distinct_mm = np.unique(positions_mm)
    if len(distinct_mm) < MIN_POSITIONS:
        raise DataError(
            f"too few points: the sweep has {len(distinct_mm)} different positions. "
            f"Record at least {MIN_POSITIONS}, and preferably several hundred."
        )
    stroke_mm = distinct_mm[-1] - distinct_mm[0]
    if not MIN_STROKE_MM <= stroke_mm <= MAX_STROKE_MM:
        raise DataError(
            f"the sweep covers {stroke_mm:.4g} mm, but the stroke must be {MIN_STROKE_MM:g} to "
            f"{MAX_STROKE_MM:g} mm. Record the whole stroke, with positions in millimetres."
        )
    # Rows cluster where the stage dwells, so count occupied position bins instead of rows.
    position_count = len(np.unique(np.round(distinct_mm / stroke_mm * 200)))
    reject_coverage_gap(distinct_mm, stroke_mm * min(max(0.05, 6 / position_count), 0.2))


def reject_coverage_gap(positions_mm: FloatArray, max_gap_mm: float) -> None:
    steps_mm = np.diff(positions_mm)
    index = int(steps_mm.argmax())
    if steps_mm[index] > max_gap_mm:
        raise DataError(
            f"the sweep has a gap, with no points from {positions_mm[index]:.3f} to "
            f"{positions_mm[index + 1]:.3f} mm. Record points at most {max_gap_mm:.2f} mm apart."
        )


def _reject_discontinuity(
    positions_mm: FloatArray, smooth_mt: FloatArray, floor_mt: FloatArray
) -> None:
    steps_mt, steps_mm = np.abs(np.diff(smooth_mt, axis=0)), np.diff(positions_mm)[:, None]
    nominal_mt = 10 * median_filter(steps_mt, size=(15, 1)) + 2 * np.ptp(smooth_mt) * steps_mm
    if len(jumps := np.argwhere(steps_mt > floor_mt + nominal_mt)):
        row, sensor = jumps[0]
        raise DataError(
            f"hall{sensor + 1} jumps by {steps_mt[row, sensor]:.1f} mT at {positions_mm[row]:.3f} "
            "mm, which is too steep for a magnet's field. Check its wiring and the reference, and "
            "repeat the sweep."
        )


def _decimate_rows(positions_mm: FloatArray) -> IntArray:
    """Return the indices of at most _MAX_ROWS rows, removing rows where they are densest."""
    fractions = (positions_mm - positions_mm[0]) / np.ptp(positions_mm)
    bins = (fractions * _MAX_ROWS / 4).astype(np.int64)
    # Shuffled within each bin, because rows at one position are sorted by their readings.
    shuffled = np.lexsort([np.random.default_rng(0).random(len(bins)), bins])
    ranks = np.arange(len(bins)) - np.searchsorted(bins, bins)
    return np.sort(shuffled[np.argsort(ranks, kind="stable")[:_MAX_ROWS]])


def _estimate_noise(positions_mm: FloatArray, fields_mt: FloatArray) -> FloatArray:
    """Estimate noise from each reading's deviation from the line between its neighbours."""
    order = np.lexsort([np.random.default_rng(0).random(len(positions_mm)), positions_mm])
    fields_mt = fields_mt[order]
    before, after = np.diff(positions_mm)[:-1, None] + 1e-9, np.diff(positions_mm)[1:, None] + 1e-9
    fraction = after / (before + after)
    residual_mt = fields_mt[1:-1] - fraction * fields_mt[:-2] - (1 - fraction) * fields_mt[2:]
    scaled_mt = np.abs(residual_mt) / np.sqrt(1 + fraction**2 + (1 - fraction) ** 2)
    return np.asarray(_MAD_TO_SIGMA * np.median(scaled_mt, axis=0))


def estimate_quantization_mt(fields_mt: FloatArray) -> FloatArray:
    """Return each sensor's smallest nonzero difference between two readings."""
    steps_mt = np.diff(np.sort(fields_mt, axis=0), axis=0)
    return np.asarray(np.where(steps_mt > 1e-9, steps_mt, np.inf).min(axis=0))


def _estimate_saturation_levels(
    positions_mm: FloatArray, smooth_mt: FloatArray, noise_mt: FloatArray
) -> FloatArray:
    span_mt, widths_mm = np.ptp(smooth_mt), np.gradient(positions_mm)
    step_mm = np.diff(positions_mm).max()
    saturation_mt = []
    for sign in (-1, 1):
        readings_mt = sign * smooth_mt
        peaks_mt = readings_mt.max(axis=0)
        at_peak = readings_mt > peaks_mt - 4 * noise_mt
        top_mm, upper_mm, lower_mm = (
            widths_mm @ (readings_mt > peaks_mt - depth * noise_mt) for depth in (4, 40, 120)
        )
        # A parabolic peak is a third as wide at a tenth of the depth, and a tail flattens
        # gradually. Only saturation gives a flat top between straight flanks.
        flat = (top_mm > 0.65 * upper_mm) & (at_peak.sum(axis=0) >= 5)
        flat &= upper_mm - top_mm < 0.8 * (lower_mm - upper_mm) + 2 * step_mm
        flat &= (peaks_mt > peaks_mt.max() - span_mt / 5) & (lower_mm < np.ptp(positions_mm))
        levels_mt = np.nanmedian(np.where(at_peak, readings_mt, np.nan), axis=0)
        # A sensor that did not saturate in the sweep may do so when the magnet is colder.
        out_of_range_mt = peaks_mt.max() + span_mt / 2
        within_nominal_range = peaks_mt.max() < 1.01 * NOMINAL_SATURATION_MT
        nominal_mt = NOMINAL_SATURATION_MT if within_nominal_range else out_of_range_mt
        estimate_mt = np.median(levels_mt[flat]) if flat.any() else nominal_mt
        default_mt = np.where(peaks_mt < estimate_mt + 6 * noise_mt, estimate_mt, out_of_range_mt)
        saturation_mt.append(sign * np.where(flat, levels_mt, default_mt))
    return np.array(saturation_mt)
