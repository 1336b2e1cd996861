"""Logged readings of an ultrasonic array, indexed by frame."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from models.arrays import FloatArray, IntArray
from models.ranging.nodes import GridShape

# A larger step between distinct readings comes from product heights, not from quantisation.
_MAX_RESOLUTION_MM = 10.001
_RESOLUTION_SAMPLE_SIZE = 200_000
_SPARSE_FRACTION = 0.2


@dataclass(frozen=True, slots=True)
class ReadingLog:
    """`node_indices` and `distance_mm` have one value for each row, in the file's order."""

    shape: GridShape
    origin: tuple[int, int]
    """The row and column numbers that the log uses for node 0."""
    node_indices: IntArray
    distance_mm: FloatArray
    """NaN for a missed echo."""
    row_order: IntArray
    """Row indices, sorted by frame."""
    frame_starts: IntArray
    """The index in `row_order` at which each frame starts, followed by the row count."""

    @property
    def frame_count(self) -> int:
        return len(self.frame_starts) - 1

    @property
    def is_sparse(self) -> bool:
        """Whether the frames cover so few nodes that they are processed as single readings."""
        min_row_count = _SPARSE_FRACTION * self.frame_count * self.shape[0] * self.shape[1]
        return len(self.node_indices) < min_row_count

    def get_frame_rows(self, frame_index: int) -> IntArray:
        return self.row_order[self.frame_starts[frame_index] : self.frame_starts[frame_index + 1]]

    def build_frame_mm(self, rows: IntArray) -> FloatArray:
        """Return a flat frame of the readings in `rows`, with NaN for the other nodes."""
        frame_mm = np.full(self.shape[0] * self.shape[1], np.nan)
        frame_mm[self.node_indices[rows]] = self.distance_mm[rows]
        return frame_mm

    def iter_readings(self, rows: IntArray) -> Iterable[tuple[int, float | None]]:
        """Yield the node index and the distance of each of `rows`. None is a missed echo."""
        distances_mm = (None if math.isnan(mm) else mm for mm in self.distance_mm[rows].tolist())
        return zip(self.node_indices[rows].tolist(), distances_mm, strict=True)

    def get_grid_position(self, node_index: int) -> tuple[int, int]:
        row, column = divmod(node_index, self.shape[1])
        return row + self.origin[0], column + self.origin[1]

    def estimate_resolution_mm(self) -> float:
        """Return the quantisation step of the readings, or 0 if none is evident."""
        stride = max(1, len(self.node_indices) // _RESOLUTION_SAMPLE_SIZE) | 1
        sample_mm = self.distance_mm[::stride]
        steps_mm = np.diff(np.unique(sample_mm[np.isfinite(sample_mm)]))
        step_mm = float(steps_mm.min(initial=np.inf))
        return step_mm if step_mm <= _MAX_RESOLUTION_MM else 0.0
