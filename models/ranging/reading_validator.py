"""Rejects readings of dead nodes and stuck nodes, and echoes detected one carrier period late."""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from models.arrays import BoolArray, FloatArray
from models.ranging.calibration import RangingCalibration
from models.ranging.nodes import NOT, NodeSelector, PerNode

DEAD_MISS_COUNT = 5
# The distance that corresponds to one period of the 40 kHz carrier.
_CYCLE_MM = 4.29
# A repeating node is also stuck if the air's change should have shifted its reading this far.
_STUCK_AIR_CHANGE_MM = 1.5


class RangingSensorHealth(IntEnum):
    OK = 0
    UNLEARNED = 1
    DEAD = 2
    STUCK = 3


@dataclass(slots=True)
class ReadingValidator:
    """The recent history of each node's readings. Part of a corrector's state."""

    calibration: RangingCalibration
    last_mm: FloatArray
    miss_counts: FloatArray
    repeat_counts: FloatArray
    air_at_change: FloatArray
    steady: BoolArray
    stuck: BoolArray
    slip_threshold_mm: float
    """The smallest step between readings that noise and quantisation do not explain."""

    @classmethod
    def from_calibration(cls, calibration: RangingCalibration) -> "ReadingValidator":
        node_count = len(calibration.calibrated)
        last_mm, misses, repeats, air_at_change = (np.zeros(node_count) for _ in range(4))
        steady, stuck = np.zeros(node_count, dtype=bool), np.zeros(node_count, dtype=bool)
        noise_mm = 4 * math.sqrt(2) * calibration.noise_mm
        slip_mm = max(_CYCLE_MM / 2, noise_mm, 1.5 * calibration.resolution_mm)
        return cls(calibration, last_mm, misses, repeats, air_at_change, steady, stuck, slip_mm)

    def validate_readings(
        self, nodes: NodeSelector, reading_mm: PerNode, has_echo: PerNode, air_error: PerNode
    ) -> PerNode:
        """Return the mask of usable readings. `air_error` is the estimated log error of the air."""
        calibration, missed = self.calibration, has_echo ^ NOT
        self.miss_counts[nodes] = (self.miss_counts[nodes] + 1.0) * missed
        last_mm = self.last_mm[nodes]
        # This selection has no rounding error, so a repeated reading compares equal.
        reading_mm = reading_mm * has_echo + last_mm * missed
        step_mm = reading_mm - last_mm
        self.last_mm[nodes] = reading_mm
        repeated = step_mm == 0.0
        self.repeat_counts[nodes] = repeats = (self.repeat_counts[nodes] + has_echo) * repeated

        air_change = (air_error - self.air_at_change[nodes]) * repeated
        self.air_at_change[nodes] = air_error - air_change
        stuck_threshold_mm = (
            _STUCK_AIR_CHANGE_MM + 2 * calibration.resolution_mm + 4 * calibration.noise_mm
        )
        stuck = (abs(air_change) * reading_mm > stuck_threshold_mm) & (repeats >= 3.0)
        if calibration.stuck_repeat_count is not None:
            stuck = stuck | (repeats >= calibration.stuck_repeat_count)
        self.stuck[nodes] = stuck = stuck | (self.stuck[nodes] & repeated)

        is_cycle_step = abs(step_mm - _CYCLE_MM) < _CYCLE_MM - self.slip_threshold_mm
        slipped = self.steady[nodes] & is_cycle_step
        self.steady[nodes] = abs(step_mm) < self.slip_threshold_mm
        return calibration.calibrated[nodes] & ((missed | stuck | slipped) ^ NOT)

    def get_health(self, node_index: int) -> RangingSensorHealth:
        if self.miss_counts[node_index] >= DEAD_MISS_COUNT:
            return RangingSensorHealth.DEAD
        if not self.calibration.calibrated[node_index]:
            return RangingSensorHealth.UNLEARNED
        return RangingSensorHealth.STUCK if self.stuck[node_index] else RangingSensorHealth.OK
