"""The `loop` section of the configuration."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge, Le


@dataclass(frozen=True, slots=True)
class LoopSettings:
    """The real-time loop."""

    rate_hz: Annotated[float, Ge(50), Le(10_000)] = 1000.0
    """The number of ticks per second."""
    spin_us: Annotated[float, Ge(0), Le(1000)] = 150.0
    """The busy-wait before each deadline. A longer one reduces jitter and uses more CPU time."""
    priority: Annotated[int, Ge(1), Le(99)] | None = 45
    """The SCHED_FIFO priority, below the CAN and SPI interrupt threads' 50. `null` for none."""
    cpu: Annotated[int, Ge(0)] | None = None
    """The CPU core to run on, by default the last one. Use a separate core for each axis."""

    @property
    def period_ns(self) -> int:
        return round(1e9 / self.rate_hz)
