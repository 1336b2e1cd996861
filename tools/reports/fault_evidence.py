"""Heuristics that diagnose a fault from the signals around it, and the panels to plot for it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from controller.recording.fault_codes import decode_sensor_mask
from controller.recording.traces import get_hall_trace_names
from models.arrays import FloatArray

_SATURATION_FRACTION = 0.98
_NEGLIGIBLE_FRACTION = 0.25
_FIELD_WINDOW_S = 0.02
_OSCILLATION_WINDOW_S = 0.3
_OSCILLATION_DEADBAND_FRACTION = 0.05
_MIN_ZERO_CROSSINGS = 4
_FIELD_STEP_THRESHOLD_MT = 2.0
_FIELD_LOSS_FRACTION = 0.2


@dataclass(frozen=True)
class FaultWindow:
    """The traces around a fault. `time_s` is 0 at the fault's tick."""

    time_s: FloatArray
    traces: dict[str, FloatArray]
    sensor_count: int
    rate_hz: float
    simulated: bool
    limits: dict[str, Any]

    def get_values_before_fault(self, name: str, span_s: float = np.inf) -> FloatArray:
        """Return the finite values of the last `span_s`, including the fault's tick."""
        values = self.traces[name][(self.time_s <= 0) & (self.time_s >= -span_s)]
        return values[np.isfinite(values)]

    def compute_slope(self, name: str, span_s: float) -> float:
        """Excludes the fault's tick, whose demand already belongs to the fault reaction."""
        mask = (self.time_s < 0) & (self.time_s >= -span_s)
        values, time_s = self.traces[name][mask], self.time_s[mask]
        return float((values[-1] - values[0]) / np.ptp(time_s)) if len(values) > 1 else np.nan

    def get_last_value(self, name: str) -> float:
        values = self.get_values_before_fault(name)
        return float(values[-1]) if len(values) else np.nan


def _compute_error_growth_time_s(window: FaultWindow) -> float:
    """Return the time since the following error was last negligible relative to its final value."""
    absolute_error_um = np.nan_to_num(np.abs(window.traces["error_um"][window.time_s < 0]))
    threshold_um = _NEGLIGIBLE_FRACTION * absolute_error_um[-1]
    small_error_indices = np.flatnonzero(absolute_error_um[:-1] <= threshold_um)
    return -float(window.time_s[small_error_indices[-1] if len(small_error_indices) else 0])


def _is_oscillating(errors: FloatArray) -> bool:
    """Require repeated zero crossings, and peaks of both signs above a third of the largest."""
    peak = np.abs(errors).max(initial=0)
    excursions = errors[np.abs(errors) > _OSCILLATION_DEADBAND_FRACTION * peak]
    crossing_count = np.count_nonzero(np.diff(np.sign(excursions)))
    return bool(
        crossing_count >= _MIN_ZERO_CROSSINGS
        and min(excursions.max(), -excursions.min()) > peak / 3
    )


def _diagnose_motion(window: FaultWindow) -> Iterator[str]:
    span_s = _compute_error_growth_time_s(window)
    limit_n = window.limits.get("force_n", np.inf)
    force_n = window.get_values_before_fault("force_n", span_s)
    peak_n = force_n[np.abs(force_n).argmax()]
    saturated = abs(peak_n) >= _SATURATION_FRACTION * limit_n
    # Mean velocities, because the stage rebounds after an impact.
    actual_mm_s = window.compute_slope("position_mm", span_s)
    demand_mm_s = window.compute_slope("demand_mm", span_s)
    velocity_mm_s = window.get_last_value("velocity_mm_s")
    if _is_oscillating(window.get_values_before_fault("error_um", _OSCILLATION_WINDOW_S)):
        yield "The following error was oscillating, which indicates that the gains are too high."
    elif (
        saturated
        and abs(actual_mm_s) < _NEGLIGIBLE_FRACTION * abs(demand_mm_s)
        and abs(velocity_mm_s) < abs(demand_mm_s)
    ):
        yield (
            f"The stage stalled for {1e3 * span_s:.0f} ms at the force limit of {limit_n:g} N, "
            f"with a demand of {demand_mm_s:+.1f} mm/s: it is obstructed."
        )
    elif peak_n * velocity_mm_s < 0:
        yield (
            f"The stage moved at {velocity_mm_s:+.1f} mm/s against a force of {peak_n:+.2f} N: "
            "an external force acted on it, or the motor polarity is reversed."
        )
    elif saturated:
        yield f"The force had reached limits.force_n, {limit_n:g} N."
    else:
        yield f"The force peaked at {abs(peak_n):.2f} N, below limits.force_n ({limit_n:g} N)."


def _diagnose_overload(window: FaultWindow) -> Iterator[str]:
    force_n = window.get_values_before_fault("force_n", window.limits.get("rms_time_s", 1.0))
    rms_n, mean_n = np.sqrt(np.mean(force_n**2)), force_n.mean()
    likely_cause = "a steady load" if abs(mean_n) > rms_n / 2 else "fast reversals or oscillation"
    yield (
        f"The force was {rms_n:.2f} N RMS with a mean of {mean_n:+.2f} N, "
        f"which indicates {likely_cause}."
    )


def _diagnose_hall_fields(window: FaultWindow) -> Iterator[str]:
    trace_names = get_hall_trace_names(window.sensor_count)
    fields_mt = np.column_stack([window.traces[name] for name in trace_names])
    start_s = -_FIELD_WINDOW_S - 5 / window.rate_hz
    fields_mt = fields_mt[(window.time_s <= 0) & (window.time_s > start_s)]
    fields_mt = fields_mt[np.isfinite(fields_mt).all(axis=1)]
    if len(fields_mt) < 2:
        return
    steps_mt = np.abs(np.diff(fields_mt, axis=0))
    max_steps_mt = steps_mt.max(axis=0)
    # The median term allows for the change per tick that motion causes.
    threshold_mt = _FIELD_STEP_THRESHOLD_MT + np.median(steps_mt.max(axis=1))
    stepped_indices = np.flatnonzero(max_steps_mt > threshold_mt)
    if np.abs(fields_mt[-1]).max() < _FIELD_LOSS_FRACTION * np.abs(fields_mt[0]).max():
        yield "All Hall fields dropped simultaneously: the magnet or the sensor board is detached."
    elif len(stepped_indices):
        sensor_numbers = ", ".join(str(index + 1) for index in stepped_indices)
        yield (
            f"The field stepped by up to {max_steps_mt.max():.0f} mT in one tick "
            f"on sensor {sensor_numbers}."
        )
    else:
        yield "No Hall reading had a step change."


def _diagnose_scans(window: FaultWindow) -> Iterator[str]:
    scan_missing = np.isnan(window.traces[get_hall_trace_names(1)[0]])
    missing_count = scan_missing[window.time_s <= 0].sum()
    outcome = "did not recover" if scan_missing[window.time_s > 0].all() else "recovered"
    yield f"{missing_count} ticks had no valid Hall scan. Scanning {outcome} after the fault."


def _diagnose_timing(window: FaultWindow) -> Iterator[str]:
    missed_counts = window.get_values_before_fault("missed_ticks")
    missed_total = missed_counts.sum()
    yield f"The loop missed {missed_total:.0f} ticks in the preceding {-window.time_s[0]:.1f} s."
    # The simulated clock does not advance by a tick's execution time.
    if window.simulated:
        return
    period_us = 1e6 / window.rate_hz
    overrun_us = window.get_values_before_fault("busy_us")[:-1][missed_counts[1:] > 0].sum()
    if overrun_us > missed_total * period_us / 2:
        yield "The preceding ticks overran: in SPI transfers, in computation, or by preemption."
    else:
        yield "The ticks' execution times were short, so the cause is wake-up latency."


def _diagnose_master(window: FaultWindow) -> Iterator[str]:
    frame_times_s = window.time_s[(window.traces["master_frames"] > 0) & (window.time_s <= 0)]
    if len(frame_times_s):
        age_ms = abs(1e3 * frame_times_s[-1])
        yield f"The last frame on the master's bus arrived {age_ms:.0f} ms before the fault."
    else:
        yield f"No frame arrived on the master's bus in the preceding {-window.time_s[0]:.1f} s."


def _diagnose_bus(window: FaultWindow) -> Iterator[str]:
    cumulative_counts = window.get_values_before_fault("bus_errors")
    error_count = cumulative_counts[-1] - cumulative_counts[0]
    yield f"{error_count:.0f} CAN errors occurred in the preceding {-window.time_s[0]:.1f} s."


def _describe_axis_state(window: FaultWindow) -> Iterator[str]:
    if np.isfinite(position_mm := window.get_last_value("position_mm")):
        yield f"The stage was at {position_mm:.3f} mm."
    excluded_mask = int(np.nan_to_num(window.get_last_value("failed_sensors")))
    if excluded_sensors := decode_sensor_mask(excluded_mask):
        yield f"Hall sensor {', '.join(map(str, excluded_sensors))} had been excluded."
    if (drift_fraction := window.get_last_value("drift")) >= 1:
        yield f"The field drift was {drift_fraction:.0%} of its rated range."


@dataclass(frozen=True)
class FaultCategory:
    panels: tuple[str, ...]
    diagnose: Callable[[FaultWindow], Iterator[str]] = lambda _: iter(())


_DEFAULT_CATEGORY = FaultCategory(("position", "error", "force"))
_FAULT_CATEGORIES = {
    "FOLLOWING_ERROR RUNAWAY OVERSPEED OVERTRAVEL": FaultCategory(
        ("position", "error", "velocity", "force"), _diagnose_motion
    ),
    "MOTOR_OVERLOAD": FaultCategory(("force", "position", "error"), _diagnose_overload),
    "POSITION_INVALID": FaultCategory(("fields", "position", "sensors"), _diagnose_hall_fields),
    "SCAN_FAILED": FaultCategory(("fields", "position", "timing"), _diagnose_scans),
    "ENCODER_MISMATCH": FaultCategory(("encoder", "position", "fields"), _diagnose_hall_fields),
    "LOOP_PAUSED LOOP_OVERLOADED": FaultCategory(
        ("timing", "missed", "position"), _diagnose_timing
    ),
    "DRIVE_BUS_DOWN DRIVE_BUS_OFF DRIVE_LOST": FaultCategory(
        ("drive", "bus", "position"), _diagnose_bus
    ),
    "DRIVE_FAULT DRIVE_DISABLED LIMIT_SWITCH": FaultCategory(("drive", "position", "force")),
    "MASTER_LOST SET_POINTS_LOST NMT_COMMAND MASTER_BUS_DOWN": FaultCategory(
        ("master", "bus", "position"), _diagnose_master
    ),
    "COLLISION ACCELEROMETER_LOST": FaultCategory(("vibration", "collision", "position", "force")),
}


def get_fault_category(fault_name: str | None) -> FaultCategory:
    for fault_names, category in _FAULT_CATEGORIES.items():
        if fault_name in fault_names.split():
            return category
    return _DEFAULT_CATEGORY


def collect_evidence(fault_name: str, window: FaultWindow) -> list[str]:
    """Return no evidence if the recording has no tick before the fault."""
    if window.time_s[0] >= 0:
        return []
    return [*get_fault_category(fault_name).diagnose(window), *_describe_axis_state(window)]
