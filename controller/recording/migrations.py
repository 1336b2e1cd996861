"""Converts the columns of a version 1 recording to the current schema as they are read.

Version 1 stored Python class paths and field names. They are frozen here as plain strings.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from controller.recording.codec import EncodedColumn, check_column_length, encode_column


class TypeMigration(NamedTuple):
    type_id: str
    renamed_fields: Mapping[str, str | None] = {}
    """None drops the field."""
    added_fields: Mapping[str, bool | int | str | None] = {}
    """The value that each new field has in every migrated record."""


_VERSION_1_TYPES = {
    "controller.core.axis.AxisState": TypeMigration("axis_state", {"tuning": "parameters"}),
    "controller.core.collision.CollisionState": TypeMigration(
        "collision_task_state",
        {
            "heard_ns": "last_sample_ns",
            "gap_ns": "last_gap_ns",
            "unbroken_ns": "last_continuous_ns",
            "alarms": "alarm_count",
            "awaiting_verdict": "awaiting_classification",
            "moved_ns": "last_motion_ns",
            "opposite_ns": "last_opposite_motion_ns",
            "side": "alarm_direction",
            "yield_until_ns": "lead_limit_until_ns",
            "retreat": "pending_back_off",
        },
    ),
    "controller.core.collision_settings.CollisionSetup": TypeMigration("collision_task_config"),
    "controller.core.commands.Configure": TypeMigration("configure_axis"),
    "controller.core.commands.Jog": TypeMigration("jog_move"),
    "controller.core.commands.Push": TypeMigration("apply_test_force"),
    "controller.core.commands.Reset": TypeMigration("reset_fault"),
    "controller.core.commands.Shutdown": TypeMigration("shutdown_axis"),
    "controller.core.commands.Stop": TypeMigration("stop_axis"),
    "controller.core.commands.Stored": TypeMigration("store_result"),
    "controller.core.commands.Swing": TypeMigration("sine_move", {"cycles": "cycle_count"}),
    "controller.core.commands.UseEncoder": TypeMigration("use_encoder"),
    "controller.core.commands.Write": TypeMigration("write_objects"),
    "controller.core.control_settings.ControlSettings": TypeMigration("control_settings"),
    "controller.core.device.DeviceState": TypeMigration(
        "cia402_application_state",
        {"masters_values": "saved_master_values", "store": "values_to_store"},
    ),
    "controller.core.excitation.ExcitationState": TypeMigration(
        "excitation_state", {"played": "sample_index"}
    ),
    "controller.core.faults.Fault": TypeMigration("fault"),
    "controller.core.guards.GuardState": TypeMigration(
        "motion_monitor_state",
        {
            "low_mm": "min_mm",
            "high_mm": "max_mm",
            "obeyed_ns": "last_controlled_ns",
            "top_mm_s": "peak_speed_mm_s",
        },
    ),
    "controller.core.modes.cyclic_position.CyclicPositionState": TypeMigration(
        "cyclic_position_state", {"cycle_s": None}, {"sends_unchanged": True}
    ),
    "controller.core.modes.homing.HomingState": TypeMigration(
        "homing_state", {"asked": "requested"}
    ),
    "controller.core.modes.motion.MotionState": TypeMigration(
        "mode_context_state",
        {
            "unsettled_ns": "last_unsettled_ns",
            "following_ns": "last_in_following_window_ns",
            "target_refused": "target_rejected",
        },
    ),
    "controller.core.modes.profile_position.ProfilePositionState": TypeMigration(
        "profile_position_state", {"refused": "rejected"}
    ),
    "controller.core.modes.profile_position.SetPoint": TypeMigration(
        "set_point", {"ramp": "profile"}
    ),
    "controller.core.modes.profile_velocity.ProfileVelocityState": TypeMigration(
        "profile_velocity_state"
    ),
    "controller.core.monitor.MonitorState": TypeMigration(
        "health_monitor_state", {"missed": "missed_count", "worst_late_ns": "max_late_ns"}
    ),
    "controller.core.observer.ObserverState": TypeMigration(
        "state_estimator_state",
        {
            "resisting_n": None,
            "driving_n": "net_forces_n",
            "surprise_mm": "filtered_innovation_mm",
            "alert_until_ns": "high_bandwidth_until_ns",
        },
    ),
    "controller.core.planner.Demand": TypeMigration("demand"),
    "controller.core.planner.Plan": TypeMigration(
        "trajectory_segment",
        {"kind": "segment_type", "rates": "shape_parameters"},
        {"lead_in": None},
    ),
    "controller.core.planner.Ramp": TypeMigration("motion_profile"),
    "controller.core.position.Estimate": TypeMigration(
        "position_estimate",
        {
            "measured_after_s": "measurement_offset_s",
            "problem": "error_message",
            "fault": "fault_code",
            "blind_ticks": "dropout_ticks",
        },
    ),
    "controller.core.ranging.RangingState": TypeMigration(
        "ranging_task_state",
        {
            "method": "corrector_state",
            "fired_ns": "trigger_ns",
            "misses": "miss_counts",
            "learned": "calibrated",
            "stale_ns": "max_age_ns",
            "silence_ns": "timeout_ns",
            "faulty": "faulty_count",
            "heard_ns": "last_reading_ns",
            "warn_ns": "next_housekeeping_ns",
            "readings": "reading_count",
            "absorbing": "update_pending",
            "learner": "calibrator_state",
            "to_learn": "remaining_reading_count",
            "lessons": "calibration_count",
            "lesson_problem": "calibration_error",
            "failure": "exception_message",
            "failed_at": "failure_reading_index",
        },
    ),
    "controller.core.ranging_settings.RangingSettings": TypeMigration("ranging_settings"),
    "controller.core.ranging_settings.RangingSetup": TypeMigration(
        "ranging_task_config", {"problem": "error_message"}
    ),
    "controller.core.regulator.RegulatorState": TypeMigration(
        "force_controller_state", {"moved_ns": "last_motion_ns"}
    ),
    "controller.core.servo.ServoState": TypeMigration(
        "position_controller_state",
        {
            "slope_mm_s": "raw_error_mm_s",
            "rough_disturbance_n": "disturbance_stage1_n",
            "feedback_n": "feedback_history_n",
            "notches": "notch_states",
            "ahead": "lookahead_demand",
            "friction_share": "friction_state",
            "resisting_n": "load_force_n",
        },
    ),
    "controller.core.settings.LimitSettings": TypeMigration("limit_settings"),
    "controller.core.settings.MasterSettings": TypeMigration("master_settings"),
    "controller.core.settings.Tuning": TypeMigration(
        "axis_parameters", {"calibrated_mm": "calibrated_range_mm"}
    ),
    "controller.core.setup.Setup": TypeMigration(
        "axis_config",
        {
            "longest_pause_ns": "max_pause_ns",
            "tuning": "parameters",
            "drive_ids": "drive_cob_ids",
            "stored": "stored_values",
        },
        added_fields={"motion_control": True},
    ),
    "controller.core.signals.Inputs": TypeMigration("tick_inputs"),
    "controller.core.signals.Outputs": TypeMigration("tick_outputs"),
    "controller.core.signals.Signals": TypeMigration("axis_status"),
    "controller.core.supervisor.Phase": TypeMigration("axis_phase"),
    "controller.core.supervisor.SupervisorState": TypeMigration(
        "state_machine_state",
        {
            "power": "power_state",
            "phase_ns": "phase_start_ns",
            "drive_word": "drive_controlword",
            "warnings": "warning_expiry_ns",
            "cut_short": "stop_requested",
            "closing": "shutting_down",
        },
    ),
    "controller.core.telemetry.TelemetryState": TypeMigration(
        "emcy_producer_state", {"warnings": "warning_mask", "announced": "error_reported"}
    ),
    "controller.loop.messages.Tick": TypeMigration("tick_record"),
    "controller.loop.messages.Timing": TypeMigration("tick_durations"),
    "drivers.accelerometers.base.Burst": TypeMigration("sample_burst"),
    "drivers.cia.dictionary.DictionaryState": TypeMigration(
        "object_dictionary_state", {"stored": "stored_values"}
    ),
    "drivers.cia.error_control.ErrorControlState": TypeMigration(
        "error_control_state", {"beat_ns": "last_heartbeat_ns"}
    ),
    "drivers.cia.frames.NmtState": TypeMigration("nmt_state"),
    "drivers.cia.node.NodeState": TypeMigration(
        "canopen_node_state",
        {"nmt": "nmt_state", "heard_ns": "last_received_ns", "storing": "pending_store"},
    ),
    "drivers.cia.pdo.Pdo": TypeMigration(
        "pdo",
        {"transmission": "transmission_type", "layout": "struct_format", "syncs": "sync_count"},
    ),
    "drivers.cia.pdo.PdoState": TypeMigration(
        "pdo_service_state", {"receive": "rpdos", "transmit": "tpdos"}
    ),
    "drivers.cia.profile.Mode": TypeMigration("operation_mode"),
    "drivers.cia.profile.Power": TypeMigration("power_state"),
    "drivers.cia.sdo.SdoState": TypeMigration("sdo_server_state", {"withheld": "deferred_reply"}),
    "drivers.drive.signals.DriveCommand": TypeMigration("drive_command"),
    "drivers.drive.signals.DriveFeedback": TypeMigration("drive_feedback"),
    "drivers.hall.scanner.Scan": TypeMigration("hall_scan"),
    "drivers.rangers.reading.Reading": TypeMigration("ultrasonic_reading"),
    "drivers.rangers.wiring.Wiring": TypeMigration("ultrasonic_wiring"),
    "models.collision.detector.DetectorState": TypeMigration(
        "collision_detector_state",
        {
            "excess": "excess_powers",
            "dropped": "dropped_sample_count",
            "next_step": "next_step_index",
            "next_frame": "next_frame_index",
            "frames": "frame_count",
            "unscored": "unscored_frame_count",
            "bridged": "transient_frame_count",
            "powers": "pending_powers",
            "familiar": "speed_in_training_range",
            "quiet_until_s": "holdoff_until_s",
            "unsettled": "unclassified_alarms",
        },
    ),
    "models.collision.paper.PaperState": TypeMigration(
        "paper_detector_state", {"tallied": "statistics", "heard": "sample_count"}
    ),
    "models.collision.takes.Alarm": TypeMigration("collision_alarm", {"settled": "classified"}),
    "models.position.audit.Witness": TypeMigration("keyframe"),
    "models.position.audit.Witnesses": TypeMigration(
        "keyframe_set", {"lowest": "min_position", "highest": "max_position"}
    ),
    "models.position.corrector.Memory": TypeMigration(
        "estimator_state",
        {
            "health": "faults",
            "share": "drift_fraction",
            "scans": "update_count",
            "witnesses": "keyframes",
            "unsure": "ambiguous",
        },
    ),
    "models.position.drift.DriftState": TypeMigration(
        "drift_state", {"wander": "process_noise", "age": "age_scans", "jumps": "jump_score"}
    ),
    "models.position.health.HealthState": TypeMigration(
        "fault_detector_state",
        {
            "probation": "readmission_countdown",
            "failed": "failed_mask",
            "row": "row_index",
            "wear": "bias_fraction",
            "slack": "variance_inflation",
            "rail_sag_mt": "saturation_drop_mt",
            "miswiring": "permutation",
            "proofs_due": "permutation_countdown",
        },
    ),
    "models.position.locator.LocatorState": TypeMigration(
        "hall_estimator_state", {"memory": "field_map_state"}
    ),
    "models.position.wiring.Miswiring": TypeMigration(
        "channel_permutation", {"problem": "error_message", "pair": "swapped_pair"}
    ),
    "models.ranging.calibration.Calibration": TypeMigration(
        "ranging_calibration",
        {
            "learned": "calibrated",
            "step_mm": "resolution_mm",
            "stuck_repeats": "stuck_repeat_count",
        },
    ),
    "models.ranging.corrector.CorrectorState": TypeMigration(
        "air_field_corrector_state",
        {
            "screen": "validator",
            "watch": "floor_classifier",
            "creep": "drift_tracker",
            "air": "air_error",
            "own": "node_bias",
            "own_trace": "bias_trace",
            "first_look": "initial_innovations",
            "tuning": "gains",
            "evidence": "statistics",
            "readings": "reading_count",
            "pending": "pending_update",
        },
    ),
    "models.ranging.creep.Creep": TypeMigration(
        "occluded_drift_tracker",
        {"blind": "occluded", "last": "last_innovation", "total": "total_drift"},
    ),
    "models.ranging.floor.FloorWatch": TypeMigration(
        "floor_classifier",
        {
            "band": "product_threshold",
            "least_gate": "min_gate_squared",
            "least_jump": "min_step",
            "scatter": "noise_variance",
            "thin": "on_thin_product",
            "doubts": "outlier_counts",
        },
    ),
    "models.ranging.health.Screen": TypeMigration(
        "reading_validator",
        {"misses": "miss_counts", "repeats": "repeat_counts", "slip_mm": "slip_threshold_mm"},
    ),
    "models.ranging.learning.LearnerState": TypeMigration("array_calibrator_state"),
    "models.ranging.paper.PaperState": TypeMigration(
        "paper_corrector_state",
        {
            "screen": "validator",
            "measured": "measured_error",
            "relayed": "hop_counts",
            "pending": "pending_node",
        },
    ),
    "models.ranging.tuning.Evidence": TypeMigration(
        "innovation_statistics",
        {
            "count": "reading_count",
            "power": "innovation_power",
            "field_agreement": "field_correlation",
            "own_agreement": "bias_correlation",
            "own_power": "bias_power",
            "moved_power": "update_power",
        },
    ),
    "models.ranging.tuning.Tuning": TypeMigration(
        "adaptive_gains",
        {"own_gain": "bias_gain", "drift": "drift_variance", "frames": "frame_count"},
    ),
}
_VERSION_1_COMPONENTS = {
    "axis": "axis0.axis",
    "locator": "axis0.hall_estimator",
    "observer": "axis0.state_estimator",
    "position": "axis0.position_feedback",
    "supervisor": "axis0.state_machine",
    "monitor": "axis0.health_monitor",
    "planner": "axis0.trajectory",
    "excitation": "axis0.excitation",
    "servo": "axis0.position_controller",
    "guards": "axis0.motion_monitor",
    "regulator": "axis0.force_controller",
    "device": "axis0.application",
    "motion": "axis0.mode_context",
    "telemetry": "axis0.emcy_producer",
    "node": "axis0.node",
    "dictionary": "axis0.dictionary",
    "sdo": "axis0.sdo",
    "pdos": "axis0.pdos",
    "error_control": "axis0.error_control",
    "mode_1": "axis0.mode_1",
    "mode_3": "axis0.mode_3",
    "mode_6": "axis0.mode_6",
    "mode_8": "axis0.mode_8",
}


def migrate_column(column: EncodedColumn, count: int, format_version: int) -> EncodedColumn:
    """`count` is the number of values in `column`."""
    return _migrate_version_1_column(column, count) if format_version == 1 else column


def migrate_component_name(name: str, format_version: int) -> str:
    return _VERSION_1_COMPONENTS.get(name, name) if format_version == 1 else name


def _migrate_version_1_column(column: EncodedColumn, count: int) -> EncodedColumn:
    migrated, column_kind = dict(column), column["kind"]
    if column_kind in ("record", "enum"):
        migration = _VERSION_1_TYPES.get(column["type"], TypeMigration(column["type"]))
        migrated["type"] = migration.type_id
        if column_kind == "record":
            migrated["fields"] = _migrate_fields(column["fields"], count, migration)
    elif column_kind == "mixed":
        part_counts: Counter[int] = Counter(column["which"])
        migrated["parts"] = [
            _migrate_version_1_column(part, part_counts[index])
            for index, part in enumerate(column["parts"])
        ]
    elif "items" in column:
        item_count = sum(column["lengths"])
        migrated["items"] = _migrate_version_1_column(column["items"], item_count)
        if column_kind == "dict":
            migrated["values"] = _migrate_version_1_column(column["values"], item_count)
    return migrated


def _migrate_fields(
    fields: dict[str, EncodedColumn], count: int, migration: TypeMigration
) -> dict[str, EncodedColumn]:
    migrated = {
        new_name: _migrate_version_1_column(field, count)
        for name, field in fields.items()
        if (new_name := migration.renamed_fields.get(name, name))
    }
    for name, value in migration.added_fields.items():
        check_column_length(count)
        migrated[name] = encode_column([value] * count)
    return migrated
