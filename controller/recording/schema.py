"""Every type that a recording may contain, with its stored type id and stored field names.

The strings in this file are the file format. After renaming a Python field, keep its stored name
and write `stored_name=new_attribute`. To change a stored name, raise FORMAT_VERSION and extend
migrations.py.
"""

from controller.core import commands
from controller.core.axis import AxisState
from controller.core.axis_config import AxisConfig
from controller.core.cia402.application import Cia402ApplicationState
from controller.core.cia402.emcy_producer import EmcyProducerState
from controller.core.cia402.modes.base import ModeContextState
from controller.core.cia402.modes.cyclic_position import CyclicPositionState
from controller.core.cia402.modes.homing import HomingState
from controller.core.cia402.modes.profile_position import ProfilePositionState, SetPoint
from controller.core.cia402.modes.profile_velocity import ProfileVelocityState
from controller.core.cia402.set_point_request import SetPointRequest
from controller.core.control.cycle_clock import CycleClock
from controller.core.control.excitation import ExcitationState
from controller.core.control.force_controller import ForceControllerState
from controller.core.control.position_controller import PositionControllerState
from controller.core.control.segments import TrajectorySegment
from controller.core.control.set_point_interpolator import (
    KnotTiming,
    PathKnot,
    SetPointInterpolator,
)
from controller.core.control.trajectory import MotionProfile
from controller.core.control_settings import ControlSettings
from controller.core.faults import Fault
from controller.core.feedback.position_feedback import PositionEstimate
from controller.core.feedback.state_estimator import StateEstimatorState
from controller.core.safety.health_monitor import HealthMonitorState
from controller.core.safety.motion_monitor import MotionMonitorState
from controller.core.safety.state_machine import AxisPhase, StateMachineState
from controller.core.settings import AxisParameters, LimitSettings, MasterSettings
from controller.core.signals import AxisStatus, Demand, TickInputs, TickOutputs
from controller.core.tasks.collision import CollisionTaskState
from controller.core.tasks.collision_settings import CollisionTaskConfig
from controller.core.tasks.ranging import RangingTaskState
from controller.core.tasks.ranging_settings import RangingSettings, RangingTaskConfig
from controller.realtime.messages import TickDurations, TickRecord
from controller.recording.type_schema import define_public_type, define_type
from drivers.accelerometers.base import SampleBurst
from drivers.adc.scanner import HallScan
from drivers.canopen_stack.cia402 import OperationMode, PowerState
from drivers.canopen_stack.error_control import ErrorControlState
from drivers.canopen_stack.frames import NmtState
from drivers.canopen_stack.node import CanopenNodeState
from drivers.canopen_stack.object_dictionary import ObjectDictionaryState
from drivers.canopen_stack.pdo import Pdo, PdoServiceState
from drivers.canopen_stack.sdo import SdoServerState
from drivers.cia402_drive.signals import DriveCommand, DriveFeedback
from drivers.ultrasonic.reading import UltrasonicReading
from drivers.ultrasonic.wiring import UltrasonicWiring
from models.collision.backlash import BacklashState
from models.collision.baseline import BaselineState
from models.collision.detector import CollisionDetectorState
from models.collision.paper import PaperDetectorState
from models.collision.segments import CollisionAlarm
from models.position.estimation.bias_detector import Keyframe, KeyframeSet
from models.position.estimation.drift_filter import DriftState
from models.position.estimation.estimator import HallEstimatorState
from models.position.estimation.fault_detector import FaultDetectorState
from models.position.estimation.field_map_estimator import EstimatorState
from models.position.estimation.permutation_detector import ChannelPermutation
from models.ranging.adaptive_gains import AdaptiveGains, InnovationStatistics
from models.ranging.calibration import RangingCalibration
from models.ranging.calibrator import ArrayCalibratorState
from models.ranging.corrector import AirFieldCorrectorState
from models.ranging.floor_classifier import FloorClassifier
from models.ranging.occluded_drift import OccludedDriftTracker
from models.ranging.paper import PaperCorrectorState
from models.ranging.reading_validator import ReadingValidator
from models.ranging.step_resolver import StepResolver

FORMAT_VERSION = 2

_SCHEMAS = (
    # Tick records
    define_type("drive_command", DriveCommand, "controlword force_n"),
    define_type(
        "tick_inputs",
        TickInputs,
        "time_ns late_ns missed=missed_count scans drive drive_link master_link master_frames "
        "commands ranging vibration",
    ),
    define_type("hall_scan", HallScan, "time_ns interval_ns fields_mt problem=error_message"),
    define_type(
        "drive_feedback", DriveFeedback, "online statusword encoder_mm encoder_ns emcy_code"
    ),
    define_type("ultrasonic_reading", UltrasonicReading, "node time_ns echo distance_mm"),
    define_type("sample_burst", SampleBurst, "samples gap rate_hz g_per_count"),
    define_type("tick_outputs", TickOutputs, "drive signals master_frames replies store"),
    define_type(
        "axis_status",
        AxisStatus,
        "statusword phase mode local position_mm velocity_mm_s valid problem sigma_mm "
        "failed_sensors drift demand_mm demand_mm_s moving zero_mm fault fault_detail warnings "
        "measured_mm collision_score",
    ),
    define_type(
        "tick_record", TickRecord, "number inputs outputs timing bus_errors drive_boots true_mm"
    ),
    define_type(
        "tick_durations", TickDurations, "read_ns step_ns send_ns slow_ns record_ns simulator_ns"
    ),
    # Commands
    define_type("write_objects", commands.WriteObjects, "values take_control"),
    define_type("stop_axis", commands.StopAxis, ""),
    define_type("reset_fault", commands.ResetFault, ""),
    define_type("configure_axis", commands.ConfigureAxis, "control limits"),
    define_type("sine_move", commands.SineMove, "span_mm frequency_hz cycle_count"),
    define_type("apply_test_force", commands.ApplyTestForce, "forces_n closed_loop"),
    define_type("use_encoder", commands.UseEncoder, "offset_mm"),
    define_type("jog_move", commands.JogMove, "start_mm writes"),
    define_type("store_result", commands.StoreResult, "succeeded"),
    define_type("shutdown_axis", commands.ShutdownAxis, "host_lost"),
    define_type("report_service_timeout", commands.ReportServiceTimeout, ""),
    # Configuration
    define_type("axis_parameters", AxisParameters, "control limits calibrated_range_mm"),
    define_public_type("control_settings", ControlSettings),
    define_public_type("limit_settings", LimitSettings),
    define_type("collision_task_config", CollisionTaskConfig, "model reaction back_off_mm"),
    define_public_type("ranging_settings", RangingSettings),
    define_public_type("ultrasonic_wiring", UltrasonicWiring),
    define_type(
        "ranging_task_config", RangingTaskConfig, "settings calibration tuning error_message"
    ),
    define_public_type("master_settings", MasterSettings),
    define_type(
        "axis_config",
        AxisConfig,
        "version period_ns max_pause_ns parameters master drive_cob_ids stored_values "
        "position_model ranging collision motion_control",
    ),
    # State of the core
    define_type("axis_state", AxisState, "parameters command replies"),
    define_type(
        "collision_task_state",
        CollisionTaskState,
        "last_sample_ns last_gap_ns last_continuous_ns last_sample alarm alarm_count "
        "awaiting_classification direction origin_mm last_motion_ns last_opposite_motion_ns "
        "alarm_direction lead_limit_until_ns pending_back_off detecting",
    ),
    define_type(
        "cia402_application_state",
        Cia402ApplicationState,
        "controlword mode enabled saved_master_values values_to_store saved_target_rejected "
        "master_parameters master_controlword stopped_by_master set_point_request",
    ),
    define_type(
        "set_point_request",
        SetPointRequest,
        "controlword deadline_ns awaited_keys target_um target_received",
    ),
    define_type("excitation_state", ExcitationState, "forces_n closed_loop sample_index"),
    define_type(
        "motion_monitor_state",
        MotionMonitorState,
        "mean_square_n2 min_mm max_mm encoder_offset_mm last_controlled_ns peak_speed_mm_s",
    ),
    define_type(
        "cyclic_position_state",
        CyclicPositionState,
        "received_ns by_pdo start_mm halted interpolator lag_duration_ns sends_unchanged",
    ),
    define_type(
        "set_point_interpolator",
        SetPointInterpolator,
        "clock knots delay_ns grid_timing arrival_timing velocity_mm_s sustained_mm_s "
        "repeat_count gap_ns gap_cycles stride_cycles irregular_countdown",
    ),
    define_type(
        "cycle_clock",
        CycleClock,
        "tick_ns cycle_ns arrival_ns grid_ns period_ns mean_interval_ns interval_ns "
        "interval_count mismatch_count phase_variance covariance period_variance jittered",
    ),
    define_type("path_knot", PathKnot, "time_ns position_mm acceleration_mm_s2"),
    define_type("knot_timing", KnotTiming, "time_ns velocity_mm_s roughness_mm_s"),
    define_type("homing_state", HomingState, "requested attained"),
    define_type(
        "mode_context_state",
        ModeContextState,
        "demand last_unsettled_ns last_in_following_window_ns settled target_rejected path_lag_mm",
    ),
    define_type("demand", Demand, "position_mm velocity_mm_s acceleration_mm_s2"),
    define_type(
        "profile_position_state",
        ProfilePositionState,
        "active queued planned halted acknowledged rejected",
    ),
    define_type("set_point", SetPoint, "target_mm profile"),
    define_type(
        "motion_profile", MotionProfile, "speed_mm_s acceleration_mm_s2 deceleration_mm_s2"
    ),
    define_type("profile_velocity_state", ProfileVelocityState, "planned_um_s"),
    define_type(
        "health_monitor_state",
        HealthMonitorState,
        "time_ns overload_ticks missed_count max_late_ns drive_at_limit drive_emcy_code",
    ),
    define_type(
        "state_estimator_state",
        StateEstimatorState,
        "time_ns position_mm velocity_mm_s acceleration_mm_s2 net_forces_n "
        "innovation_mm filtered_innovation_mm noise_mm high_bandwidth_until_ns",
    ),
    define_type(
        "trajectory_segment",
        TrajectorySegment,
        "segment_type start_ns start end_mm duration_s shape_parameters lead_in",
    ),
    define_type(
        "position_estimate",
        PositionEstimate,
        "valid position_mm velocity_mm_s measured_mm measurement_offset_s sigma_mm "
        "failed_sensors drift error_message fault_code dropout_ticks encoder_offset_mm jogging",
    ),
    define_type(
        "ranging_task_state",
        RangingTaskState,
        "corrector_state distance_mm trigger_ns miss_counts health calibrated max_age_ns "
        "timeout_ns faulty_count now_ns last_reading_ns next_housekeeping_ns reading_count "
        "update_pending calibrator_state remaining_reading_count calibration_count "
        "calibration_error exception_message failure_reading_index",
    ),
    define_type(
        "force_controller_state",
        ForceControllerState,
        "phase demand force_n closed_loop last_motion_ns",
    ),
    define_type(
        "position_controller_state",
        PositionControllerState,
        "time_ns error_mm raw_error_mm_s error_mm_s integral_n disturbance_stage1_n "
        "disturbance_n feedback_history_n notch_states lookahead_demand friction_state "
        "load_force_n",
    ),
    define_type(
        "state_machine_state",
        StateMachineState,
        "power_state phase phase_start_ns drive_controlword fault fault_detail "
        "warning_expiry_ns reset_until_ns drive_was_online stop_requested shutting_down",
    ),
    define_type(
        "emcy_producer_state",
        EmcyProducerState,
        "fault warning_mask error_reported no_position_until_ns",
    ),
    # State of the CANopen stack
    define_type("object_dictionary_state", ObjectDictionaryState, "defaults stored_values values"),
    define_type("error_control_state", ErrorControlState, "toggle last_heartbeat_ns deadlines_ns"),
    define_type(
        "canopen_node_state", CanopenNodeState, "nmt_state last_received_ns pending_store outbox"
    ),
    define_type(
        "pdo",
        Pdo,
        "can_id transmission_type keys struct_format inhibit_ns timer_ns data last_ns sync_count",
    ),
    define_type("pdo_service_state", PdoServiceState, "rpdos tpdos"),
    define_type(
        "sdo_server_state", SdoServerState, "key direction toggle buffer deadline_ns deferred_reply"
    ),
    # State of the estimators and detectors
    define_type("collision_alarm", CollisionAlarm, "time_s kind score axis classified"),
    define_type(
        "array_calibrator_state",
        ArrayCalibratorState,
        "shape floor_mm gauge_mm sums last_mm last_step_mm recent_mm recent_age",
    ),
    define_type(
        "ranging_calibration",
        RangingCalibration,
        "shape floor_mm calibrated log_gain offset_mm noise_mm resolution_mm stuck_repeat_count",
    ),
    define_type("adaptive_gains", AdaptiveGains, "field_gain bias_gain drift_variance frame_count"),
    define_type(
        "collision_detector_state",
        CollisionDetectorState,
        "samples motion levels excess_powers dropped_sample_count next_step_index "
        "next_frame_index frame_count unscored_frame_count transient_frame_count pending_powers "
        "impact_score rubbing_score speed_in_training_range holdoff_until_s unclassified_alarms "
        "baseline backlash",
    ),
    define_type(
        "vibration_baseline_state",
        BaselineState,
        "log_gains power_gains level_weights impact_gain significant changed weighted_sums "
        "weight_sums frame_count next_update_count noise_floor_sum noise_floor_count",
    ),
    define_type(
        "backlash_state", BacklashState, "offsets previous_row settling_until_s open_times_s"
    ),
    define_type(
        "paper_detector_state", PaperDetectorState, "modes errors statistics sample_count score"
    ),
    define_type("keyframe", Keyframe, "position_mm skew_mm scan_mt"),
    define_type("keyframe_set", KeyframeSet, "min_position max_position latest"),
    define_type(
        "estimator_state",
        EstimatorState,
        "drift faults expected_mt drift_fraction update_count keyframes ambiguous",
    ),
    define_type("drift_state", DriftState, "mean covariance process_noise age_scans jump_score"),
    define_type(
        "fault_detector_state",
        FaultDetectorState,
        "included readings_mt scores unclipped noise_level readmission_countdown failed_mask "
        "row_index bias_fraction variance_inflation saturation_drop_mt permutation "
        "permutation_countdown",
    ),
    define_type("channel_permutation", ChannelPermutation, "error_message order swapped_pair"),
    define_type("hall_estimator_state", HallEstimatorState, "position_mm sigma_mm field_map_state"),
    define_type(
        "air_field_corrector_state",
        AirFieldCorrectorState,
        "validator floor_classifier drift_tracker air_error node_bias variance air_trace "
        "bias_trace initial_innovations gains statistics reading_count pending_update "
        "step_resolver",
    ),
    define_type("step_resolver", StepResolver, "last_step unresolved"),
    define_type(
        "reading_validator",
        ReadingValidator,
        "calibration last_mm miss_counts repeat_counts air_at_change steady stuck "
        "slip_threshold_mm",
    ),
    define_type(
        "floor_classifier",
        FloorClassifier,
        "product_threshold min_gate_squared min_step noise_variance on_floor on_thin_product "
        "outlier_counts beyond_floor_counts",
    ),
    define_type(
        "occluded_drift_tracker", OccludedDriftTracker, "occluded last_innovation total_drift"
    ),
    define_type(
        "innovation_statistics",
        InnovationStatistics,
        "reading_count innovation_power field_correlation field_power bias_correlation "
        "bias_power update_power",
    ),
    define_type(
        "paper_corrector_state",
        PaperCorrectorState,
        "validator moments pearson sigma measured_error z_mode estimate precision hop_counts "
        "pending_node",
    ),
    # Enumerations
    define_type("axis_phase", AxisPhase, "OFF STARTING RUNNING BRAKING QUICK_STOPPING DISABLING"),
    define_type(
        "power_state",
        PowerState,
        "NOT_READY SWITCH_ON_DISABLED READY_TO_SWITCH_ON SWITCHED_ON OPERATION_ENABLED "
        "QUICK_STOP_ACTIVE FAULT_REACTION_ACTIVE FAULT",
    ),
    define_public_type("fault", Fault),
    define_type("nmt_state", NmtState, "BOOTING STOPPED OPERATIONAL PRE_OPERATIONAL"),
    define_type(
        "operation_mode",
        OperationMode,
        "NONE PROFILE_POSITION PROFILE_VELOCITY PROFILE_TORQUE HOMING CYCLIC_POSITION "
        "CYCLIC_VELOCITY CYCLIC_TORQUE",
    ),
)

SCHEMAS_BY_TYPE_ID = {schema.type_id: schema for schema in _SCHEMAS}
SCHEMAS_BY_CLASS = {schema.python_class: schema for schema in _SCHEMAS}

MESSAGE_FIELDS = frozenset(
    {
        "problem",
        "fault_detail",
        "replies",
        "error_message",
        "calibration_error",
        "exception_message",
    }
)
"""Stored fields that hold message text, which may be reworded in any release."""
