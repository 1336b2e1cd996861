"""Parses a drive's EDS or DCF, including the vendor dialects that canopen's parser rejects."""

import configparser
import re
from collections import ChainMap
from collections.abc import MutableMapping
from dataclasses import dataclass, field, replace

from drivers.canopen_stack import communication, pdo
from drivers.canopen_stack.objects import DataType, OdEntry, make_key
from drivers.cia402_drive.objects import STANDARD_ENTRIES, flatten_entries
from drivers.errors import DeviceError

_MAX_LINE_LENGTH = 500
_MAX_ENTRIES = 100_000
_OBJECT_SECTION = re.compile(r"([0-9a-f]{4})(?:sub(?:0x)?0*([0-9a-f]{1,2}))?")
_OBJECT_LISTS = ("mandatoryobjects", "optionalobjects", "manufacturerobjects")
_SIGNED_TYPES = (DataType.I8, DataType.I16, DataType.I32)
_WRITABLE_ACCESS_TYPES = ("rw", "rww", "rwr", "wo")
_DATA_TYPES = {member.value: member for member in DataType if member is not DataType.F32}
_ARRAY_OR_RECORD = (8, 9)

EdsSection = MutableMapping[str, str]


@dataclass(frozen=True)
class DeviceDescription:
    entries: dict[int, OdEntry] = field(default_factory=lambda: STANDARD_ENTRIES)
    """Integers of up to 32 bits, and text. A default is None where the file states none."""
    vendor: str = ""
    product: str = ""
    undescribed_indices: tuple[int, ...] = ()
    """Indices that the file lists and does not describe."""

    @property
    def is_generic(self) -> bool:
        """Whether there is no EDS, so that `entries` holds every object that the driver may use."""
        return self.entries is STANDARD_ENTRIES


def get_integer_range(entry: OdEntry) -> tuple[int, int]:
    """Return the minimum and maximum of the entry's integer type."""
    half = 1 << 8 * entry.size - 1
    return (-half, half - 1) if entry.data_type in _SIGNED_TYPES else (0, 2 * half - 1)


def _parse_number(text: str | None, node_id: int = 0) -> int | None:
    """Parse a CiA 306 number: decimal, 0x hexadecimal or 0 octal, optionally plus $NODEID."""
    compact = re.sub(r"\s|;.*", "", (text or "").lower()).replace("$nodeid", str(node_id))
    try:
        return sum(
            int(term, 16 if "x" in term else 8 if re.fullmatch(r"0[0-7]+", term) else 10)
            for term in compact.removeprefix("+").split("+")
        )
    except ValueError:
        return None


def _filter_printable(text: str) -> str:
    return "".join(filter(str.isprintable, text))


def _parse_entry(entry_key: int, section: EdsSection, node_id: int) -> OdEntry | None:
    standard_entry = STANDARD_ENTRIES.get(entry_key)
    type_code = _parse_number(section.get("datatype"))
    data_type: DataType | None = _DATA_TYPES.get(type_code or 0)
    if standard_entry and type_code is None:
        data_type = standard_entry.data_type
    if data_type is None:
        return None
    default_access = standard_entry.access if standard_entry else "ro"
    access = section.get("accesstype", "").lower() or default_access
    is_writable = access in _WRITABLE_ACCESS_TYPES
    mappable = bool(_parse_number(section.get("pdomapping")))
    name = _filter_printable(section.get("parametername", ""))
    entry = OdEntry(name, data_type, "rw" if is_writable else "ro", mappable=mappable)
    value_text = section.get("parametervalue") or section.get("defaultvalue")
    if data_type is DataType.TEXT:
        return replace(entry, default=_filter_printable(value_text or ""), mappable=False)
    low, high = get_integer_range(entry)

    def parse_value(text: str | None) -> int | None:
        number = _parse_number(text, node_id)
        if number is None or not low <= number <= high - low:
            return None
        # A negative number is often written as its unsigned two's complement.
        return number if number <= high else number + 2 * low

    low_limit = parse_value(section.get("lowlimit"))
    high_limit = parse_value(section.get("highlimit"))
    # EDS editors write 0 for both to mean "no limits", and some swap them.
    if high_limit is not None and high_limit <= (low if low_limit is None else low_limit):
        low_limit = high_limit = None
    default = parse_value(value_text)
    return replace(entry, default=default, min_value=low_limit, max_value=high_limit)


def _parse_sections(text: str) -> dict[str, EdsSection]:
    lines = (line.strip()[:_MAX_LINE_LENGTH] for line in re.split(r"[\r\n]+", text))
    parser = configparser.RawConfigParser(
        strict=False, delimiters="=", inline_comment_prefixes=";", default_section=""
    )
    parser.read_file(["[title]", *filter(re.compile(r"\[[^\];]+\]|\w+\s*=").match, lines)])
    return {
        re.sub(r"\s", "", section_name.lower()): {
            option: value.strip("\"'") for option, value in parser.items(section_name)
        }
        for section_name in parser.sections()
    }


def _expand_section(section_name: str, sections: dict[str, EdsSection]) -> dict[int, EdsSection]:
    """Return the entries that one section describes, by key."""
    match, section = _OBJECT_SECTION.fullmatch(section_name), sections[section_name]
    if not match:
        return {}
    index = int(match[1], 16)
    if match[2]:
        return {make_key(index, int(match[2], 16)): section}
    if length := min(_parse_number(section.get("compactsubobj")) or 0, 0xFE):
        count_section = {
            "datatype": str(DataType.U8.value),
            "accesstype": "ro",
            "defaultvalue": str(length),
        }
        members: dict[int, EdsSection] = {make_key(index): count_section}
        values = sections.get(f"{section_name}value", {})
        for subindex in range(1, length + 1):
            value_section = {"parametervalue": values.get(str(subindex), "")}
            members[make_key(index, subindex)] = ChainMap(value_section, section)
        return members
    is_array_or_record = _parse_number(section.get("objecttype")) in _ARRAY_OR_RECORD
    if is_array_or_record or _parse_number(section.get("subnumber")):
        return {}
    return {make_key(index): section}


def _build_implied_pdos(
    device_info: EdsSection, described: dict[int, OdEntry], node_id: int
) -> dict[int, OdEntry]:
    """Return the first RPDO and TPDO of a CompactPDO file, which gives only their counts.

    A nonzero Granularity means that they are remappable.
    """
    is_compact = _parse_number(device_info.get("compactpdo"))
    if not is_compact or not _parse_number(device_info.get("granularity")):
        return {}
    count_options = {pdo.RPDO_BASE_INDEX: "nrofrxpdo", pdo.TPDO_BASE_INDEX: "nroftxpdo"}
    implied: dict[int, OdEntry] = {}
    for direction, count_option in count_options.items():
        pdo_count = _parse_number(device_info.get(count_option))
        if pdo_count and make_key(direction, pdo.COB_ID) not in described:
            implied |= flatten_entries(pdo.build_pdo_objects(direction, 1, timer_ms=None))
    for entry_key, entry in implied.items():
        default = entry.default + node_id * entry.adds_node_id
        implied[entry_key] = replace(entry, default=default, adds_node_id=False)
    return implied


def parse_device_description(text: str, name: str, node_id: int) -> DeviceDescription:
    sections = _parse_sections(text)
    members: dict[int, EdsSection] = {}
    for section_name in sections:
        members |= _expand_section(section_name, sections)
        if len(members) > _MAX_ENTRIES:
            raise DeviceError(f"{name} has over {_MAX_ENTRIES} entries. Use a single drive's EDS.")
    entries = {
        entry_key: entry
        for entry_key, section in members.items()
        if (entry := _parse_entry(entry_key, section, node_id))
    }
    if not entries:
        raise DeviceError(
            f"{name} describes no objects. Use the drive's EDS or DCF (not its XML description)."
        )
    device_info = sections.get("deviceinfo", {})
    entries |= _build_implied_pdos(device_info, entries, node_id)
    vendor = entries.get(
        communication.VENDOR_ID, replace(STANDARD_ENTRIES[communication.VENDOR_ID], default=None)
    )
    vendor_id = vendor.default or _parse_number(device_info.get("vendornumber"))
    entries[communication.VENDOR_ID] = replace(
        vendor, default=vendor_id and vendor_id & 0xFFFF_FFFF
    )
    listed_indices = {
        _parse_number(value) or 0
        for section_name in _OBJECT_LISTS
        for option, value in sections.get(section_name, {}).items()
        if option.isdigit()
    }
    undescribed = [index for index in listed_indices if index and f"{index:04x}" not in sections]
    return DeviceDescription(
        entries,
        vendor=_filter_printable(device_info.get("vendorname", "")),
        product=_filter_printable(device_info.get("productname", "")),
        undescribed_indices=tuple(sorted(undescribed)),
    )
