"""Generates an EDS file (CiA 306) from an object table."""

from collections.abc import Iterable

from drivers.canopen_stack import communication as comm
from drivers.canopen_stack import pdo
from drivers.canopen_stack.objects import DataType, ObjectType, OdEntry, OdObject, make_key

_MANDATORY_INDICES = (0x1000, 0x1001, 0x1018)
_UNSIGNED_TYPES = (DataType.U8, DataType.U16, DataType.U32)
_OBJECT_LIST_NAMES = ("MandatoryObjects", "OptionalObjects", "ManufacturerObjects")
_BIT_RATES_KBIT_S = (10, 20, 50, 125, 250, 500, 800, 1000)


def _format_number(entry: OdEntry, value: float) -> str:
    return f"0x{int(value):X}" if entry.data_type in _UNSIGNED_TYPES else str(value)


def _describe_entry(entry: OdEntry) -> dict[str, object]:
    """Return the options of the EDS section that describes `entry`."""
    is_text = entry.data_type is DataType.TEXT
    default = entry.default if is_text else _format_number(entry, entry.default)
    min_value, max_value = entry.min_value, entry.max_value
    if entry.choices:
        min_value, max_value = min(entry.choices), max(entry.choices)
    # Equal limits are omitted: 0x1003:0 accepts only 0, but its read value is the error count.
    limits = {} if min_value == max_value else {"LowLimit": min_value, "HighLimit": max_value}
    value_options = {"DefaultValue": f"$NODEID+{default}" if entry.adds_node_id else default}
    for option, limit in limits.items():
        if limit is not None:
            value_options[option] = _format_number(entry, limit)
    return {
        "ParameterName": entry.name,
        "ObjectType": "0x7",
        "DataType": f"0x{entry.data_type:04X}",
        "AccessType": "rww" if entry.mappable and entry.access == "rw" else entry.access,
        # REAL32 values are omitted: some tools parse them as decimals, others as bit patterns.
        **({} if entry.data_type is DataType.F32 else value_options),
        "PDOMapping": int(entry.mappable),
    }


def _get_list_name(index: int) -> str:
    if index in _MANDATORY_INDICES:
        return "MandatoryObjects"
    return "ManufacturerObjects" if 0x2000 <= index < 0x6000 else "OptionalObjects"


def _count_pdos(table: Iterable[OdObject], base_index: int) -> int:
    return sum(0 <= od_object.index - base_index < pdo.MAPPING_OFFSET for od_object in table)


def format_eds(objects: Iterable[OdObject], node_id: int | None = None) -> str:
    """Return the EDS text for `objects`.

    `node_id` adds a commissioning section, for tools that have no other value for `$NODEID`.
    """
    table = sorted(objects, key=lambda od_object: od_object.index)
    defaults = {
        make_key(od_object.index, subindex): entry.default
        for od_object in table
        for subindex, entry in od_object.entries.items()
    }
    device_name = defaults[comm.DEVICE_NAME]
    sections: dict[str, dict[str, object]] = {
        "FileInfo": {
            "FileName": f"{device_name}.eds",
            "FileVersion": 1,
            "FileRevision": 0,
            "EDSVersion": "4.0",
            "Description": f"{device_name}, a CiA 402 axis",
            "CreationTime": "12:00PM",
            "CreationDate": "01-04-2027",
            "CreatedBy": "hallservo",
        },
        "DeviceInfo": {
            "VendorName": "hallservo",
            "VendorNumber": f"0x{defaults[comm.VENDOR_ID]:08X}",
            "ProductName": device_name,
            "ProductNumber": f"0x{defaults[comm.PRODUCT_CODE]:08X}",
            "RevisionNumber": f"0x{defaults[comm.REVISION]:08X}",
            "OrderCode": device_name,
            **{f"BaudRate_{rate}": 1 for rate in _BIT_RATES_KBIT_S},
            "SimpleBootUpMaster": 0,
            "SimpleBootUpSlave": 1,
            "Granularity": 8,
            "DynamicChannelsSupported": 0,
            "GroupMessaging": 0,
            "NrOfRXPDO": _count_pdos(table, pdo.RPDO_BASE_INDEX),
            "NrOfTXPDO": _count_pdos(table, pdo.TPDO_BASE_INDEX),
            "LSS_Supported": 0,
        },
        "DummyUsage": {f"Dummy{type_code:04}": 0 for type_code in range(1, 8)},
        "Comments": {"Lines": 0},
    }
    if node_id:
        sections["DeviceComissioning"] = {"NodeID": node_id}  # The spelling of CiA 306.
    for list_name in _OBJECT_LIST_NAMES:
        section_objects = [
            od_object for od_object in table if _get_list_name(od_object.index) == list_name
        ]
        index_options = {
            str(number): f"0x{od_object.index:04X}"
            for number, od_object in enumerate(section_objects, 1)
        }
        sections[list_name] = {"SupportedObjects": len(section_objects), **index_options}
        for od_object in section_objects:
            if od_object.object_type is ObjectType.VARIABLE:
                sections[f"{od_object.index:04X}"] = _describe_entry(od_object.entries[0])
                continue
            sections[f"{od_object.index:04X}"] = {
                "ParameterName": od_object.name,
                "ObjectType": f"0x{od_object.object_type:X}",
                "SubNumber": len(od_object.entries),
            }
            for subindex, entry in od_object.entries.items():
                sections[f"{od_object.index:04X}sub{subindex:X}"] = _describe_entry(entry)
    return "\n".join(
        f"[{title}]\n" + "".join(f"{option}={value}\n" for option, value in options.items())
        for title, options in sections.items()
    )
