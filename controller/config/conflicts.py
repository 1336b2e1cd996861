"""Finds settings that are valid individually, but cannot be used together."""

from collections.abc import Iterator

from controller.config import budget
from controller.config.settings import Settings
from drivers.adc.scanner import compute_scan_time_ns
from drivers.cia402_drive.cyclic import compute_nominal_cycle_bits


def find_conflicts(settings: Settings) -> Iterator[tuple[str, str]]:
    """Yield a dotted key and an error message for each conflict. The message follows the key."""
    drive, node_id = settings.drive, settings.master.node_id
    if budget.compute_bus_load(settings) > budget.MAX_BUS_LOAD:
        yield "loop.rate_hz", _describe_bus_conflict(settings)
    elif budget.get_scans_per_tick(settings) > budget.compute_max_scans_per_tick(settings):
        yield _describe_scan_conflict(settings)
    timeout_ns = budget.compute_watchdog_timeout_ns(settings)
    if drive.deadman_s is not None and timeout_ns > round(drive.deadman_s * 1e9):
        yield "drive.deadman_s", f"is less than three ticks. Use {timeout_ns / 1e9:g} or more."
    if settings.shared_bus and node_id in (drive.node_id, drive.heartbeat_producer_id):
        message = f"is {node_id}, which `drive` uses on the same bus. Choose another node ID."
        yield "master.node_id", message
    device = settings.collision.sensor.device
    is_adc_device = any(chip.device == device for chip in settings.hall.chips)
    if settings.collision.accelerometer_enabled and is_adc_device:
        message = f"is {device}, which hall.chips uses too. Give each chip its own chip select."
        yield "collision.sensor.device", message
    sensor_count, simulated_count = settings.hall.sensor_count, settings.simulator.sensors.count
    if settings.simulated and simulated_count != sensor_count:
        message = f"is {simulated_count}, but hall.chips has {sensor_count}. Make them equal."
        yield "simulator.sensors.count", message


def _describe_bus_conflict(settings: Settings) -> str:
    drive, cycle_bit_count = settings.drive, compute_nominal_cycle_bits()
    master_bits_per_s = budget.compute_master_bits_per_s(settings)
    available_bits_per_s = budget.MAX_BUS_LOAD * drive.bitrate - master_bits_per_s
    max_rate_hz = max(int(available_bits_per_s / cycle_bit_count), 0)
    shared_bus_text = " in addition to the master's frames" if settings.shared_bus else ""
    bitrate_advice = "1 Mbit/s, or " if drive.bitrate < 1_000_000 else ""
    return (
        f"is {settings.loop.rate_hz:g}, but one cycle takes {cycle_bit_count} bits"
        f"{shared_bus_text} and {drive.interface} runs at {drive.bitrate // 1000} kbit/s "
        f"({budget.compute_bus_load(settings):.0%} load). "
        f"Use {bitrate_advice}a rate of at most {max_rate_hz} Hz."
    )


def _describe_scan_conflict(settings: Settings) -> tuple[str, str]:
    scan_count = budget.get_scans_per_tick(settings)
    scan_us = compute_scan_time_ns(settings.hall) / 1000
    key, value = "loop.rate_hz", settings.loop.rate_hz
    if scan_count > 1:
        key, value = "hall.scans_per_tick", scan_count
    max_rate_hz = int(budget.MAX_SCAN_FRACTION * 1e6 / scan_us / scan_count)
    return key, (
        f"is {value:g}, but a scan takes {scan_us:.0f} µs and scans may fill only "
        f"{budget.MAX_SCAN_FRACTION:.0%} of a tick. Scan less often, or use a rate of at most "
        f"{max_rate_hz} Hz."
    )
