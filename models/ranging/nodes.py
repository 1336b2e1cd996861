"""Types and helpers for code that processes a whole frame or a single reading alike.

Such code indexes per-node arrays with `nodes`, which is ALL_NODES or a node index, and uses masks
instead of branches. Its values are arrays in the first case and numpy scalars in the second.
"""

from typing import Any, TypeAlias

import numpy as np

from models.arrays import BoolArray, FloatArray, IntArray

GridShape = tuple[int, int]
NodeSelector = int | slice | IntArray
PerNode: TypeAlias = Any
"""An array with a value for each node, or one node's value."""

MIN_THICKNESS_MM = 25.0
"""A thinner product cannot always be distinguished from the floor."""

_MIN_READING_MM = 1.0
_MAX_READING_MM = 1e9

ALL_NODES = slice(None)
# `mask ^ NOT` is `~mask`, at a tenth of its cost on a numpy scalar.
NOT = np.True_


def mask_missing_readings(reading_mm: FloatArray, fill_mm: float) -> tuple[FloatArray, BoolArray]:
    """Return `reading_mm` with missed echoes replaced by `fill_mm`, and a mask of the echoes."""
    has_echo = (reading_mm > _MIN_READING_MM) & (reading_mm < _MAX_READING_MM)
    return np.where(has_echo, reading_mm, fill_mm), has_echo
