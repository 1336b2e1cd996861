"""EDS files of fictional drives, each with a trait of a real vendor's drive."""

from dataclasses import replace

from drivers.canopen_stack.eds import format_eds
from drivers.canopen_stack.objects import DataType, ObjectType, OdObject, create_parameter_entry
from drivers.cia402_drive.objects import build_drive_objects

TORQUE_INDICES, VELOCITY_INDICES = (0x6071, 0x6072, 0x6076, 0x6087), (0x60FF, 0x6083, 0x6084)
VL_INDICES, GUARDING_INDICES = (0x6042, 0x6048, 0x6049), (0x100C, 0x100D)
MAPPING_INDICES = (*range(0x1600, 0x1608), *range(0x1A00, 0x1A08))


def build_eds(without=(), modes=0x3ED, vendor_id=0x1234, fixed=None, **overrides):
    """Return EDS text. `fixed` holds read-only PDO mappings, by mapping index.

    An override such as `x6071={"mappable": False}` or `x1800_1=...` edits one entry.
    """
    objects = {item.index: item for item in build_drive_objects("Test drive", vendor_id)}
    for name, fields in {"x6502": {"default": modes}, **overrides}.items():
        entries = objects[int(name[1:5], 16)].entries
        subindex = int(name[6:] or 0)
        entries[subindex] = replace(entries[subindex], **fields)
    for index in MAPPING_INDICES if fixed else ():
        mapping_words = fixed.get(index, ())
        values = [
            create_parameter_entry("Count", DataType.U8, len(mapping_words)),
            *[create_parameter_entry("", DataType.U32, word) for word in mapping_words],
        ]
        entries = {subindex: replace(entry, access="ro") for subindex, entry in enumerate(values)}
        objects[index] = OdObject(index, "Mapping", ObjectType.RECORD, entries)
    return format_eds(item for item in objects.values() if item.index not in without)


EDS_SAMPLES = {
    "profile torque, guarding": build_eds(without=[0x1016]),
    "cyclic torque": build_eds(without=[0x6087, *GUARDING_INDICES], modes=0x380),
    "fixed PDOs": build_eds(
        without=[0x6087, 0x6007, 0x6072, 0x6073, 0x6076, 0x6085],
        modes=0,
        fixed={
            0x1600: [0x60400010, 0x60600008],
            0x1605: [0x60710010],
            0x1A00: [0x60410010],
            0x1A02: [0x60610008, 0x60640020, 0x60410010],
        },
    ),
    "cyclic velocity": build_eds(without=TORQUE_INDICES, modes=0x185),
    "profile velocity": build_eds(
        without=[0x6071, 0x6087],
        modes=0x25,
        x6083={"max_value": 900_000},
        x6084={"max_value": 900_000},
    ),
    "vl": build_eds(without=[*TORQUE_INDICES, *VELOCITY_INDICES, 0x6007], modes=0x43),
}
