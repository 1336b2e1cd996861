"""Sums the load that several axes put on each SPI bus, CAN bus and core."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from controller.config import budget
from controller.config.settings import Settings
from drivers.canopen_stack.frames import compute_frame_bits
from drivers.cia402_drive.cyclic import compute_nominal_cycle_bits

# The kernel throttles real-time tasks at 95%, and the control law needs time too.
_MAX_CORE_LOAD = 0.9
_FEEDBACK_FRAME_BITS = compute_frame_bits(6)


class SharedResource(NamedTuple):
    name: str
    max_load: float
    remedy: str


def _get_spi_resource(device: str) -> SharedResource:
    # /dev/spidevB.C is chip select C of bus B.
    bus = re.sub(r"\.\d+$", "", os.path.realpath(device))
    remedy = "Use another SPI bus, or lower loop.rate_hz or hall.scans_per_tick"
    return SharedResource(f"the SPI bus {bus}", budget.MAX_SPI_UTILIZATION, remedy)


def _get_can_resource(interface: str) -> SharedResource:
    remedy = "Use another CAN bus or a higher bit rate, or lower loop.rate_hz or master.cycle_hz"
    return SharedResource(f"the CAN bus {interface}", budget.MAX_BUS_LOAD, remedy)


def _compute_core_load(settings: Settings) -> float:
    """Return a lower bound: the SPI transfers and the busy-wait, without any computing."""
    load = budget.compute_scan_utilization(settings)
    if settings.collision.accelerometer_enabled:
        load += settings.collision.sensor.bus_utilisation
    return load + settings.loop.spin_us * 1e-6 * settings.loop.rate_hz


def _generate_loads(settings: Settings) -> Iterator[tuple[SharedResource, float]]:
    """Yield fractions of each resource's capacity. A resource may occur several times."""
    hall, drive, master, loop = settings.hall, settings.drive, settings.master, settings.loop
    for chip in hall.chips:
        chip_load = budget.compute_scan_utilization(settings) * chip.sensors / hall.sensor_count
        yield _get_spi_resource(chip.device), chip_load
    if settings.collision.accelerometer_enabled:
        sensor = settings.collision.sensor
        yield _get_spi_resource(sensor.device), sensor.bus_utilisation
    drive_bits_per_s = loop.rate_hz * compute_nominal_cycle_bits()
    yield _get_can_resource(drive.interface), drive_bits_per_s / drive.bitrate
    if master.interface:
        master_load = master.cycle_hz * budget.MASTER_CYCLE_BITS
        yield _get_can_resource(master.interface), master_load / settings.bitrates[master.interface]
    # Without loop.cpu the core depends on the unit's affinity, and without a priority it varies.
    if loop.cpu is not None and loop.priority is not None:
        core = SharedResource(f"core {loop.cpu}", _MAX_CORE_LOAD, "Give each its own loop.cpu")
        yield core, _compute_core_load(settings)


def _format_sum(loads: dict[str, float]) -> str:
    terms = " + ".join(f"{name} {100 * load:.3g}%" for name, load in loads.items())
    return f"{terms} = {sum(loads.values()):.0%}"


def find_overloads(new_name: str, axes: dict[str, Settings]) -> Iterator[str]:
    """Yield an error message for each overloaded resource that `new_name` shares in `axes`."""
    loads: dict[SharedResource, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for name, settings in axes.items():
        for resource, load in _generate_loads(settings):
            loads[resource][name] += load
    drive = axes[new_name].drive
    rates_hz = [
        settings.loop.rate_hz
        for settings in axes.values()
        if settings.drive.interface == drive.interface
    ]
    # Every drive also answers the SYNC of every other loop on its bus.
    extra_feedback_load = (len(rates_hz) - 1) * sum(rates_hz) * _FEEDBACK_FRAME_BITS / drive.bitrate
    for resource, axis_loads in loads.items():
        if new_name not in axis_loads or len(axis_loads) < 2:
            continue
        total_load = sum(axis_loads.values())
        message = f"the load on {resource.name} would be {_format_sum(axis_loads)}"
        peak_load = total_load
        if resource == _get_can_resource(drive.interface) and extra_feedback_load:
            peak_load += extra_feedback_load
            message += f", and {peak_load:.0%} when every drive answers every loop's SYNC"
        if total_load > resource.max_load:
            yield f"{message}. The limit is {resource.max_load:.0%}. {resource.remedy}."
        elif peak_load > 1:
            yield f"{message}. {resource.remedy}."


def describe_shared_core(new_name: str, axes: dict[str, Settings]) -> str | None:
    loads = {
        name: _compute_core_load(settings)
        for name, settings in axes.items()
        if settings.loop.cpu == axes[new_name].loop.cpu
    }
    if len(loads) < 2:
        return None
    return (
        f"These axes share a core, with a load of at least {_format_sum(loads)}. "
        "Give each its own loop.cpu."
    )
