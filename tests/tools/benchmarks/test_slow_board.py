"""Overrun counting in `bench slow-board`."""

from tools.benchmarks.slow_board import run_with_tick_delays, scale_settings_to_rate


def test_a_tick_overruns_only_when_its_duration_exceeds_the_period():
    settings = scale_settings_to_rate(200, {})
    within_budget = run_with_tick_delays(settings, 0, [4_400_000])
    assert (within_budget["overruns"], within_budget["fault"]) == (0, None)
    over_budget = run_with_tick_delays(settings, 0, [7_000_000])
    assert over_budget["overruns"] == over_budget["ticks"]
    assert over_budget["missed_ticks"]
    assert over_budget["fault"]
