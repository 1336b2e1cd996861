"""Times the real-time loop process while it tracks a sine on the simulated rig."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from controller.config import budget
from controller.config.settings import Settings
from controller.core.commands import SineMove
from controller.realtime.messages import TickDurations, TickRecord
from controller.service.axis_client import AxisClient
from controller.service.session import open_session
from controller.service.tick_arrays import TickArrays
from drivers.adc.scanner import compute_scan_time_ns
from models.arrays import FloatArray
from models.position.model import load_bundled_model
from tools.benchmarks.timing.samples import LatencySamples

_SPAN_MM = 4.0


@dataclass(frozen=True)
class LoopTimingRun:
    settings: Settings
    late_us: FloatArray
    costs_us: dict[str, FloatArray]
    """Keyed by the fields of `TickDurations`, without the `_ns` suffix."""
    missed_count: int
    cpu_fraction: float
    """The fraction of one core used, excluding the simulator."""

    @property
    def scan_us(self) -> float:
        scan_count = budget.get_scans_per_tick(self.settings)
        return scan_count * compute_scan_time_ns(self.settings.hall) / 1e3

    def get_cost_us(self, *parts: str) -> FloatArray:
        """Return each tick's total time in `parts`; by default, all except the simulator."""
        selected = parts or [part for part in self.costs_us if part != "simulator"]
        return np.asarray(np.sum([self.costs_us[part] for part in selected], axis=0))

    def get_samples(self) -> LatencySamples:
        command_us = self.late_us + self.get_cost_us("read", "step", "send")
        return LatencySamples(self.late_us.tolist(), command_us.tolist(), self.missed_count)

    def count_missed_with_scans(self) -> int:
        """Return `missed_count` plus the ticks that real SPI scans of `scan_us` would miss."""
        period_us = self.settings.loop.period_ns / 1e3
        missed_count, overrun_us = self.missed_count, 0.0
        for late_us, cost_us in zip(self.late_us % period_us, self.get_cost_us(), strict=True):
            skipped, start_us = divmod(max(late_us, overrun_us), period_us)
            missed_count += int(skipped)
            overrun_us = start_us + self.scan_us + cost_us - period_us
        return missed_count


def _read_cpu_time_ns(pid: int) -> int:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])


def measure_loop(settings: Settings, duration_s: float) -> LoopTimingRun:
    arrays = TickArrays(
        "inputs.late_ns",
        "inputs.missed_count",
        *(f"timing.{name}" for name in TickDurations._fields),
    )
    with open_session(
        settings, load_bundled_model(), realtime=True, state_directory=settings.files.state
    ) as session:
        client, clock = AxisClient(session), session.connection.clock
        client.move_to(4.0)
        session.connection.execute_command(SineMove(_SPAN_MM, 0.5, cycle_count=int(duration_s) + 1))
        start_ns, start_cpu_ns = clock.get_time_ns(), _read_cpu_time_ns(session.loop_pid)
        unsubscribe = session.connection.add_subscriber(TickRecord, arrays.append_tick)
        client.run_for(duration_s)
        unsubscribe()
        cpu_ns = _read_cpu_time_ns(session.loop_pid) - start_cpu_ns
        elapsed_ns = clock.get_time_ns() - start_ns
    late_ns, missed, *costs_ns = arrays.columns
    costs_us = {
        name.removesuffix("_ns"): cost_ns / 1e3
        for name, cost_ns in zip(TickDurations._fields, costs_ns, strict=True)
    }
    cpu_fraction = (cpu_ns - 1e3 * costs_us["simulator"].sum()) / elapsed_ns
    return LoopTimingRun(settings, late_ns / 1e3, costs_us, int(missed.sum()), float(cpu_fraction))
