"""Derives the plotted signals from a tick block, for /signals, `explain` and the scope."""

import numpy as np

from controller.core.safety.state_machine import SERVO_ACTIVE_PHASES
from controller.recording.entries import TickBlock
from models.arrays import FloatArray

_STATUS_PATH = "outputs.signals"
_TIMING_FIELDS = ("read_ns", "step_ns", "send_ns", "slow_ns", "record_ns")
_STATUS_FIELDS = (
    "velocity_mm_s", "demand_mm_s", "valid", "drift", "failed_sensors", "collision_score",
    "statusword", "phase", "mode", "fault", "warnings",
)  # fmt: skip
_UNSCALED_TRACE_PATHS = {
    "force_n": "outputs.drive.force_n",
    "drive_controlword": "outputs.drive.controlword",
    "drive_statusword": "inputs.drive.statusword",
    "drive_online": "inputs.drive.online",
    "encoder_mm": "inputs.drive.encoder_mm",
    "missed_ticks": "inputs.missed",
    "bus_errors": "bus_errors",
    **{name: f"{_STATUS_PATH}.{name}" for name in _STATUS_FIELDS},
}


def get_hall_trace_names(sensor_count: int) -> list[str]:
    return [f"hall{number}_mt" for number in range(1, sensor_count + 1)]


def _compute_vibration_peak_to_peak_g(block: TickBlock) -> FloatArray:
    """Return each tick's largest peak-to-peak acceleration among the three axes."""
    samples_g, samples_per_tick = block.get_vibration_samples()
    peak_to_peak_g = np.full(block.tick_count, np.nan)
    has_samples = samples_per_tick > 0
    if has_samples.any():
        start_indices = (np.cumsum(samples_per_tick) - samples_per_tick)[has_samples]
        max_g = np.maximum.reduceat(samples_g, start_indices)
        min_g = np.minimum.reduceat(samples_g, start_indices)
        peak_to_peak_g[has_samples] = (max_g - min_g).max(axis=1)
    return peak_to_peak_g


def extract_traces(block: TickBlock, sensor_count: int) -> dict[str, FloatArray]:
    """Return the same keys for every block. Positions are relative to `zero_mm`; NaN is no data."""
    unscaled = {name: block.get_floats(path) for name, path in _UNSCALED_TRACE_PATHS.items()}
    zero_mm = block.get_floats(f"{_STATUS_PATH}.zero_mm")
    position_mm = block.get_floats(f"{_STATUS_PATH}.position_mm") - zero_mm
    position_mm[unscaled["valid"] == 0] = np.nan
    demand_mm = block.get_floats(f"{_STATUS_PATH}.demand_mm") - zero_mm
    demand_mm[~np.isin(unscaled["phase"], SERVO_ACTIVE_PHASES)] = np.nan
    frame_counts = block.get_column("inputs.master_frames").get("lengths", [0] * block.tick_count)
    fields_mt = block.compute_mean_fields_mt(sensor_count)
    durations_ns = [block.get_floats(f"timing.{name}") for name in _TIMING_FIELDS]
    return {
        "position_mm": position_mm,
        "demand_mm": demand_mm,
        "error_um": 1e3 * (demand_mm - position_mm),
        "sigma_um": 1e3 * block.get_floats(f"{_STATUS_PATH}.sigma_mm"),
        **unscaled,
        **dict(zip(get_hall_trace_names(sensor_count), fields_mt.T, strict=True)),
        "vibration_g": _compute_vibration_peak_to_peak_g(block),
        "late_us": block.get_floats("inputs.late_ns") / 1e3,
        "busy_us": np.nansum(durations_ns, axis=0) / 1e3,
        "master_frames": np.array(frame_counts, np.float64),
        "true_mm": block.get_floats("true_mm") - zero_mm,
    }
