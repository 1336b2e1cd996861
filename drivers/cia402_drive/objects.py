"""The drive objects that this driver may use, as CiA 301 and CiA 402 define them."""

from drivers.canopen_stack import cia402, pdo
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

PDO_COUNT = 8
MAX_CURRENT = make_key(0x6073)
VELOCITY_OFFSET, TORQUE_OFFSET = make_key(0x60B1), make_key(0x60B2)
# CiA 402's velocity mode, "vl", has its own objects. A ramp is delta speed over delta time.
VL_TARGET = make_key(0x6042)
VL_ACCELERATION, VL_ACCELERATION_S = make_key(0x6048, 1), make_key(0x6048, 2)
VL_DECELERATION, VL_DECELERATION_S = make_key(0x6049, 1), make_key(0x6049, 2)
COPLEY_GUARDING_ACTION, COPLEY_DESIRED_STATE = make_key(0x21B2), make_key(0x2300)


def _build_pdo_objects(pdo_timers: bool) -> list[OdObject]:
    timer_ms = 0 if pdo_timers else None
    default_keys = {pdo.RPDO_BASE_INDEX: cia402.CONTROLWORD, pdo.TPDO_BASE_INDEX: cia402.STATUSWORD}
    objects = []
    for number in range(1, PDO_COUNT + 1):
        for direction, entry_key in default_keys.items():
            mapped = [pdo.encode_mapping(entry_key, 2)] if number <= 2 else []
            pair = pdo.build_pdo_objects(direction, number, mapped, timer_ms=timer_ms)
            if number > 4:
                # The predefined connection set has COB-IDs for the first four only.
                disabled_cob_id = create_parameter_entry("COB-ID", DataType.U32, pdo.DISABLED)
                pair[0].entries[pdo.COB_ID] = disabled_cob_id
            objects += pair
    return objects


def _create_parameter(
    index: int, name: str, data_type: DataType, default: int = 0, mappable: bool = False
) -> OdObject:
    entry = create_parameter_entry(name, data_type, default, mappable=mappable)
    return create_variable(index, entry)


def build_drive_objects(name: str, vendor_id: int, pdo_timers: bool = True) -> list[OdObject]:
    period = [
        create_parameter_entry("Value", DataType.U8, 1),
        create_parameter_entry("Exponent", DataType.I8, -3),
    ]
    ramp = [
        create_parameter_entry("Delta speed", DataType.U32, 1000),
        create_parameter_entry("Delta time", DataType.U16, 1),
    ]
    return [
        *build_communication_objects(name, "1", (vendor_id, 0x1100, 0x10004, 0)),
        *_build_pdo_objects(pdo_timers),
        _create_parameter(0x21B2, "Copley guarding error action", DataType.U16),
        _create_parameter(0x2300, "Copley desired state", DataType.U16),
        _create_parameter(0x6007, "Abort connection option code", DataType.I16),
        create_variable(0x603F, OdEntry("Error code", DataType.U16)),
        _create_parameter(0x6040, "Controlword", DataType.U16, mappable=True),
        create_variable(0x6041, create_status_entry("Statusword", DataType.U16)),
        _create_parameter(0x6042, "vl target velocity", DataType.I16, mappable=True),
        create_record(0x6048, "vl velocity acceleration", ramp),
        create_record(0x6049, "vl velocity deceleration", ramp),
        _create_parameter(0x605A, "Quick stop option code", DataType.I16, 6),
        _create_parameter(0x6060, "Modes of operation", DataType.I8, 1, mappable=True),
        create_variable(0x6061, create_status_entry("Modes of operation display", DataType.I8)),
        create_variable(0x6064, create_status_entry("Position actual value", DataType.I32)),
        _create_parameter(0x6071, "Target torque", DataType.I16, mappable=True),
        _create_parameter(0x6072, "Max torque", DataType.U16, 1000),
        _create_parameter(0x6073, "Max current", DataType.U16, 1000),
        _create_parameter(0x6076, "Motor rated torque", DataType.U32),
        _create_parameter(0x6083, "Profile acceleration", DataType.U32, 1000),
        _create_parameter(0x6084, "Profile deceleration", DataType.U32, 1000),
        _create_parameter(0x6085, "Quick stop deceleration", DataType.U32, 100_000),
        _create_parameter(0x6087, "Torque slope", DataType.U32, 1000),
        _create_parameter(0x60B1, "Velocity offset", DataType.I32),
        _create_parameter(0x60B2, "Torque offset", DataType.I16),
        create_record(0x60C2, "Interpolation time period", period),
        _create_parameter(0x60FF, "Target velocity", DataType.I32, mappable=True),
        create_variable(0x6502, OdEntry("Supported drive modes", DataType.U32, default=0x3ED)),
    ]


def flatten_entries(objects: list[OdObject]) -> dict[int, OdEntry]:
    return {
        make_key(item.index, subindex): entry
        for item in objects
        for subindex, entry in item.entries.items()
    }


STANDARD_ENTRIES = flatten_entries(build_drive_objects("any drive", 0))
