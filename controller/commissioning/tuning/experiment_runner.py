"""Moves the axis for `tune`, and records measured signals only, never the simulator's state."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from controller.core.commands import ApplyTestForce, ConfigureAxis, SineMove, WriteObjects
from controller.core.control_settings import ControlSettings
from controller.realtime.messages import TickRecord
from controller.service.axis_client import AxisClient, build_move_command
from controller.service.session import AxisSession
from controller.service.tick_arrays import TickArrays
from models.arrays import FloatArray
from models.control.motion_segment import MotionSegment

_SETTLE_S = 0.1


def _iter_excitation_n(ticks: list[TickRecord]) -> Iterator[float]:
    """Yield each tick's test force, which starts in the tick that received the command."""
    forces_n: tuple[float, ...] = ()
    start_tick = 0
    for tick in ticks:
        for _, command in tick.inputs.commands:
            if isinstance(command, ApplyTestForce):
                forces_n, start_tick = command.forces_n, tick.number
        sample_index = tick.number - start_tick
        yield forces_n[sample_index] if sample_index < len(forces_n) else 0.0


def _compute_sample_time_ns(tick: TickRecord) -> int:
    """Return the mean time of the tick's valid scans, or the tick's time if there are none."""
    times_ns = [scan.time_ns for scan in tick.inputs.scans if scan.fields_mt]
    return sum(times_ns) // len(times_ns) if times_ns else tick.inputs.time_ns


def _build_segment(ticks: list[TickRecord], period_s: float) -> MotionSegment:
    start_ns = ticks[0].inputs.time_ns
    arrays = TickArrays.from_ticks(
        ticks,
        lambda tick: (_compute_sample_time_ns(tick) - start_ns) * 1e-9,
        "outputs.signals.measured_mm",
        "outputs.signals.demand_mm",
        "outputs.signals.demand_mm_s",
        "outputs.drive.force_n",
    )
    excitation_n = list(_iter_excitation_n(ticks))
    rows = np.column_stack([arrays.time_s, *arrays.columns, excitation_n])
    return MotionSegment.from_rows(period_s, rows)


class ExperimentRunner:
    """Any fault raises HallservoError, after the core has started its own stop."""

    def __init__(self, session: AxisSession) -> None:
        self._session = session
        self._client = AxisClient(session)
        self._period_s = session.settings.loop.period_ns * 1e-9

    @contextmanager
    def enable_with_gains(self, control: ControlSettings) -> Iterator[None]:
        """Enable the axis for the block. Fit outside it: no events are processed during a fit."""
        limits = self._session.settings.limits
        self._session.connection.execute_command(ConfigureAxis(control, limits))
        self._client.enable_axis()
        self._client.run_for(_SETTLE_S)
        yield
        self._client.disable_axis()

    def move_to(self, position_mm: float, speed_mm_s: float) -> None:
        self._client.move_to(position_mm, speed_mm_s)
        self._client.run_for(_SETTLE_S)

    def record_sine(self, span_mm: float, frequency_hz: float, cycles: int) -> MotionSegment:
        return self._record_commands(SineMove(span_mm, frequency_hz, cycles))

    def record_excitation(self, forces_n: FloatArray) -> MotionSegment:
        return self._record_commands(ApplyTestForce(tuple(forces_n.tolist()), closed_loop=True))

    def record_excited_move(
        self, forces_n: FloatArray, position_mm: float, speed_mm_s: float
    ) -> MotionSegment:
        excitation = ApplyTestForce(tuple(forces_n.tolist()), closed_loop=True)
        return self._record_commands(excitation, build_move_command(position_mm, speed_mm_s))

    def _record_commands(
        self, *commands: ApplyTestForce | SineMove | WriteObjects
    ) -> MotionSegment:
        with self._client.capture_ticks() as ticks:
            for command in commands[:-1]:
                self._session.connection.execute_command(command)
            self._client.execute_motion(commands[-1])
        return _build_segment(ticks, self._period_s)
