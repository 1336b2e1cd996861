"""Measures the real time spent in each stage of a tick."""

from controller.realtime.loop_hooks import LoopHooks
from controller.realtime.messages import TickDurations


class StageTimer:
    """Each stage ends where the next one starts.

    ServiceConnection marks the start and the end of a tick, and HardwareInterface marks the
    boundaries in between, all of which are at a read or a write.
    """

    def __init__(self, hooks: LoopHooks) -> None:
        self._read_counter_ns = hooks.read_counter_ns
        self._pop_simulator_time_ns = hooks.pop_simulator_time_ns
        self._read_start_ns = self._step_start_ns = self._send_start_ns = 0
        self._auxiliary_start_ns = self._record_start_ns = 0
        self._previous_record_ns = self._previous_simulator_ns = 0

    def start_read_stage(self) -> None:
        self._read_start_ns = self._read_counter_ns()

    def start_step_stage(self) -> None:
        self._step_start_ns = self._read_counter_ns()

    def start_send_stage(self) -> None:
        self._send_start_ns = self._read_counter_ns()

    def start_auxiliary_stage(self) -> None:
        self._auxiliary_start_ns = self._read_counter_ns()

    def start_record_stage(self) -> None:
        self._record_start_ns = self._read_counter_ns()

    def end_tick(self) -> None:
        self._previous_record_ns = self._read_counter_ns() - self._record_start_ns
        self._previous_simulator_ns = self._pop_simulator_time_ns()

    def get_durations(self) -> TickDurations:
        """Return this tick's durations. Valid only during the record stage."""
        return TickDurations(
            self._step_start_ns - self._read_start_ns,
            self._send_start_ns - self._step_start_ns,
            self._auxiliary_start_ns - self._send_start_ns,
            self._record_start_ns - self._auxiliary_start_ns,
            self._previous_record_ns,
            self._previous_simulator_ns,
        )
