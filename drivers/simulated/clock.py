"""The simulator's discrete-event clock. Only a sleep or a bus transfer advances it."""

import heapq
from collections.abc import Callable
from time import perf_counter_ns


class SimulatedClock:
    def __init__(self) -> None:
        self.time_ns = 0
        self.overhead_ns = 0
        """Real time spent in the simulator, which timing measurements exclude."""
        self._events: list[tuple[int, int, Callable[[], None]]] = []
        self._sequence_number = 0

    def get_time_ns(self) -> int:
        return self.time_ns

    def read_net_counter_ns(self) -> int:
        """Return a real-time counter that excludes `overhead_ns`."""
        return perf_counter_ns() - self.overhead_ns

    def pop_overhead_ns(self) -> int:
        """Return `overhead_ns`, and reset it to 0."""
        overhead_ns, self.overhead_ns = self.overhead_ns, 0
        return overhead_ns

    def schedule_at(self, time_ns: int, callback: Callable[[], None]) -> None:
        """Run `callback` at `time_ns`. Callbacks with equal times run in the order scheduled."""
        self._sequence_number += 1
        heapq.heappush(self._events, (max(time_ns, self.time_ns), self._sequence_number, callback))

    def sleep_until(self, deadline_ns: int) -> None:
        events = self._events
        while events and events[0][0] <= deadline_ns:
            self.time_ns, _, callback = heapq.heappop(events)
            callback()
        if deadline_ns > self.time_ns:
            self.time_ns = deadline_ns
