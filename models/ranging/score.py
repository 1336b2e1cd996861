"""Accuracy of corrected distances against the true ones."""

from dataclasses import dataclass, field

import numpy as np

from models.arrays import BoolArray, FloatArray


@dataclass(slots=True)
class RangingScore:
    """Percentage errors of the valid readings among the scored ones, pooled over seeds."""

    error_sum_pct: float = 0.0
    max_error_pct: float = 0.0
    valid_count: int = 0
    scored_count: int = 0
    flag_frames: list[int] = field(default_factory=list)

    def add_readings(
        self, distance_mm: FloatArray, true_mm: FloatArray, valid: BoolArray, scored: BoolArray
    ) -> None:
        errors = 100 * abs(distance_mm / true_mm - 1)[valid & scored]
        self.error_sum_pct += float(errors.sum())
        self.max_error_pct = max(self.max_error_pct, float(errors.max(initial=0)))
        self.valid_count += errors.size
        self.scored_count += int(scored.sum())

    @property
    def mape_pct(self) -> float:
        return self.error_sum_pct / self.valid_count if self.valid_count else np.nan

    def compute_metrics(self) -> dict[str, float]:
        return {
            "mape_pct": self.mape_pct,
            "worst_pct": self.max_error_pct,
            "valid_pct": 100 * self.valid_count / self.scored_count
            if self.scored_count
            else np.nan,
        }
