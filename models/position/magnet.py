"""The field of a uniformly magnetised cuboid, in closed form."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Gt

from models.arrays import FloatArray


@dataclass(frozen=True, slots=True)
class Magnet:
    """A cuboid magnetised towards the sensors. The defaults are the reference rig's."""

    width_mm: Annotated[float, Gt(0)] = 12.7
    """Size along the motion."""
    length_mm: Annotated[float, Gt(0)] = 12.7
    """Size across the motion."""
    thickness_mm: Annotated[float, Gt(0)] = 6.35
    """Size along the magnetisation."""
    polarisation_t: float = 1.103
    """Remanence. Negative when the south pole faces the sensors."""

    def compute_field_mt(self, offset_mm: FloatArray, height_mm: FloatArray) -> FloatArray:
        """Return the normal field at offsets along the motion and heights above the pole face."""
        half_length = self.length_mm / 2

        def compute_corner_term(x_mm: FloatArray, height: FloatArray) -> FloatArray:
            distance = np.sqrt(x_mm**2 + half_length**2 + height**2)
            return np.arctan(x_mm * half_length / (height * distance))

        def compute_edge_term(x_mm: FloatArray) -> FloatArray:
            near_pole = compute_corner_term(x_mm, height_mm)
            far_pole = compute_corner_term(x_mm, height_mm + self.thickness_mm)
            return near_pole - far_pole

        half_width = self.width_mm / 2
        edges = compute_edge_term(half_width + offset_mm)
        edges = edges + compute_edge_term(half_width - offset_mm)
        return 1e3 * self.polarisation_t / (2 * np.pi) * edges
