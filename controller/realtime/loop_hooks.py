"""The points at which a simulator connects to the loop above the drivers."""

from collections.abc import Callable
from time import monotonic_ns, perf_counter_ns
from typing import NamedTuple

from drivers.canopen_stack.frames import CanFrame


class LoopHooks(NamedTuple):
    """The defaults are for real hardware."""

    read_counter_ns: Callable[[], int] = perf_counter_ns
    """Returns real time, excluding the time spent in a simulator."""
    pop_simulator_time_ns: Callable[[], int] = lambda: 0
    """Returns the real time spent in a simulator since the previous call."""
    get_true_mm: Callable[[], float | None] = lambda: None
    """Returns the stage's true position at the start of the tick."""
    handle_gateway_frame: Callable[[CanFrame], None] = lambda _: None
    """Receives each frame that a client of the slcan gateway sends."""
    get_service_time_ns: Callable[[], int] = monotonic_ns
    """Reads the service's clock, on which requests have their deadlines."""


HARDWARE_HOOKS = LoopHooks()
