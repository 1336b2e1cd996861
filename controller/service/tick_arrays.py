"""Conversion of tick records to numpy arrays."""

from array import array
from collections.abc import Callable, Iterable
from math import nan
from operator import attrgetter

import numpy as np

from controller.realtime.messages import TickRecord
from models.arrays import FloatArray

TickColumn = str | Callable[[TickRecord], float | None]
"""An attribute path in a TickRecord, such as "outputs.drive.force_n", or a function of one."""


class TickArrays:
    """Accumulates one row of `columns` for each tick, without retaining the records.

    Values are stored as float64, and None as NaN. `append_tick` can subscribe to TickRecord.
    """

    def __init__(self, *columns: TickColumn, start_ns: int | None = None) -> None:
        """`start_ns` is the origin of `time_s`, by default the time of the first tick."""
        self._getters = [attrgetter(item) if isinstance(item, str) else item for item in columns]
        self._start_ns = start_ns
        self._times_s, self._values = array("d"), array("d")

    @classmethod
    def from_ticks(cls, ticks: Iterable[TickRecord], *columns: TickColumn) -> "TickArrays":
        arrays = cls(*columns)
        for tick in ticks:
            arrays.append_tick(tick)
        return arrays

    def append_tick(self, tick: TickRecord) -> None:
        if self._start_ns is None:
            self._start_ns = tick.inputs.time_ns
        # Subtracted as integers: float64 loses nanoseconds after 104 days of uptime.
        self._times_s.append((tick.inputs.time_ns - self._start_ns) * 1e-9)
        for get_value in self._getters:
            value = get_value(tick)
            self._values.append(nan if value is None else value)

    @property
    def time_s(self) -> FloatArray:
        """The time of each tick since `start_ns`."""
        return np.array(self._times_s)

    @property
    def columns(self) -> FloatArray:
        """The values, with shape (column count, tick count), to unpack into one array each."""
        return np.array(self._values).reshape(len(self._times_s), len(self._getters)).T
