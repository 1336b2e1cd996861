"""A drive's objects and their values, from its EDS alone or also by SDO upload."""

from drivers.canopen_stack.objects import DataType, format_key
from drivers.cia402_drive.device_description import DeviceDescription
from drivers.cia402_drive.objects import STANDARD_ENTRIES
from drivers.cia402_drive.sdo_client import DriveSdoClient, SdoAbortError


class ObjectSource:
    is_live = False

    def __init__(self, description: DeviceDescription) -> None:
        self.description = description

    def has_entry(self, entry_key: int) -> bool:
        entry = self.description.entries.get(entry_key)
        return entry is not None and entry.data_type is not DataType.TEXT

    def get_value(self, entry_key: int) -> int | None:
        return self.description.entries[entry_key].default if self.has_entry(entry_key) else None

    def is_writable(self, entry_key: int) -> bool:
        return self.has_entry(entry_key) and self.description.entries[entry_key].access == "rw"

    def find_incompatibility(self, entry_key: int, require_writable: bool) -> str | None:
        """Return the reason why a standard object is unusable, or None if it is usable."""
        standard_entry = STANDARD_ENTRIES[entry_key]
        name = f"{format_key(entry_key)} ({standard_entry.name.lower()})"
        if not self.has_entry(entry_key):
            return f"it has no {name}"
        size = self.description.entries[entry_key].size
        if size != standard_entry.size:
            return f"its {name} has {8 * size} bits, not {8 * standard_entry.size}"
        if require_writable and not self.is_writable(entry_key):
            return f"its {name} is read-only"
        return None


class LiveObjectSource(ObjectSource):
    """Reads each object's existence and value from the drive, and caches them. It never writes."""

    is_live = True

    def __init__(self, client: DriveSdoClient) -> None:
        super().__init__(client.description)
        self._client = client
        self._values: dict[int, int | None] = {}
        self._missing_keys: set[int] = set()

    def has_entry(self, entry_key: int) -> bool:
        if not super().has_entry(entry_key):
            return False
        if entry_key not in self._values:
            try:
                self._values[entry_key] = self._client.read_integer(entry_key)
            except SdoAbortError as error:
                self._values[entry_key] = None
                if not error.unreadable:
                    self._missing_keys.add(entry_key)
        return entry_key not in self._missing_keys

    def get_value(self, entry_key: int) -> int | None:
        return self._values[entry_key] if self.has_entry(entry_key) else None
