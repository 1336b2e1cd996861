"""Finds the loop rates that a board with a measured tick profile can sustain."""

from typing import NamedTuple

from controller.commissioning.diagnostics.loop_timing import TickTimeProfile
from controller.config import budget
from controller.config.collision_config import load_collision_config
from controller.config.conflicts import find_conflicts
from controller.config.dotted_keys import apply_overrides
from controller.config.settings import Settings
from controller.errors import HallservoError

_RATES_HZ = (2500, 2000, 1000, 500, 250, 200, 100)
_SCAN_COUNTS = (2, 1)
# Leaves margin for what a short test omits: master traffic, thermal throttling and system load.
_MAX_UTILISATION = 0.85
_MAX_MISSED_FRACTION = 0.01


class LoopRate(NamedTuple):
    rate_hz: float
    scans_per_tick: int

    def __str__(self) -> str:
        return f"loop.rate_hz {self.rate_hz:g} with hall.scans_per_tick {self.scans_per_tick}"


def estimate_tick_us(settings: Settings, profile: TickTimeProfile, rate: LoopRate) -> float:
    auxiliary_scale = 1.0
    if settings.collision.accelerometer_enabled:
        # A longer period accumulates more accelerometer samples to read.
        auxiliary_scale = max(settings.loop.rate_hz / rate.rate_hz, 1)
    scans_us = rate.scans_per_tick * profile.scan_us
    auxiliary_us = auxiliary_scale * profile.slow_tasks_us
    return profile.late_us + scans_us + profile.compute_us + auxiliary_us


def is_rate_sustainable(settings: Settings, profile: TickTimeProfile, rate: LoopRate) -> bool:
    candidate_settings = apply_overrides(
        settings, {"loop.rate_hz": rate.rate_hz, "hall.scans_per_tick": rate.scans_per_tick}
    )
    try:
        load_collision_config(candidate_settings)
    except HallservoError:
        return False
    return (
        not any(find_conflicts(candidate_settings))
        and estimate_tick_us(settings, profile, rate) <= _MAX_UTILISATION * 1e6 / rate.rate_hz
        and profile.longest_gap_us <= budget.compute_max_pause_ns(candidate_settings) / 1e3
    )


def get_configured_rate(settings: Settings) -> LoopRate:
    return LoopRate(settings.loop.rate_hz, budget.get_scans_per_tick(settings))


def find_max_rate(settings: Settings, profile: TickTimeProfile) -> LoopRate | None:
    """Return the highest sustainable rate among _RATES_HZ and the configured one, if any."""
    rates = {LoopRate(rate_hz, scan_count) for rate_hz in _RATES_HZ for scan_count in _SCAN_COUNTS}
    rates.add(get_configured_rate(settings))
    if profile.missed > _MAX_MISSED_FRACTION * profile.ticks:
        rates = {rate for rate in rates if rate.rate_hz < settings.loop.rate_hz}
    sustainable_rates = [rate for rate in rates if is_rate_sustainable(settings, profile, rate)]
    return max(sustainable_rates, default=None)
