"""Attributes a simultaneous step of many floor readings to the air, or leaves it unresolved.

Warm air and a thin sheet both shorten the floor readings. The step is attributed to the air if it
fades with distance, or if the readings of several tall nodes shrink by the same ratio.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from models.arrays import BoolArray, FloatArray
from models.ranging.nodes import NodeSelector, PerNode

# A draught changes the log error by at most this between two readings (7 K), and the rms
# variation of that change over a neighbourhood is at least this fraction of its mean.
_MAX_DRAUGHT_STEP = 0.012
_MIN_DRAUGHT_VARIATION = 0.3
# Below this log ratio to the floor, a lift by a sheet is 35% larger than the air's step.
_TALL_PRODUCT_LOG_RATIO = -0.3
_PRODUCT_STEP_RANGE = (-0.05, -0.002)
_PRODUCT_STEP_TOLERANCE = 0.15
# The height of a product under fewer nodes can change by the floor's ratio by coincidence.
_MIN_AGREEING_NODE_COUNT = 3


@dataclass(slots=True)
class StepResolver:
    """Part of the corrector's state. Steps and innovations are log ratios."""

    last_step: FloatArray = field(default_factory=lambda: np.zeros(0))
    """The log ratio of each node's last reading to its previous echo, or 0 after a missed echo."""
    unresolved: BoolArray = field(default_factory=lambda: np.zeros(0, dtype=bool))
    """The node is near an unresolved step, and no nearby node has measured the floor since."""

    @classmethod
    def create_initial(cls, node_count: int) -> "StepResolver":
        return cls(np.zeros(node_count), np.zeros(node_count, dtype=bool))

    def is_air_step(
        self,
        neighbours: NodeSelector,
        average: Callable[[FloatArray], PerNode],
        innovations: FloatArray,
        is_outlier: BoolArray,
    ) -> PerNode:
        """`innovations` and `is_outlier` are those of `neighbours`, which `average` weights."""

        def compute_mean(values: FloatArray, mask: BoolArray) -> PerNode:
            return average(values * mask) / (average(mask.astype(np.float64)) + 1e-30)

        floor_step = compute_mean(innovations, is_outlier)
        spread = compute_mean(innovations * innovations, is_outlier) - floor_step * floor_step
        is_graded = spread > (_MIN_DRAUGHT_VARIATION * floor_step) ** 2

        steps = self.last_step[neighbours]
        is_shifted = (steps > _PRODUCT_STEP_RANGE[0]) & (steps < _PRODUCT_STEP_RANGE[1])
        is_tall_shifted = is_shifted & (innovations < _TALL_PRODUCT_LOG_RATIO)
        tolerance = -_PRODUCT_STEP_TOLERANCE * floor_step
        agreeing_count = np.count_nonzero(is_tall_shifted & (abs(steps - floor_step) < tolerance))
        is_proportional = abs(compute_mean(steps, is_tall_shifted) - floor_step) < tolerance
        is_proportional &= agreeing_count >= _MIN_AGREEING_NODE_COUNT
        return (is_graded & (floor_step > -_MAX_DRAUGHT_STEP)) | is_proportional
