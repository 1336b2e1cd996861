"""Products on belts, one belt under each row of ultrasonic sensors."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge, Gt, Le

from models.plant.air import Grid

_NODES_PER_S = 1.0
_TOGGLE_TIME_S = 60.0
_RANDOM_HEIGHT_RANGE = (0.05, 0.7)


@dataclass(frozen=True, slots=True)
class ConveyorSettings:
    """The simulated belts. The defaults are the workshop scenario's."""

    product_nodes: Annotated[float, Ge(1)] = 3.0
    """Mean length of a product, in sensor pitches."""
    gap_nodes: Annotated[float, Ge(1)] = 3.0
    """Mean length of a gap, in sensor pitches."""
    usual_height: Annotated[float, Gt(0), Le(0.9)] = 0.5
    """Height of the nominal product, as a fraction of the distance to the floor."""
    other_share: Annotated[float, Ge(0), Le(1)] = 0.5
    """Fraction of products that have a random height from 0.05 to 0.7 of that distance instead."""


class Conveyor:
    def __init__(
        self, settings: ConveyorSettings, shape: tuple[int, int], rng: np.random.Generator
    ) -> None:
        self._settings, self._rng = settings, rng
        rows, columns = shape
        self._heights = np.zeros(shape)
        self._running = rng.random(rows) < 0.5
        self._travel = rng.random(rows)
        for _ in range(columns + round(3 * settings.product_nodes)):
            self._shift_rows(np.arange(rows))

    def advance_time(self, step_s: float) -> Grid:
        """Advance by `step_s`. Return each node's height, as a fraction of the floor distance."""
        self._running ^= self._rng.random(len(self._running)) < step_s / _TOGGLE_TIME_S
        self._travel += self._running * (step_s * _NODES_PER_S)
        while (due_rows := np.flatnonzero(self._travel >= 1)).size:
            self._travel[due_rows] -= 1
            self._shift_rows(due_rows)
        return self._heights

    def _shift_rows(self, rows: np.typing.NDArray[np.intp]) -> None:
        settings, heights = self._settings, self._heights
        end_draw, type_draw, height_draw = self._rng.random((3, len(rows)))
        entering = heights[rows, 0]
        low, high = _RANDOM_HEIGHT_RANGE
        random_heights = low + height_draw * (high - low)
        is_random = type_draw < settings.other_share
        new_heights = np.where(is_random, random_heights, settings.usual_height)
        ends = end_draw * np.where(entering > 0, settings.product_nodes, settings.gap_nodes) < 1
        heights[rows, 1:] = heights[rows, :-1]
        heights[rows, 0] = np.where(ends, new_heights * (entering == 0), entering)
