"""The calibration of an ultrasonic array: each node's gain and offset, and the noise level."""

from dataclasses import dataclass

import numpy as np

from models.arrays import BoolArray, FloatArray
from models.ranging.nodes import GridShape, NodeSelector, PerNode

TYPICAL_NOISE_MM = 0.35


@dataclass(frozen=True, slots=True, eq=False)
class RangingCalibration:
    """A reading is exp(log_gain + air error) × distance + offset. Arrays are flat, row-major."""

    shape: GridShape
    floor_mm: float
    calibrated: BoolArray
    """False for a grid position with no sensor, and for a node with no stable floor reading."""
    log_gain: FloatArray
    offset_mm: FloatArray
    noise_mm: float = TYPICAL_NOISE_MM
    """The rms reading noise of the median node."""
    resolution_mm: float = 0.0
    """The quantisation step of the readings, or 0 if they are not quantised."""
    stuck_repeat_count: int | None = None
    """This many identical readings mean a stuck node. None if the noise is too low to tell."""

    @classmethod
    def create_uncalibrated(cls, shape: GridShape, floor_mm: float) -> "RangingCalibration":
        node_count = shape[0] * shape[1]
        return cls(
            shape,
            floor_mm,
            np.zeros(node_count, dtype=bool),
            np.zeros(node_count),
            np.zeros(node_count),
        )

    def is_equivalent(self, other: "RangingCalibration") -> bool:
        return (
            self.shape == other.shape
            and self.floor_mm == other.floor_mm
            and np.array_equal(self.log_gain, other.log_gain)
            and np.array_equal(self.offset_mm, other.offset_mm)
        )

    def compute_floor_error(self, nodes: NodeSelector, reading_mm: PerNode) -> PerNode:
        """Return the air's log error, assuming that `reading_mm` is an echo from the floor."""
        # abs and 1e-12 keep the logarithm finite for a reading at or below the offset.
        ratio = abs(reading_mm - self.offset_mm[nodes]) / self.floor_mm + 1e-12
        return np.log(ratio) - self.log_gain[nodes]
