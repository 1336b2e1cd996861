"""Tests the deadlines of the tick timer."""

from hypothesis import given
from hypothesis import strategies as st

from controller.realtime.tick_timer import TickTimer
from drivers.simulated.clock import SimulatedClock


@given(st.lists(st.integers(0, 5000), min_size=1, max_size=30))
def test_deadlines_stay_periodic_and_missed_ticks_are_skipped(work_ns):
    clock = SimulatedClock()
    timer = TickTimer(clock, 1000)
    previous_timing = timer.wait_for_deadline()
    for duration_ns in work_ns:
        clock.sleep_until(clock.time_ns + duration_ns)
        timing = timer.wait_for_deadline()
        assert timing.time_ns == previous_timing.time_ns + 1000 * (1 + timing.missed_count)
        assert 0 <= clock.time_ns - timing.time_ns < 1000
        previous_timing = timing
