"""The communication objects of CiA 301, except the PDO parameters."""

from drivers.canopen_stack.frames import EMCY, SDO_REPLY, SDO_REQUEST, SYNC
from drivers.canopen_stack.objects import (
    DataType,
    OdEntry,
    OdObject,
    create_array,
    create_parameter_entry,
    create_record,
    create_status_entry,
    create_variable,
    make_key,
)

DEVICE_TYPE = make_key(0x1000)
ERROR_REGISTER = make_key(0x1001)
ERROR_HISTORY = make_key(0x1003)
SYNC_ID = make_key(0x1005)
SYNC_PERIOD_US = make_key(0x1006)
DEVICE_NAME = make_key(0x1008)
GUARD_TIME_MS = make_key(0x100C)
LIFE_TIME_FACTOR = make_key(0x100D)
STORE_PARAMETERS = make_key(0x1010)
RESTORE_DEFAULTS = make_key(0x1011)
CONSUMER_HEARTBEAT = make_key(0x1016)
HEARTBEAT_MS = make_key(0x1017)
VENDOR_ID = make_key(0x1018, 1)
PRODUCT_CODE = make_key(0x1018, 2)
REVISION = make_key(0x1018, 3)
ERROR_BEHAVIOUR = make_key(0x1029, 1)

PRODUCES_SYNC = 0x4000_0000
"""The flag in 0x1005 that makes a node the SYNC producer."""
ERROR_HISTORY_LENGTH = 8
SERVO_DRIVE_DEVICE_TYPE = 0x0002_0192
SAVE_SIGNATURE, LOAD_SIGNATURE = 0x65766173, 0x64616F6C
"""ASCII "save" and "load" as little-endian integers."""

# EMCY codes of the communication errors that the node detects.
MASTER_LOST, PDO_TOO_SHORT, RPDO_TIMEOUT = 0x8130, 0x8210, 0x8250

_IDENTITY_ENTRY_NAMES = ("Vendor-ID", "Product code", "Revision number", "Serial number")


def build_communication_objects(
    name: str, version: str, identity: tuple[int, ...]
) -> list[OdObject]:
    """Return the objects from 0x1000 to 0x1200 in index order.

    `name` is 0x1008 and `version` is 0x100A. `identity` is the content of 0x1018: vendor ID,
    product code, revision number and serial number.
    """
    variable_entries = {
        0x1000: OdEntry("Device type", DataType.U32, default=SERVO_DRIVE_DEVICE_TYPE),
        0x1001: create_status_entry("Error register", DataType.U8),
        0x1005: create_parameter_entry("COB-ID SYNC", DataType.U32, SYNC),
        0x1006: create_parameter_entry("Communication cycle period", DataType.U32, 0, "µs"),
        0x1008: OdEntry("Manufacturer device name", DataType.TEXT, "const", name),
        0x100A: OdEntry("Manufacturer software version", DataType.TEXT, "const", version),
        0x100C: create_parameter_entry("Guard time", DataType.U16, 0, "ms"),
        0x100D: create_parameter_entry("Life time factor", DataType.U8),
        0x1014: _create_cob_id_entry("COB-ID EMCY", EMCY),
        0x1017: create_parameter_entry("Producer heartbeat time", DataType.U16, 0, "ms"),
    }
    save_entries = _create_store_entries("Save", "Write 0x65766173; the reply waits for the disk")
    restore_entries = _create_store_entries(
        "Restore", "Write 0x64616F6C; takes effect at the next reset"
    )
    consumer_entry = create_parameter_entry(
        "Consumer heartbeat time", DataType.U32, 0, "Node << 16, plus ms"
    )
    identity_entries = [
        OdEntry(entry_name, DataType.U32, default=value)
        for entry_name, value in zip(_IDENTITY_ENTRY_NAMES, identity, strict=True)
    ]
    behaviour_description = "0 pre-operational, 1 no change, 2 stopped"
    behaviour_entry = create_parameter_entry(
        "Communication error", DataType.U8, 1, behaviour_description, max_value=2
    )
    sdo_entries = [
        _create_cob_id_entry("COB-ID client to server", SDO_REQUEST),
        _create_cob_id_entry("COB-ID server to client", SDO_REPLY),
    ]
    objects = [
        *(create_variable(index, entry) for index, entry in variable_entries.items()),
        _create_error_history(),
        create_record(0x1010, "Store parameters", save_entries),
        create_record(0x1011, "Restore defaults", restore_entries),
        create_array(0x1016, "Consumer heartbeat time", consumer_entry, 4),
        create_record(0x1018, "Identity object", identity_entries),
        create_record(0x1029, "Error behavior", [behaviour_entry]),
        create_record(0x1200, "SDO server parameter", sdo_entries),
    ]
    return sorted(objects, key=lambda od_object: od_object.index)


def _create_cob_id_entry(name: str, base_can_id: int) -> OdEntry:
    return OdEntry(name, DataType.U32, default=base_can_id, adds_node_id=True)


def _create_store_entries(action: str, description: str) -> list[OdEntry]:
    """Return sub-indices 1 to 3 of 0x1010 or 0x1011. Each reads as 1, which means supported."""
    groups = ("all", "communication", "application")
    return [OdEntry(f"{action} {group}", DataType.U32, "rw", 1, description) for group in groups]


def _create_error_history() -> OdObject:
    """Return 0x1003. Unlike other arrays, its sub-index 0 is a writable error count."""
    error_entry = OdEntry("Error", DataType.U32)
    history = create_array(0x1003, "Pre-defined error field", error_entry, ERROR_HISTORY_LENGTH)
    history.entries[0] = OdEntry(
        "Number of errors", DataType.U8, "rw", description="0 clears", choices=(0,)
    )
    return history
