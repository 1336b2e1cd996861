"""A node's object dictionary: current, default and stored values, and write validation."""

import math
import struct
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from drivers.canopen_stack.objects import DataType, OdEntry, OdObject, OdValue, make_key

COMMUNICATION_KEYS = range(make_key(0x1000), make_key(0x2000))
APPLICATION_KEYS = range(make_key(0x2000), make_key(0x10000))
ALL_KEYS = range(COMMUNICATION_KEYS.start, APPLICATION_KEYS.stop)


class AbortCode(IntEnum):
    """SDO abort codes of CiA 301."""

    TOGGLE_NOT_ALTERNATED = 0x05030000
    TIMED_OUT = 0x05040000
    UNKNOWN_COMMAND = 0x05040001
    UNSUPPORTED_ACCESS = 0x06010000
    READ_ONLY = 0x06010002
    NO_SUCH_OBJECT = 0x06020000
    NOT_MAPPABLE = 0x06040041
    MAPPING_TOO_LONG = 0x06040042
    INCOMPATIBLE_PARAMETERS = 0x06040043
    HARDWARE_ERROR = 0x06060000
    TOO_LONG = 0x06070012
    TOO_SHORT = 0x06070013
    NO_SUCH_SUB_INDEX = 0x06090011
    INVALID_VALUE = 0x06090030
    TOO_HIGH = 0x06090031
    TOO_LOW = 0x06090032
    MAXIMUM_BELOW_MINIMUM = 0x06090036
    CANNOT_STORE = 0x08000020
    UNDER_LOCAL_CONTROL = 0x08000021
    NOT_IN_THIS_STATE = 0x08000022
    NO_DATA = 0x08000024


class ObjectAccessError(Exception):
    """A rejected read or write. The SDO server sends `code` in its abort message."""

    def __init__(self, code: AbortCode, reason: str = "") -> None:
        super().__init__(reason or code.name.lower().replace("_", " "))
        self.code = code


def check_range(
    value: float, min_value: float | None, max_value: float | None, reason: str = ""
) -> None:
    """Raise ObjectAccessError unless `min_value` <= `value` <= `max_value`; None is no limit."""
    if min_value is not None and value < min_value:
        raise ObjectAccessError(AbortCode.TOO_LOW, reason or f"the lowest value is {min_value:g}")
    if max_value is not None and value > max_value:
        raise ObjectAccessError(AbortCode.TOO_HIGH, reason or f"the highest value is {max_value:g}")


@dataclass
class ObjectDictionaryState:
    """Values by entry key. At a reset, `stored_values` take precedence over `defaults`."""

    defaults: dict[int, OdValue]
    stored_values: dict[int, OdValue] = field(default_factory=dict)
    values: dict[int, OdValue] = field(default_factory=dict)


class ObjectDictionary:
    def __init__(self, objects: Iterable[OdObject], node_id: int) -> None:
        self.entries = {
            make_key(od_object.index, subindex): od_entry
            for od_object in objects
            for subindex, od_entry in od_object.entries.items()
        }
        self.readers: dict[int, Callable[[], OdValue]] = {}
        """Functions that compute a value on each read, so that no tick has to update it."""
        defaults = {
            entry_key: entry.default + node_id if entry.adds_node_id else entry.default
            for entry_key, entry in self.entries.items()
        }
        self.state = ObjectDictionaryState(defaults)
        self.reset_values(ALL_KEYS)

    def __getitem__(self, entry_key: int) -> OdValue:
        """Return the value of `entry_key`. An absent optional object reads as 0 (disabled)."""
        reader = self.readers.get(entry_key)
        return reader() if reader else self.state.values.get(entry_key, 0)

    def __setitem__(self, entry_key: int, value: OdValue) -> None:
        self.state.values[entry_key] = value

    def get_raw_value(self, entry_key: int) -> OdValue:
        """Return the held value of `entry_key`, even if it has a reader."""
        return self.state.values[entry_key]

    def set_raw_values(self, values: Mapping[int, OdValue]) -> None:
        """Update the held values without validation or callbacks."""
        self.state.values.update(values)

    def set_default(self, entry_key: int, value: OdValue) -> None:
        """Set both the default and the held value of `entry_key`."""
        self.state.defaults[entry_key] = self.state.values[entry_key] = value

    def load_stored_values(self, values: Mapping[int, OdValue]) -> None:
        """Replace the stored values, which take effect at the next `reset_values`."""
        self.state.stored_values = dict(values)

    def register_readers(self, readers: Mapping[int, Callable[[], OdValue]]) -> None:
        """Make reads of each key in `readers` call its function instead of using the held value."""
        self.readers.update(readers)

    def get_entry(self, entry_key: int) -> OdEntry:
        """Return the description of `entry_key`, or raise ObjectAccessError if it is absent."""
        if entry_key in self.entries:
            return self.entries[entry_key]
        has_index = entry_key & ~0xFF in self.entries
        raise ObjectAccessError(
            AbortCode.NO_SUCH_SUB_INDEX if has_index else AbortCode.NO_SUCH_OBJECT
        )

    def get_writable_entry(self, entry_key: int) -> OdEntry:
        entry = self.get_entry(entry_key)
        if entry.access != "rw" or entry.data_type is DataType.TEXT:
            raise ObjectAccessError(AbortCode.READ_ONLY)
        return entry

    def check_write(self, entry_key: int, value: OdValue) -> None:
        """Raise ObjectAccessError unless the entry's access, type and limits permit `value`."""
        entry = self.get_writable_entry(entry_key)
        try:
            entry.encode_value(value)
        except (struct.error, OverflowError):
            reason = f"{value!r} cannot be encoded as {entry.data_type.name}"
            raise ObjectAccessError(AbortCode.INVALID_VALUE, reason) from None
        if not math.isfinite(value) or (entry.choices and value not in entry.choices):
            raise ObjectAccessError(AbortCode.INVALID_VALUE)
        check_range(value, entry.min_value, entry.max_value)

    def reset_values(self, keys: range) -> None:
        """Set each entry in `keys` to its stored value, or to its default if none is stored."""
        state = self.state
        for entry_key, default in state.defaults.items():
            if entry_key in keys:
                state.values[entry_key] = state.stored_values.get(entry_key, default)

    def compute_stored_values(
        self, keys: range, save: bool, overrides: Mapping[int, OdValue] | None = None
    ) -> dict[int, OdValue]:
        """Return the stored values that result from saving `keys`, without applying them.

        If `save` is False, the stored values in `keys` are removed, which restores the defaults.
        `overrides` are saved instead of the held values.
        """
        state = self.state
        retained = {key: value for key, value in state.stored_values.items() if key not in keys}
        if not save:
            return retained
        # A value equal to its default is not saved, so that it follows a later change of the
        # default in the configuration file.
        values = {**state.values, **(overrides or {})}
        changed = {
            key: values[key]
            for key, entry in self.entries.items()
            if entry.storable and key in keys and values[key] != state.defaults[key]
        }
        return retained | changed
