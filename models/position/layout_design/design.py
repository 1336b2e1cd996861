"""Predicts the error bounds of a magnet and a sensor array, and optimises the gap and pitch."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from models.arrays import BoolArray, FloatArray
from models.plant.hall_array import CLIP_MT, PACKAGE_DEPTH_MM, HallArray, HallArraySettings
from models.position.error_metrics import compute_rms_um
from models.position.layout import MIN_SEPARATION, find_nearest_aliases
from models.position.layout_design.error_bound import compute_bound_mm, compute_slopes_mt_per_mm
from models.position.magnet import Magnet

MIN_SENSORS_FOR_DRIFT = 5
"""The minimum for one scan to give the position and three drift components with redundancy."""
_MAX_BOUND_MM = 1.0
_SEARCH_STEPS = 13
_MAX_POINTS = 900


@dataclass(frozen=True)
class LayoutDesign:
    magnet: Magnet
    stroke_mm: float
    sensor_count: int
    pitch_mm: float
    gap_mm: float
    noise_mt: float
    first_mm: float | None = None
    """The first sensor's position. None centres the array on the stroke."""

    @cached_property
    def array(self) -> HallArray:
        centred_mm = (self.stroke_mm - (self.sensor_count - 1) * self.pitch_mm) / 2
        first_mm = centred_mm if self.first_mm is None else self.first_mm
        settings = HallArraySettings(
            self.sensor_count, first_mm, self.pitch_mm, self.gap_mm, self.noise_mt
        )
        return HallArray(self.magnet.compute_field_mt, settings, np.random.default_rng(0))

    @cached_property
    def positions_mm(self) -> FloatArray:
        point_count = 16 * self.stroke_mm / (self.gap_mm + PACKAGE_DEPTH_MM)
        return np.linspace(0, self.stroke_mm, int(np.clip(point_count, 150, _MAX_POINTS)))

    @cached_property
    def fields_mt(self) -> FloatArray:
        return np.clip(self.array.compute_unclipped_mt(self.positions_mm), -CLIP_MT, CLIP_MT)

    @property
    def saturated(self) -> BoolArray:
        return np.abs(self.fields_mt) >= CLIP_MT

    @property
    def slopes_mt_per_mm(self) -> FloatArray:
        return compute_slopes_mt_per_mm(self.array, self.positions_mm)

    @cached_property
    def known_drift_bound_mm(self) -> FloatArray:
        bounds_mm = compute_bound_mm(self.array, self.positions_mm, drift_known=True)
        return np.minimum(bounds_mm, _MAX_BOUND_MM)

    @cached_property
    def drift_bound_mm(self) -> FloatArray:
        return np.minimum(compute_bound_mm(self.array, self.positions_mm), _MAX_BOUND_MM)

    @cached_property
    def separations(self) -> FloatArray:
        return find_nearest_aliases(self.positions_mm, self.fields_mt / self.noise_mt)[0]

    @property
    def unique(self) -> bool:
        return bool(self.separations.min() >= MIN_SEPARATION)

    @cached_property
    def cost_mm(self) -> float:
        """The objective: the maximum bound. 1% of the mean breaks ties at _MAX_BOUND_MM."""
        drift_observable = self.sensor_count >= MIN_SENSORS_FOR_DRIFT
        bounds_mm = self.drift_bound_mm if drift_observable else self.known_drift_bound_mm
        return float(bounds_mm.max() + 0.01 * bounds_mm.mean())

    def compute_metrics(self) -> dict[str, float | bool | None]:
        unclipped_mt = self.array.compute_unclipped_mt(self.positions_mm)
        metrics: dict[str, float | bool | None] = {
            "gap_mm": self.gap_mm,
            "pitch_mm": self.pitch_mm,
            "first_mm": self.array.settings.first_mm,
            "unique": self.unique,
            "peak_field_mt": float(np.abs(unclipped_mt).max()),
            "saturated_percent": float(100 * np.mean(self.saturated)),
        }
        for name, bounds_mm in (
            ("bound", self.known_drift_bound_mm),
            ("drift_bound", self.drift_bound_mm),
        ):
            finite = bounds_mm.max() < _MAX_BOUND_MM
            metrics[f"{name}_rms_um"] = compute_rms_um(bounds_mm) if finite else None
            metrics[f"{name}_worst_um"] = float(1e3 * bounds_mm.max()) if finite else None
        return metrics


def optimize_layout(
    design: LayoutDesign, min_gap_mm: float, min_pitch_mm: float
) -> LayoutDesign | None:
    """Return the centred, unambiguous layout with the lowest `cost_mm`, or None if none exists."""
    magnet = design.magnet
    magnet_size_mm = max(magnet.width_mm, magnet.thickness_mm)
    max_pitch_mm = (design.stroke_mm + 3 * magnet_size_mm) / (design.sensor_count - 1)
    gaps_mm = min_gap_mm + 1.5 * magnet_size_mm * np.linspace(0, 1, _SEARCH_STEPS) ** 2
    pitches_mm = np.linspace(min_pitch_mm, max(max_pitch_mm, min_pitch_mm), _SEARCH_STEPS)

    def select_best(gaps_mm: FloatArray, pitches_mm: FloatArray) -> LayoutDesign | None:
        pairs = itertools.product(np.unique(gaps_mm.round(2)), np.unique(pitches_mm.round(2)))
        candidates = [
            replace(design, gap_mm=float(gap), pitch_mm=float(pitch), first_mm=None)
            for gap, pitch in pairs
        ]
        candidates.sort(key=lambda candidate: candidate.cost_mm)
        for candidate in candidates:
            if candidate.cost_mm < _MAX_BOUND_MM and candidate.unique:
                return candidate
        return None

    def refine_grid(values: FloatArray, value: float) -> FloatArray:
        index = int(np.abs(values - value).argmin())
        low, high = values[max(index - 1, 0)], values[min(index + 1, len(values) - 1)]
        return np.append(np.linspace(low, high, 7), value)

    coarse = select_best(gaps_mm, pitches_mm)
    if coarse is None:
        return None
    fine_gaps_mm = refine_grid(gaps_mm, coarse.gap_mm)
    fine_pitches_mm = refine_grid(pitches_mm, coarse.pitch_mm)
    return select_best(fine_gaps_mm, fine_pitches_mm)
