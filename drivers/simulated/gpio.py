"""A simulated GPIO chip, with the kernel's bounded queue of timestamped edges."""

import os
from collections import deque
from collections.abc import Callable, Mapping, Sequence

from drivers.linux.gpio import MAX_EDGES_PER_READ, GpioEdge
from drivers.simulated.clock import SimulatedClock

_QUEUE_DEPTH_PER_LINE = 16


class SimulatedGpio:
    def __init__(self, clock: SimulatedClock, on_write: Callable[[], None]) -> None:
        self._clock, self._on_write = clock, on_write
        self._input_lines: Sequence[int] = ()
        self._queue: deque[GpioEdge] = deque()
        self.levels: dict[int, bool] = {}
        self.errno: int | None = None
        """Fault injection: every read and write raises OSError with this code."""

    def request_outputs(self, levels: Mapping[int, bool]) -> "SimulatedGpio":
        self.levels.update(levels)
        return self

    def request_inputs(self, lines: Sequence[int]) -> "SimulatedGpio":
        self._input_lines = lines
        self._queue = deque(maxlen=_QUEUE_DEPTH_PER_LINE * len(lines))
        return self

    def write_levels(self, levels: Mapping[int, bool]) -> None:
        self._raise_injected_error()
        self.levels.update(levels)
        self._on_write()

    def is_high(self, line: int) -> bool:
        self._raise_injected_error()
        return self.levels.get(line, False)

    def read_edges(self) -> Sequence[GpioEdge]:
        self._raise_injected_error()
        return [self._queue.popleft() for _ in range(min(len(self._queue), MAX_EDGES_PER_READ))]

    def close(self) -> None:
        self._input_lines = ()

    def set_input_level(self, line: int, high: bool) -> None:
        """Drive an input line from the simulated device."""
        if self.levels.get(line, False) != high:
            self.levels[line] = high
            if line in self._input_lines:
                self._queue.append(GpioEdge(line, high, self._clock.time_ns))

    def _raise_injected_error(self) -> None:
        if self.errno is not None:
            raise OSError(self.errno, os.strerror(self.errno))
