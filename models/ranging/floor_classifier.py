"""Classifies which nodes measure the empty floor (the paper's Z-MODE), by gating innovations."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from models.arrays import BoolArray, FloatArray
from models.ranging.calibration import RangingCalibration
from models.ranging.nodes import NOT, NodeSelector, PerNode

_GATE_SIGMAS = 5.0
_MIN_GATE_MM = 2.0
_MIN_PRODUCT_MM = 4.0
_NOISE_UPDATE_RATE = 0.02
# The floor's search range above and below its predicted position, as fractions of `floor_mm`.
_MAX_ABOVE_FRACTION = 0.025
_MAX_BELOW_FRACTION = 0.1
_PERSISTENT_OUTLIER_COUNT = 3.0
# A step between two readings is a change of surface above this multiple of _MIN_PRODUCT_MM, which
# exceeds a cycle slip. A step away from the sensor is tested at _GHOST_SIGMAS of the noise.
_SURFACE_STEP_FACTOR = 1.5
_GHOST_SIGMAS = 3.0
_MISCALIBRATED_COUNT = 10.0

MAX_UNOBSERVED_AIR_ERROR = 0.007
"""The largest log error outside the gate that the air can cause between floor readings."""


class ReadingContext(NamedTuple):
    """What is known about a reading besides its innovation."""

    step: PerNode
    """The change since the node's previous echo, as a fraction of `floor_mm`."""
    was_steady: PerNode
    """The node's two previous pings measured one surface."""
    occluded: PerNode
    """No nearby node measures the floor."""


@dataclass(slots=True)
class FloorClassifier:
    """Part of the corrector's state. Innovations are log ratios, negative above the floor."""

    product_threshold: float
    """A surface higher than this fraction of `floor_mm` is a product, not a change of the air."""
    min_gate_squared: float
    min_step: float
    noise_variance: FloatArray
    """The variance of each node's innovations."""
    on_floor: BoolArray
    """The classification of each node's last usable reading."""
    on_thin_product: BoolArray
    """The surface is a product. It remains one until it steps, however wide the gate becomes."""
    outlier_counts: FloatArray
    """The number of consecutive readings that were near the floor but outside the gate."""
    beyond_floor_counts: FloatArray = field(default_factory=lambda: np.zeros(0))
    """The number of steady readings beyond the floor since the node last measured the floor."""

    @classmethod
    def from_calibration(
        cls, calibration: RangingCalibration, min_thickness_mm: float
    ) -> "FloorClassifier":
        node_count, floor_mm = len(calibration.calibrated), calibration.floor_mm
        return cls(
            product_threshold=min(min_thickness_mm / floor_mm, _MAX_ABOVE_FRACTION),
            min_gate_squared=(max(_MIN_GATE_MM, 1.5 * calibration.resolution_mm) / floor_mm) ** 2,
            min_step=_MIN_PRODUCT_MM / floor_mm,
            noise_variance=np.full(node_count, (calibration.noise_mm / floor_mm) ** 2),
            on_floor=np.zeros(node_count, dtype=bool),
            on_thin_product=np.zeros(node_count, dtype=bool),
            outlier_counts=np.zeros(node_count),
            beyond_floor_counts=np.zeros(node_count),
        )

    @property
    def min_surface_step(self) -> float:
        return _SURFACE_STEP_FACTOR * self.min_step

    def classify_readings(
        self,
        nodes: NodeSelector,
        innovation: PerNode,
        variance: PerNode,
        usable: PerNode,
        context: ReadingContext,
    ) -> tuple[PerNode, PerNode]:
        """Return the floor mask and the validity mask. `variance` is that of the air estimate."""
        noise_variance, squared = self.noise_variance[nodes], innovation * innovation
        was_product, was_floor = self.on_thin_product[nodes], self.on_floor[nodes]
        excess = (squared - self.min_gate_squared) / _GATE_SIGMAS**2 - noise_variance
        near = (innovation > -self.product_threshold) | (squared < variance)
        in_gate = (excess < 0.0) | (near & (excess < variance))

        step = context.step
        min_step_squared = max(self.min_surface_step**2, self.min_gate_squared)
        stepped = step * step > min_step_squared + 2 * _GATE_SIGMAS**2 * noise_variance
        continuous = stepped ^ NOT
        # A ghost echo has a longer path than the surface's own echo.
        ghost_limit = (min_step_squared + _GHOST_SIGMAS**2 * noise_variance) ** 0.5
        receded = step > ghost_limit
        ghost = receded & was_floor & (innovation > ghost_limit)

        # After another product, a small height can also be the air's change under that product.
        exceeds_air = (context.occluded ^ NOT) | (innovation < -MAX_UNOBSERVED_AIR_ERROR)
        product = (
            usable
            & (innovation < -self.min_step)
            & (excess >= 0.0)
            & (
                (was_product & continuous)
                | (was_floor & stepped & (step < 0.0))
                | ((in_gate ^ NOT) & (was_floor | (stepped & exceeds_air) | (near ^ NOT)))
            )
        )
        on_floor = usable & in_gate & ((product | ghost) ^ NOT)
        off_floor = on_floor ^ NOT
        ambiguous = usable & near & off_floor
        noise_update = (squared - noise_variance) * (on_floor & (excess < 0.0)) * _NOISE_UPDATE_RATE
        self.noise_variance[nodes] = noise_variance + noise_update
        # The first reading of a lower product is invalid, since a ghost echo gives the same step.
        unconfirmed = receded & was_product & context.was_steady

        # An unusable reading leaves its node's classification unchanged.
        unusable = usable ^ NOT
        self.on_thin_product[nodes] = product | (was_product & unusable)
        self.on_floor[nodes] = on_floor | (was_floor & unusable)
        plausible = ambiguous & (innovation < _MAX_BELOW_FRACTION)
        outlier_counts = (self.outlier_counts[nodes] + plausible) * (plausible | unusable)
        self.outlier_counts[nodes] = outlier_counts
        beyond_limit = max(MAX_UNOBSERVED_AIR_ERROR, self.min_surface_step)
        beyond_floor = plausible & continuous & (innovation > beyond_limit)
        beyond_counts = (self.beyond_floor_counts[nodes] + beyond_floor) * off_floor
        self.beyond_floor_counts[nodes] = beyond_counts
        # The first reading of a thin product is invalid, since a draught gives the same step.
        is_repeated = (outlier_counts > 1.0) | (was_product & continuous)
        confirmed = (unconfirmed ^ NOT) & ((near ^ NOT) | is_repeated)
        is_thick = usable & (near ^ NOT)
        return on_floor, on_floor | ((product | is_thick) & confirmed & (beyond_counts == 0.0))

    def is_miscalibrated(self, node_index: int) -> bool:
        """Return whether the node's floor is persistently beyond its calibrated distance."""
        return bool(self.beyond_floor_counts[node_index] >= _MISCALIBRATED_COUNT)

    def find_suspects(self, nodes: NodeSelector) -> tuple[PerNode, PerNode]:
        """Return masks of the outliers that the air may have caused, and of the persistent ones."""
        outlier_counts = self.outlier_counts[nodes]
        suspects = (outlier_counts == 1) | ((outlier_counts > 1) & ~self.on_thin_product[nodes])
        return suspects, suspects & (outlier_counts >= _PERSISTENT_OUTLIER_COUNT)
