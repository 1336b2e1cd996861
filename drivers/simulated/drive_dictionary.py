"""The simulated drive's object dictionary, from a built-in personality or a vendor's EDS."""

from collections import defaultdict
from dataclasses import replace

from drivers.canopen_stack import cia402, pdo
from drivers.canopen_stack.object_dictionary import COMMUNICATION_KEYS
from drivers.canopen_stack.objects import DataType, ObjectType, OdEntry, OdObject
from drivers.cia402_drive.device_description import DeviceDescription, get_integer_range
from drivers.cia402_drive.modes import DRIVE_MODES
from drivers.cia402_drive.objects import STANDARD_ENTRIES, build_drive_objects
from drivers.cia402_drive.vendor_quirks import COPLEY
from drivers.simulated.drive_settings import SimulatedDriveSettings

_VL_OBJECTS = (0x6042, 0x6048, 0x6049)


def build_personality_objects(settings: SimulatedDriveSettings) -> list[OdObject]:
    if settings.personality == "copley":
        objects, omitted = build_drive_objects("copley", COPLEY, pdo_timers=False), (0x1016, 0x1029)
    else:
        objects, omitted = build_drive_objects("heartbeat", 0), (0x100C, 0x100D)
        objects = [item for item in objects if not 0x2000 <= item.index < 0x6000]
    return [item for item in objects if item.index not in (*omitted, *_VL_OBJECTS)]


def _infer_supported_modes(description: DeviceDescription) -> int:
    """Return 0x6502 for an EDS that gives no value: every mode whose objects exist."""
    candidates = [mode for mode in DRIVE_MODES if mode.target_key in description.entries]
    indicated = [mode for mode in candidates if mode.indicator_key in description.entries]
    return sum(mode.support_mask for mode in indicated or candidates)


def _fill_default(entry_key: int, entry: OdEntry, description: DeviceDescription) -> OdEntry:
    if entry.data_type is DataType.TEXT:
        return entry
    default = entry.default
    if entry_key == cia402.SUPPORTED_MODES:
        default = default or _infer_supported_modes(description)
    elif default is None:
        standard = STANDARD_ENTRIES.get(entry_key) if entry_key not in pdo.PARAMETER_KEYS else None
        default = standard.default if standard and standard.data_type is not DataType.TEXT else 0
    low, high = get_integer_range(entry)
    entry = replace(entry, default=max(low, min(high, default)))
    if entry_key in COMMUNICATION_KEYS:
        # CiA 301 defines these ranges, and some files are wrong: one limits 0x1016 to node id 0.
        return replace(entry, min_value=None, max_value=None)
    return entry


def build_vendor_objects(description: DeviceDescription) -> list[OdObject]:
    members: dict[int, dict[int, OdEntry]] = defaultdict(dict)
    for entry_key, entry in sorted(description.entries.items()):
        index, subindex = divmod(entry_key, 256)
        members[index][subindex] = _fill_default(entry_key, entry, description)
    return [
        OdObject(index, "", ObjectType.RECORD if max(entries) else ObjectType.VARIABLE, entries)
        for index, entries in members.items()
    ]


def build_simulated_objects(
    settings: SimulatedDriveSettings, description: DeviceDescription | None
) -> list[OdObject]:
    if description:
        return build_vendor_objects(description)
    return build_personality_objects(settings)
