"""Runs the loop with the drive disabled, and profiles its ticks."""

from dataclasses import dataclass

import numpy as np

from controller.config import budget
from controller.config.dotted_keys import apply_overrides
from controller.config.settings import Settings
from controller.errors import HallservoError
from controller.realtime.messages import NoticeMessage, TickRecord
from controller.service.axis_client import AxisClient
from controller.service.session import AxisSession, open_session
from controller.service.tick_arrays import TickArrays
from controller.simulation.simulation import Simulation
from drivers.adc.scanner import compute_scan_time_ns
from models.arrays import FloatArray
from models.position.model import PositionModel

_PERCENTILE = 99
# Covers the drive's reset and the first execution of each code path.
_WARM_UP_S = 0.3


@dataclass(frozen=True)
class TickTimeProfile:
    """The field names are keys of `timing` in `doctor --json`.

    `late_us` and `compute_us` derive from 99th percentiles, `scan_us` and `slow_tasks_us` (the
    auxiliary tasks) from medians.
    """

    late_us: float
    scan_us: float
    compute_us: float
    """Estimated for a moving axis, whose ticks take longer than idle ones."""
    slow_tasks_us: float
    longest_gap_us: float
    ticks: int
    missed: int


def record_idle_ticks(
    settings: Settings,
    model: PositionModel | None,
    duration_s: float,
    simulation: Simulation | None,
) -> tuple[list[TickRecord], list[NoticeMessage]]:
    """Run the loop disabled and without a master: in lockstep on `simulation`, if given."""
    notices: list[NoticeMessage] = []

    def subscribe_to_notices(session: AxisSession) -> None:
        session.connection.add_subscriber(NoticeMessage, notices.append)

    with open_session(
        apply_overrides(settings, {"master.interface": None}),
        model,
        realtime=simulation is None,
        simulation=simulation,
        prepare=subscribe_to_notices,
    ) as session:
        session.run_for(_WARM_UP_S)
        with AxisClient(session).capture_ticks() as ticks:
            session.run_for(duration_s)
    if not ticks:
        raise HallservoError("The loop produced no ticks. Check the board's CPU load and memory.")
    return ticks, notices


def _compute_percentile_us(times_ns: FloatArray) -> float:
    return float(np.percentile(times_ns, _PERCENTILE)) / 1e3


def _compute_median_us(times_ns: FloatArray) -> float:
    return float(np.median(times_ns)) / 1e3


def measure_tick_profile(
    ticks: list[TickRecord], settings: Settings, moving_step_us: float
) -> TickTimeProfile:
    """Profile idle `ticks`, with their step time raised to `moving_step_us`."""
    tick_arrays = TickArrays.from_ticks(
        ticks,
        "timing.read_ns",
        "timing.step_ns",
        "timing.send_ns",
        "timing.slow_ns",
        "timing.record_ns",
        "inputs.late_ns",
        "inputs.missed_count",
    )
    read_ns, step_ns, send_ns, auxiliary_ns, record_ns, late_ns, missed_counts = tick_arrays.columns
    period_us = settings.loop.period_ns / 1e3
    read_us = _compute_median_us(read_ns)
    idle_step_us = _compute_median_us(step_ns)
    auxiliary_us = _compute_median_us(auxiliary_ns)
    scan_us = read_us / budget.get_scans_per_tick(settings)
    total_us = _compute_percentile_us(read_ns + step_ns + send_ns + auxiliary_ns + record_ns)
    compute_us = total_us - read_us - auxiliary_us + max(moving_step_us - idle_step_us, 0)
    if settings.simulated:
        # Simulated SPI transfers take no wall-clock time, so add their calculated duration.
        scan_us += compute_scan_time_ns(settings.hall) / 1e3
        if settings.collision.accelerometer_enabled:
            auxiliary_us += settings.collision.sensor.bus_utilisation * period_us
    return TickTimeProfile(
        late_us=_compute_percentile_us(late_ns),
        scan_us=scan_us,
        compute_us=compute_us,
        slow_tasks_us=auxiliary_us,
        longest_gap_us=(1 + int(missed_counts.max())) * period_us,
        ticks=len(ticks),
        missed=int(missed_counts.sum()),
    )
