"""The axis's CANopen objects: the source of the object dictionary, the EDS and the reference."""

from typing import get_args, get_type_hints

from annotated_types import Ge, Le

from controller.core.control_settings import ControlSettings, SubIndex
from controller.core.settings import AxisParameters
from controller.core.tasks.collision_settings import build_collision_objects
from controller.core.tasks.ranging_settings import RangingSettings, build_ranging_objects
from drivers.canopen_stack import cia402 as p402
from drivers.canopen_stack import pdo
from drivers.canopen_stack.cia402 import OperationMode
from drivers.canopen_stack.communication import build_communication_objects
from drivers.canopen_stack.objects import (
    DataType,
    OdEntry,
    OdObject,
    create_parameter_entry,
    create_record,
    create_status_entry,
    create_variable,
    make_key,
)

GAINS_INDEX = 0x2000
ZERO_POSITION = make_key(0x2001)
RATE_HZ = make_key(0x2100, 1)
MISSED_TICKS = make_key(0x2100, 2)
MAX_LATE_US = make_key(0x2100, 3)
POSITION_VALID = make_key(0x2101, 1)
SIGMA_UM = make_key(0x2101, 2)
FAILED_SENSORS = make_key(0x2101, 3)
DRIFT = make_key(0x2101, 4)
FAULT = make_key(0x2102, 1)
WARNINGS = make_key(0x2102, 2)
DRIVE_ERROR = make_key(0x2102, 3)

I32_MIN, I32_MAX = -(2**31), 2**31 - 1
SUPPORTED_MODES = (
    OperationMode.NONE,
    OperationMode.PROFILE_POSITION,
    OperationMode.PROFILE_VELOCITY,
    OperationMode.HOMING,
    OperationMode.CYCLIC_POSITION,
)
# Object 0x1018: vendor ID (0, since CiA has assigned none), product code, revision, serial number.
_IDENTITY = (0, 0x4853_0001, 0x0001_0000, 0)
_DEFAULT_SPEED_MM_S = 10.0


def _get_annotations(name: str) -> dict[type, object]:
    hint = get_type_hints(ControlSettings, include_extras=True)[name]
    return {type(annotation): annotation for annotation in get_args(hint)[1:]}


GAIN_NAMES = {
    make_key(GAINS_INDEX, subindex.number): name
    for name in ControlSettings.__dataclass_fields__
    if isinstance(subindex := _get_annotations(name).get(SubIndex), SubIndex)
}


def _create_gain_entry(name: str, control: ControlSettings) -> OdEntry:
    annotations = _get_annotations(name)
    return create_parameter_entry(
        name,
        DataType.F32,
        getattr(control, name),
        f"control.{name}",
        min_value=getattr(annotations.get(Ge), "ge", None),
        max_value=getattr(annotations.get(Le), "le", None),
    )


def _create_command_entry(
    name: str, data_type: DataType, description: str = "", choices: tuple[int, ...] | None = None
) -> OdEntry:
    return OdEntry(name, data_type, "rw", 0, description, choices=choices, mappable=True)


def _create_profile_entry(name: str, default_mm: float, description: str) -> OdEntry:
    return create_parameter_entry(
        name, DataType.U32, max(round(1e3 * default_mm), 1), description, min_value=1, mappable=True
    )


def _build_default_pdos() -> list[OdObject]:
    controlword = pdo.encode_mapping(p402.CONTROLWORD, 2)
    target_position = pdo.encode_mapping(p402.TARGET_POSITION, 4)
    target_velocity = pdo.encode_mapping(p402.TARGET_VELOCITY, 4)
    statusword = pdo.encode_mapping(p402.STATUSWORD, 2)
    position = pdo.encode_mapping(p402.POSITION, 4)
    velocity = pdo.encode_mapping(p402.VELOCITY, 4)
    # The controlword has its own RPDO, so that sending a target cannot resend a stale controlword.
    return [
        *pdo.build_pdo_objects(pdo.RPDO_BASE_INDEX, 1, [controlword]),
        *pdo.build_pdo_objects(pdo.RPDO_BASE_INDEX, 2, [target_position]),
        *pdo.build_pdo_objects(pdo.RPDO_BASE_INDEX, 3, [target_velocity]),
        *pdo.build_pdo_objects(pdo.RPDO_BASE_INDEX, 4),
        *pdo.build_pdo_objects(pdo.TPDO_BASE_INDEX, 1, [statusword], timer_ms=100),
        *pdo.build_pdo_objects(pdo.TPDO_BASE_INDEX, 2, [position, velocity], 1),
        *pdo.build_pdo_objects(pdo.TPDO_BASE_INDEX, 3),
        *pdo.build_pdo_objects(pdo.TPDO_BASE_INDEX, 4),
    ]


def _build_manufacturer_objects(control: ControlSettings) -> list[OdObject]:
    timing = [
        OdEntry("Rate", DataType.F32, default=0.0, description="Hz"),
        create_status_entry("Missed ticks", DataType.U32, "Wraps around"),
        create_status_entry("Worst lateness", DataType.U32, "µs"),
    ]
    health = [
        create_status_entry("Valid", DataType.U8),
        create_status_entry("Standard deviation", DataType.F32, "µm, of one tick's measurement"),
        create_status_entry("Failed sensors", DataType.U32, "Bit 0 is sensor 1"),
        create_status_entry("Drift", DataType.F32, "Recalibrate at 1 or above"),
    ]
    diagnostics = [
        create_status_entry("Fault", DataType.U8, "The latched fault's number, or 0"),
        create_status_entry("Warnings", DataType.U32, "Bit mask; bit 0 is warning 64"),
        create_status_entry("Drive error code", DataType.U16, "The drive's latest EMCY code"),
    ]
    zero = create_parameter_entry(
        "Zero position", DataType.I32, 0, "µm; set by homing", min_value=-(10**9), max_value=10**9
    )
    gains = {key & 0xFF: _create_gain_entry(name, control) for key, name in GAIN_NAMES.items()}
    return [
        create_record(GAINS_INDEX, "Gains", gains),
        create_variable(0x2001, zero),
        create_record(0x2100, "Loop timing", timing),
        create_record(0x2101, "Position health", health),
        create_record(0x2102, "Diagnosis", diagnostics),
    ]


def _build_profile_objects(parameters: AxisParameters) -> list[OdObject]:
    limits = parameters.limits
    position_limits = [
        create_parameter_entry(
            "Min position limit", DataType.I32, I32_MIN, "µm; narrows limits.min_mm"
        ),
        create_parameter_entry(
            "Max position limit", DataType.I32, I32_MAX, "µm; narrows limits.max_mm"
        ),
    ]
    period = [
        create_parameter_entry(
            "Interpolation time period value",
            DataType.U8,
            10,
            "Used until the cycle time is measured",
            min_value=1,
        ),
        create_parameter_entry(
            "Interpolation time index", DataType.I8, -3, "Power of ten", min_value=-6, max_value=-1
        ),
    ]
    quick_stop_description = "1 and 5 ramp by 0x6084, 2 and 6 by 0x6085; 1 and 2 then disable"
    ramp_description = "µm/s²; limited to 0x60C5"
    variables = {
        0x603F: create_status_entry("Error code", DataType.U16, "The latched fault's EMCY code"),
        0x6040: _create_command_entry("Controlword", DataType.U16),
        0x6041: create_status_entry("Statusword", DataType.U16, "Bit 14: the position is invalid"),
        0x605A: create_parameter_entry(
            "Quick stop option code", DataType.I16, 2, quick_stop_description, choices=(1, 2, 5, 6)
        ),
        0x605D: create_parameter_entry(
            "Halt option code", DataType.I16, 1, "Ramps by 0x6084", choices=(1,)
        ),
        0x6060: _create_command_entry(
            "Modes of operation", DataType.I8, "0 holds position", tuple(map(int, SUPPORTED_MODES))
        ),
        0x6061: create_status_entry("Modes of operation display", DataType.I8),
        0x6062: create_status_entry("Position demand value", DataType.I32, "µm"),
        0x6064: create_status_entry(
            "Position actual value", DataType.I32, "µm; invalid while statusword bit 14 is set"
        ),
        0x6065: create_parameter_entry(
            "Following error window",
            DataType.U32,
            round(500 * limits.following_error_mm),
            "µm; sets statusword bit 13",
        ),
        0x6066: create_parameter_entry("Following error time out", DataType.U16, 10, "ms"),
        0x6067: create_parameter_entry(
            "Position window", DataType.U32, round(1e3 * limits.position_window_mm), "µm"
        ),
        0x6068: create_parameter_entry("Position window time", DataType.U16, 20, "ms"),
        0x606B: create_status_entry("Velocity demand value", DataType.I32, "µm/s"),
        0x606C: create_status_entry("Velocity actual value", DataType.I32, "µm/s"),
        0x606D: create_parameter_entry("Velocity window", DataType.U16, 2000, "µm/s"),
        0x6074: create_status_entry("Torque demand", DataType.I16, "Thousandths of 0x6076"),
        0x6076: OdEntry(
            "Motor rated torque",
            DataType.U32,
            default=round(1e3 * limits.force_n),
            description="mN; limits.force_n",
        ),
        0x607A: _create_command_entry("Target position", DataType.I32, "µm"),
        0x607C: create_parameter_entry(
            "Home offset",
            DataType.I32,
            0,
            "µm; the position after homing",
            min_value=-(10**8),
            max_value=10**8,
        ),
        0x607F: OdEntry(
            "Max profile velocity",
            DataType.U32,
            default=round(1e3 * limits.speed_mm_s),
            description="µm/s",
        ),
        0x6081: _create_profile_entry(
            "Profile velocity", min(_DEFAULT_SPEED_MM_S, limits.speed_mm_s), "µm/s; up to 0x607F"
        ),
        0x6083: _create_profile_entry(
            "Profile acceleration", limits.acceleration_mm_s2, ramp_description
        ),
        0x6084: _create_profile_entry(
            "Profile deceleration", limits.acceleration_mm_s2, ramp_description
        ),
        0x6085: _create_profile_entry(
            "Quick stop deceleration", limits.stop_mm_s2, "µm/s²; limited to limits.stop_mm_s2"
        ),
        0x6098: create_parameter_entry(
            "Homing method", DataType.I8, 0, "35 and 37 set the zero", choices=(0, 35, 37)
        ),
        0x60C5: OdEntry(
            "Max acceleration",
            DataType.U32,
            default=round(1e3 * limits.acceleration_mm_s2),
            description="µm/s²",
        ),
        0x60F4: create_status_entry("Following error actual value", DataType.I32, "µm"),
        0x60FF: _create_command_entry("Target velocity", DataType.I32, "µm/s; up to 0x607F"),
        0x6502: OdEntry(
            "Supported drive modes", DataType.U32, default=sum(mode.bit for mode in SUPPORTED_MODES)
        ),
    }
    return [
        *(create_variable(index, entry) for index, entry in variables.items()),
        create_record(0x607D, "Software position limit", position_limits),
        create_record(0x60C2, "Interpolation time period", period),
    ]


def build_object_table(
    parameters: AxisParameters, version: str, ranging: RangingSettings
) -> list[OdObject]:
    return [
        *build_communication_objects("hallservo", version, _IDENTITY),
        *_build_default_pdos(),
        *_build_manufacturer_objects(parameters.control),
        *_build_profile_objects(parameters),
        *build_collision_objects(),
        *build_ranging_objects(ranging),
    ]
