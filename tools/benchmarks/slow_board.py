"""Simulates a slow board with every feature on, by adding computation time to the simulated clock.

The simulator is deterministic, so a tick does the same work in every pass. Its cost is the
minimum over several passes, which rejects interference from other processes.
"""

import gc
import pickle
import struct
from collections.abc import Callable
from time import perf_counter_ns, thread_time_ns
from typing import Any

import numpy as np

from controller.config import budget
from controller.config.dotted_keys import apply_overrides
from controller.config.settings import Settings
from controller.core.commands import SineMove
from controller.errors import HallservoError
from controller.realtime.messages import TickRecord
from controller.scenarios.auxiliary_tasks import merge_task_overrides, prepare_auxiliary_tasks
from controller.scenarios.reference_rig import load_reference_settings
from controller.service.axis_client import AxisClient
from controller.service.session import AxisSession, open_session
from controller.simulation.simulation import Simulation
from drivers.canopen_stack import cia402, frames
from drivers.canopen_stack.frames import NmtCommand
from models.arrays import FloatArray
from models.position.model import load_bundled_model

# (loop.rate_hz, hall.scans_per_tick): the default of 2 scans, and the 1 that `doctor` suggests.
RATE_AND_SCAN_CASES = ((200, 2), (500, 2), (500, 1))
_PASS_COUNT = 3
_FAILING_SENSOR_INDEX = 7
_POSITION_SDO_REQUEST = struct.pack("<BHB4x", 0x40, *divmod(cia402.POSITION, 256))

TickCallback = Callable[[Simulation, TickRecord], None]


def scale_settings_to_rate(rate_hz: float, overrides: dict[str, Any]) -> Settings:
    """Scale the reference rig's control bandwidth to `rate_hz`, with every control term enabled."""
    settings = load_reference_settings()
    gains, rate_ratio = settings.control, rate_hz / settings.loop.rate_hz
    scaled = {
        "loop.rate_hz": rate_hz,
        "control.kp_n_per_mm": gains.kp_n_per_mm * rate_ratio**2,
        "control.ki_n_per_mm_s": gains.ki_n_per_mm_s * rate_ratio**3,
        "control.kd_n_s_per_mm": gains.kd_n_s_per_mm * rate_ratio,
        "control.derivative_filter_hz": gains.derivative_filter_hz * rate_ratio,
        "control.disturbance_hz": gains.disturbance_hz * rate_ratio,
        "control.delay_s": gains.delay_s + 1 / rate_hz - 1 / settings.loop.rate_hz,
    }
    return apply_overrides(settings, overrides | scaled)


def _add_master(simulation: Simulation, settings: Settings) -> None:
    """Start the node, then send SYNC and an SDO position request at `master.cycle_hz`."""
    master = settings.master
    bus = simulation.can_buses[str(master.interface)]
    bus.send_frame((frames.NMT, bytes([NmtCommand.START, master.node_id])))

    def run_master_cycle() -> None:
        bus.send_frame((frames.SYNC, b""))
        bus.send_frame((frames.SDO_REQUEST + master.node_id, _POSITION_SDO_REQUEST))
        next_cycle_ns = simulation.clock.time_ns + round(1e9 / master.cycle_hz)
        simulation.clock.schedule_at(next_cycle_ns, run_master_cycle)

    run_master_cycle()


def _run_workload(session: AxisSession, simulation: Simulation, duration_s: float) -> None:
    """Repeat three moves for `duration_s`, and at least twice. A sensor fails after one cycle."""
    client = AxisClient(session)
    end_ns = simulation.clock.time_ns + 1e9 * duration_s
    while True:
        client.move_to(9.0, 20.0)
        client.move_to(4.0, 20.0)
        client.execute_motion(SineMove(4.0, 1.0, 1))
        if simulation.clock.time_ns >= end_ns and simulation.sensors.stuck_v:
            return
        simulation.sensors.stuck_v[_FAILING_SENSOR_INDEX] = 0.0


def _run_simulation(settings: Settings, duration_s: float, on_tick: TickCallback) -> str | None:
    """Run the workload. Return the message of the fault that ended it, or None."""
    with open_session(
        settings, load_bundled_model(), state_directory=settings.files.state
    ) as session:
        simulation = session.simulation
        assert simulation is not None
        _add_master(simulation, settings)
        unsubscribe = session.connection.add_subscriber(
            TickRecord, lambda tick: on_tick(simulation, tick)
        )
        # The real-time loop also runs with the garbage collector disabled.
        gc.disable()
        try:
            _run_workload(session, simulation, duration_s)
        except HallservoError as fault:
            return str(fault)
        finally:
            gc.enable()
            unsubscribe()
    return None


def _measure_tick_times_ns(settings: Settings, duration_s: float) -> FloatArray:
    """Return two rows: each tick's computation time, and its simulated bus time."""
    costs_ns: list[int] = []
    bus_times_ns: list[int] = []
    cpu_ns = [thread_time_ns()]

    def record_timing(simulation: Simulation, tick: TickRecord) -> None:
        # Lockstep mode does not pickle the record for the pipe, so measure that cost here.
        start_ns = perf_counter_ns()
        pickle.dumps(tick)
        pickling_ns = perf_counter_ns() - start_ns
        timing = tick.timing
        # `record_ns` belongs to the previous tick.
        if costs_ns:
            costs_ns[-1] += timing.record_ns
        costs_ns.append(
            timing.read_ns + timing.step_ns + timing.send_ns + timing.slow_ns + pickling_ns
        )

        bus_times_ns.append(simulation.clock.time_ns - tick.inputs.time_ns)
        cpu_ns.append(thread_time_ns())

    if fault := _run_simulation(settings, duration_s, record_timing):
        raise HallservoError(f"The workload faults even with no added computation time. {fault}")
    # Wall times include preemption, so cap each at the thread's CPU time since the previous tick.
    return np.array([np.minimum(costs_ns, np.diff(cpu_ns)), bus_times_ns], dtype=np.float64)


def run_with_tick_delays(
    settings: Settings, duration_s: float, delays_ns: list[int]
) -> dict[str, Any]:
    """Run the workload with `delays_ns` added to the ticks' bus times, repeating it cyclically."""
    busy_ns: list[int] = []
    missed_counts: list[int] = []

    def apply_delay(simulation: Simulation, tick: TickRecord) -> None:
        clock = simulation.clock
        clock.sleep_until(clock.time_ns + delays_ns[len(busy_ns) % len(delays_ns)])
        busy_ns.append(clock.time_ns - tick.inputs.time_ns)
        missed_counts.append(tick.inputs.missed_count)

    fault = _run_simulation(settings, duration_s, apply_delay)
    period_ns = settings.loop.period_ns
    return {
        "rate_hz": settings.loop.rate_hz,
        "scans_per_tick": budget.get_scans_per_tick(settings),
        "ticks": len(busy_ns),
        "period_us": period_ns / 1e3,
        "busy_median_us": float(np.median(busy_ns)) / 1e3,
        "busy_worst_us": max(busy_ns) / 1e3,
        "overruns": sum(busy > period_ns for busy in busy_ns),
        "missed_ticks": sum(missed_counts),
        "fault": fault,
    }


def run_benchmark(
    factor: float, duration_s: float, report_progress: Callable[[float], None]
) -> dict[str, Any]:
    runs = []
    with prepare_auxiliary_tasks() as tasks:
        for rate_hz, scan_count in RATE_AND_SCAN_CASES:
            overrides = merge_task_overrides(tasks) | {"hall.scans_per_tick": scan_count}
            settings = scale_settings_to_rate(rate_hz, overrides)
            passes = [_measure_tick_times_ns(settings, duration_s) for _ in range(_PASS_COUNT)]
            costs_ns, bus_times_ns = np.min(passes, axis=0)
            factors = (settings.loop.period_ns - bus_times_ns) / costs_ns
            delays_ns = np.rint(factor * costs_ns).astype(int).tolist()
            cost_metrics = {
                "own_median_us": np.median(costs_ns) / 1e3,
                "own_worst_us": costs_ns.max() / 1e3,
                "largest_factor": factors.min(),
                "largest_factor_p99": np.percentile(factors, 1),
            }
            runs.append(run_with_tick_delays(settings, duration_s, delays_ns) | cost_metrics)
            report_progress(len(runs) / len(RATE_AND_SCAN_CASES))
    return {"factor": factor, "overruns": sum(run["overruns"] for run in runs), "runs": runs}
