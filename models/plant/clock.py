"""The plant's read-only interface to the simulated clock."""

from typing import Protocol


class PlantClock(Protocol):
    @property
    def time_ns(self) -> int: ...
