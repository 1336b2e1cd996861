"""Builds the response to the `status` request from a tick record."""

from typing import Any

from controller.core.faults import FAULTS_BY_CODE, decode_warnings
from controller.realtime.messages import TickRecord
from controller.recording.fault_codes import decode_sensor_mask
from drivers.canopen_stack import cia402 as p402


def format_stale_message(age_s: float) -> str:
    return (
        f"The control loop does not respond: its latest data is stale, at {age_s:.1f} s old. "
        "Check the log, and restart the service."
    )


def build_stale_overrides(age_s: float) -> dict[str, Any]:
    """Return the values that keep a stale report from describing an enabled or moving axis."""
    return {
        **dict.fromkeys(("state", "control", "drive"), "unknown"),
        **dict.fromkeys(("moving", "target_reached", "valid"), False),
        "stale": True,
        "problem": format_stale_message(age_s),
    }


def build_status_report(record: TickRecord) -> dict[str, Any]:
    status, drive = record.outputs.signals, record.inputs.drive
    state, fault = p402.decode_power_state(status.statusword), FAULTS_BY_CODE.get(status.fault)
    control_source = "master" if state in p402.POWERED_STATES else "nobody"
    drive_state = "offline"
    if drive.online:
        drive_state = p402.decode_power_state(drive.statusword).name.lower()
    return {
        "state": state.name.lower(),
        "mode": p402.OperationMode(status.mode).name.lower(),
        "control": "command line" if status.local else control_source,
        "position_mm": status.position_mm - status.zero_mm,
        "velocity_mm_s": status.velocity_mm_s,
        "demand_mm": status.demand_mm - status.zero_mm,
        "force_n": record.outputs.drive.force_n,
        "moving": status.moving,
        "target_reached": bool(status.statusword & p402.TARGET_REACHED),
        "at_limit": bool(status.statusword & p402.INTERNAL_LIMIT),
        "valid": status.valid,
        "problem": status.problem,
        "sigma_um": 1e3 * status.sigma_mm,
        "failed_sensors": decode_sensor_mask(status.failed_sensors),
        "drift": status.drift,
        "collision_score": status.collision_score,
        "drive": drive_state,
        "fault": fault and fault.name,
        "fault_words": fault and fault.format_message(status.fault_detail),
        "warnings": {
            warning.name: warning.format_message() for warning in decode_warnings(status.warnings)
        },
        "bus_errors": record.bus_errors,
    }
