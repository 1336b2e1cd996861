"""Estimates the air's drift from occluded nodes, where no nearby node measures the floor.

A reading steps when a product moves, and drifts when the air changes. A slowly filling bin also
causes drift, so only a small drift is compensated; a larger one invalidates the reading.
"""

from dataclasses import dataclass

import numpy as np

from models.arrays import BoolArray, FloatArray
from models.ranging.nodes import NodeSelector, PerNode

# The squared 5σ and 3σ bounds on the difference of two readings, in variances of one reading.
_FIVE_SIGMA_VARIANCES = 50.0
_THREE_SIGMA_VARIANCES = 18.0
# Squared log errors: the air's largest step between readings, and the largest drift compensated.
_MAX_STEP_SQUARED = 0.001**2
_MAX_DRIFT_SQUARED = 0.005**2
# Each skipped step leaves two readings' noise in `total_drift`, so it decays by this fraction.
_FORGETTING_FRACTION = 0.3


@dataclass(slots=True)
class OccludedDriftTracker:
    """Part of the corrector's state."""

    occluded: BoolArray
    """No nearby node has measured the floor since this node's last reading."""
    last_innovation: FloatArray
    total_drift: FloatArray

    @classmethod
    def create_initial(cls, node_count: int) -> "OccludedDriftTracker":
        return cls(np.zeros(node_count, dtype=bool), np.zeros(node_count), np.zeros(node_count))

    def update_drift(
        self, nodes: NodeSelector, innovation: PerNode, noise_variance: PerNode, usable: PerNode
    ) -> tuple[PerNode, PerNode]:
        """Return the drift to compensate, and its square where it is excessive, otherwise 0.

        Drift is a log error, and `noise_variance` is the variance of one reading's log error.
        """
        last, occluded = self.last_innovation[nodes], self.occluded[nodes]
        step = (innovation - last) * usable
        self.last_innovation[nodes] = last + step
        if not np.count_nonzero(occluded):
            self.total_drift[nodes] = 0.0
            return 0.0, 0.0
        jumped = step * step > _FIVE_SIGMA_VARIANCES * noise_variance + _MAX_STEP_SQUARED
        total = self.total_drift[nodes]
        total = (total + step - (step + _FORGETTING_FRACTION * total) * jumped) * occluded
        self.total_drift[nodes] = total
        squared = total * total
        excess = squared - _THREE_SIGMA_VARIANCES * noise_variance
        drift = total * excess * (excess > 0.0) / (squared + 1e-30)
        is_significant = squared > _FIVE_SIGMA_VARIANCES * noise_variance
        return drift, squared * (is_significant & (squared > _MAX_DRIFT_SQUARED))
