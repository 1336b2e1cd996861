"""The CAN load, scan time, drive watchdog timing and stopping distance of a configuration."""

import math

from controller.config.settings import Settings
from drivers.adc.scanner import compute_scan_time_ns
from drivers.canopen_stack.frames import compute_frame_bits
from drivers.cia402_drive import cyclic

# The remainder is reserved for drive watchdog frames, SDOs, EMCYs and retransmissions.
MAX_BUS_LOAD = 0.7
# The remainder of a tick is reserved for computing the drive command and transmitting it.
MAX_SCAN_FRACTION = 0.6
MAX_SPI_UTILIZATION = 0.9
MASTER_CYCLE_BITS = compute_frame_bits(0) + 2 * compute_frame_bits(8)


def compute_max_scans_per_tick(settings: Settings) -> int:
    return int(MAX_SCAN_FRACTION * settings.loop.period_ns / compute_scan_time_ns(settings.hall))


def get_scans_per_tick(settings: Settings) -> int:
    return settings.hall.scans_per_tick or max(min(compute_max_scans_per_tick(settings), 2), 1)


def compute_scan_utilization(settings: Settings) -> float:
    """Return the fraction of a tick that the Hall scans take."""
    scan_time_ns = get_scans_per_tick(settings) * compute_scan_time_ns(settings.hall)
    return scan_time_ns * 1e-9 * settings.loop.rate_hz


def compute_watchdog_timeout_ns(settings: Settings) -> int:
    return cyclic.compute_watchdog_timeout_ns(settings.drive, settings.loop.period_ns)


def compute_max_pause_ns(settings: Settings) -> int:
    """Return the longest pause of the loop during which the drive watchdog cannot expire.

    A pause may begin up to one heartbeat interval, less one tick, after the last heartbeat.
    """
    period_ns = settings.loop.period_ns
    heartbeat_interval_ns = cyclic.compute_heartbeat_interval_ns(settings.drive, period_ns)
    return compute_watchdog_timeout_ns(settings) - heartbeat_interval_ns + period_ns


def compute_master_bits_per_s(settings: Settings) -> float:
    """Return the master's traffic on the drive's bus, which is 0 if it has a separate bus."""
    return settings.shared_bus * settings.master.cycle_hz * MASTER_CYCLE_BITS


def compute_bus_load(settings: Settings) -> float:
    """Return the fraction of the drive's bus capacity that the cyclic frames use."""
    drive_bits_per_s = settings.loop.rate_hz * cyclic.compute_nominal_cycle_bits()
    return (drive_bits_per_s + compute_master_bits_per_s(settings)) / settings.drive.bitrate


def compute_stopping_distance_mm(
    settings: Settings, mass_kg: float, friction_n: float, brake_n: float
) -> tuple[float, float]:
    """Return the travel before and after the drive watchdog expires.

    This is the worst case: the loop fails at `limits.speed_mm_s` with `limits.force_n` applied.
    `friction_n` is negative if a constant load exceeds the friction.
    """
    time_s = (compute_watchdog_timeout_ns(settings) + settings.loop.period_ns) * 1e-9
    start_mm_s = settings.limits.speed_mm_s
    end_mm_s = start_mm_s + 1e3 * max(settings.limits.force_n - friction_n, 0) / mass_kg * time_s
    decelerating_force_n = brake_n + friction_n
    braking_distance_mm = math.inf
    if decelerating_force_n > 0:
        braking_distance_mm = mass_kg * end_mm_s**2 / (2e3 * decelerating_force_n)
    return (start_mm_s + end_mm_s) / 2 * time_s, braking_distance_mm
