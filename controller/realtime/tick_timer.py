"""Waits for each tick's absolute deadline. Missed deadlines are skipped and counted."""

from typing import NamedTuple

from drivers.linux.clock import Clock

# The kernel's timer interrupt occurs on whole milliseconds, and would delay a deadline there.
_KERNEL_TICK_OFFSET_NS = 280_000


class TickTiming(NamedTuple):
    time_ns: int
    late_ns: int
    missed_count: int


class TickTimer:
    def __init__(
        self, clock: Clock, period_ns: int, phase_ns: int = _KERNEL_TICK_OFFSET_NS
    ) -> None:
        self._clock = clock
        self._phase_ns = phase_ns
        self._period_ns = period_ns
        self._next_deadline_ns: int | None = None

    def wait_for_deadline(self) -> TickTiming:
        period_ns, deadline_ns = self._period_ns, self._next_deadline_ns
        if deadline_ns is None:
            deadline_ns = (self._clock.get_time_ns() // period_ns + 1) * period_ns + self._phase_ns
        self._clock.sleep_until(deadline_ns)
        late_ns = self._clock.get_time_ns() - deadline_ns
        missed_count = late_ns // period_ns
        time_ns = deadline_ns + missed_count * period_ns
        self._next_deadline_ns = time_ns + period_ns
        return TickTiming(time_ns, late_ns, missed_count)
