"""Immutable descriptions of dictionary objects: data types, entries, records and arrays."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Literal

OdValue = Any
"""An int, a float or a str, according to the entry's `data_type`."""


class DataType(IntEnum):
    """The supported CiA 301 data types. Each value is the `DataType` code in an EDS."""

    I8 = 2
    I16 = 3
    I32 = 4
    U8 = 5
    U16 = 6
    U32 = 7
    F32 = 8
    TEXT = 9


STRUCT_FORMATS = dict(zip(DataType, "bhiBHIf", strict=False))
"""The `struct` format character of each numeric type. `TEXT` has no fixed size, and so none."""


class ObjectType(IntEnum):
    VARIABLE = 7
    ARRAY = 8
    RECORD = 9


def make_key(index: int, subindex: int = 0) -> int:
    """Pack `index` and `subindex` into the integer key that identifies an entry."""
    return index << 8 | subindex


def format_key(entry_key: int) -> str:
    index, subindex = divmod(entry_key, 256)
    return f"0x{index:04X}:{subindex}" if subindex else f"0x{index:04X}"


@dataclass(frozen=True, slots=True)
class OdEntry:
    """The description of one sub-index.

    `mappable` permits PDO mapping, `storable` includes the value in a save through 0x1010, and
    `adds_node_id` makes the default `default` plus the node ID.
    """

    name: str
    data_type: DataType
    access: Literal["ro", "rw", "const"] = "ro"
    default: OdValue = 0
    description: str = ""
    min_value: float | None = None
    max_value: float | None = None
    choices: tuple[int, ...] | None = None
    mappable: bool = False
    storable: bool = False
    adds_node_id: bool = False

    @property
    def size(self) -> int:
        """Encoded size in bytes. Defined for numeric types only."""
        return struct.calcsize(STRUCT_FORMATS[self.data_type])

    def encode_value(self, value: OdValue) -> bytes:
        if self.data_type is DataType.TEXT:
            return str(value).encode("ascii", "replace")
        return struct.pack("<" + STRUCT_FORMATS[self.data_type], value)

    def decode_value(self, data: bytes) -> OdValue:
        return struct.unpack("<" + STRUCT_FORMATS[self.data_type], data)[0]


@dataclass(frozen=True, slots=True)
class OdObject:
    index: int
    name: str
    object_type: ObjectType
    entries: dict[int, OdEntry]


def create_parameter_entry(
    name: str, data_type: DataType, default: OdValue = 0, description: str = "", **entry_fields: Any
) -> OdEntry:
    """Return a read-write entry that is saved through 0x1010."""
    return OdEntry(name, data_type, "rw", default, description, storable=True, **entry_fields)


def create_status_entry(name: str, data_type: DataType, description: str = "") -> OdEntry:
    """Return a read-only entry that can be mapped to a TPDO."""
    return OdEntry(name, data_type, description=description, mappable=True)


def create_variable(index: int, entry: OdEntry) -> OdObject:
    return OdObject(index, entry.name, ObjectType.VARIABLE, {0: entry})


def create_record(
    index: int, name: str, members: Sequence[OdEntry] | dict[int, OdEntry]
) -> OdObject:
    """Return a record with sub-index 0 added. A sequence of `members` is numbered from 1."""
    entries = members if isinstance(members, dict) else dict(enumerate(members, 1))
    highest_subindex_entry = OdEntry(
        "Highest sub-index supported", DataType.U8, "const", max(entries)
    )
    return OdObject(index, name, ObjectType.RECORD, {0: highest_subindex_entry, **entries})


def create_array(index: int, name: str, member: OdEntry, length: int) -> OdObject:
    """Return an array of `length` copies of `member`, each with its sub-index in its name."""
    subindices = range(1, length + 1)
    members = [replace(member, name=f"{member.name} {subindex}") for subindex in subindices]
    return replace(create_record(index, name, members), object_type=ObjectType.ARRAY)
