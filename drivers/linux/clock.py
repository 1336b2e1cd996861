"""The clock interface of the drivers and the loop, and its Linux implementation."""

import time
from typing import Protocol


class Clock(Protocol):
    def get_time_ns(self) -> int: ...

    def sleep_until(self, deadline_ns: int) -> None: ...


class MonotonicClock:
    """The kernel's monotonic clock, which wall clock steps do not affect."""

    def __init__(self, spin_ns: int = 0) -> None:
        self._spin_ns = spin_ns

    def get_time_ns(self) -> int:
        return time.monotonic_ns()

    def sleep_until(self, deadline_ns: int) -> None:
        # Wake-up latency is tens of microseconds, so wake `spin_ns` early and busy-wait.
        sleep_ns = deadline_ns - self._spin_ns - time.monotonic_ns()
        if sleep_ns > 0:
            time.sleep(sleep_ns * 1e-9)
        while time.monotonic_ns() < deadline_ns:
            pass


def sleep_for(clock: Clock, duration_s: float) -> None:
    clock.sleep_until(clock.get_time_ns() + round(duration_s * 1e9))
