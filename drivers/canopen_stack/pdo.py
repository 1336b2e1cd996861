"""Process data objects: parameter objects, remapping rules, reception and transmission."""

import struct
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from drivers.canopen_stack.frames import REMOTE, RPDO1, TPDO1, CanFrame
from drivers.canopen_stack.object_dictionary import AbortCode, ObjectAccessError, ObjectDictionary
from drivers.canopen_stack.objects import (
    STRUCT_FORMATS,
    DataType,
    ObjectType,
    OdObject,
    OdValue,
    create_parameter_entry,
    create_record,
    make_key,
)

RPDO_BASE_INDEX, TPDO_BASE_INDEX = 0x1400, 0x1800
MAPPING_OFFSET = 0x200
"""The index of a PDO's mapping object minus the index of its communication object."""
PARAMETER_KEYS = range(make_key(RPDO_BASE_INDEX), make_key(0x1C00))
# Sub-indices of a communication object.
COB_ID, TRANSMISSION_TYPE, INHIBIT_100US, TIMER_MS = 1, 2, 3, 5
# Flags in a COB-ID entry.
DISABLED = 0x8000_0000
NO_RTR = 0x4000_0000
# Transmission types.
LAST_SYNCHRONOUS, ON_REQUEST, ON_EVENT = 240, 253, 255
_MAX_MAPPED_OBJECTS = 8
# The restricted CAN IDs of CiA 301, and the default SYNC identifier 0x080.
_RESTRICTED_ID_RANGES = (
    range(0x081), range(0x101, 0x181), range(0x581, 0x600), range(0x601, 0x680),
    range(0x6E0, 0x700), range(0x701, 0x800),
)  # fmt: skip


def encode_mapping(entry_key: int, size: int) -> int:
    """Return the mapping entry for `entry_key`, whose `size` is in bytes."""
    return entry_key << 8 | 8 * size


def build_pdo_objects(
    direction: int,
    number: int,
    mapped: Sequence[int] = (),
    transmission_type: int = ON_EVENT,
    timer_ms: int | None = 0,
) -> list[OdObject]:
    """Return the communication and mapping objects of PDO `number`, which counts from 1.

    `direction` is `RPDO_BASE_INDEX` or `TPDO_BASE_INDEX`. `mapped` holds `encode_mapping` values;
    if it is empty, the PDO is disabled. If `timer_ms` is None, the event timer and inhibit time
    entries are omitted.
    """
    label = f"{'R' if direction == RPDO_BASE_INDEX else 'T'}PDO{number}"
    cob_id = (RPDO1 if direction == RPDO_BASE_INDEX else TPDO1) + 0x100 * (number - 1)
    cob_id |= 0 if mapped else DISABLED
    members = {
        COB_ID: create_parameter_entry("COB-ID", DataType.U32, cob_id, adds_node_id=True),
        TRANSMISSION_TYPE: create_parameter_entry(
            "Transmission type", DataType.U8, transmission_type
        ),
    }
    if timer_ms is not None:
        if direction == TPDO_BASE_INDEX:
            members[INHIBIT_100US] = create_parameter_entry(
                "Inhibit time", DataType.U16, 0, "100 µs"
            )
        members[TIMER_MS] = create_parameter_entry("Event timer", DataType.U16, timer_ms, "ms")
    mapping_values = [*mapped, *[0] * (_MAX_MAPPED_OBJECTS - len(mapped))]
    mapping_entries = {
        0: create_parameter_entry("Number of mapped objects", DataType.U8, len(mapped))
    }
    for subindex, mapping_value in enumerate(mapping_values, 1):
        name = f"Mapped object {subindex}"
        mapping_entries[subindex] = create_parameter_entry(name, DataType.U32, mapping_value)
    index = direction + number - 1
    mapping_index = index + MAPPING_OFFSET
    return [
        create_record(index, f"{label} communication parameter", members),
        OdObject(mapping_index, f"{label} mapping parameter", ObjectType.RECORD, mapping_entries),
    ]


@dataclass
class Pdo:
    """An enabled PDO: its decoded parameters and its run-time state."""

    can_id: int
    transmission_type: int
    keys: tuple[int, ...]
    struct_format: str
    inhibit_ns: int
    timer_ns: int
    data: bytes | None = None
    """For an RPDO, the data buffered until the next SYNC. For a TPDO, the data last sent."""
    last_ns: int | None = None
    """Time of the last reception or transmission. None before the first, and after a timeout."""
    sync_count: int = 0
    """Number of SYNCs since the last transmission."""


@dataclass
class PdoServiceState:
    """The enabled PDOs, keyed by the index of their communication object."""

    rpdos: dict[int, Pdo] = field(default_factory=dict)
    tpdos: dict[int, Pdo] = field(default_factory=dict)


class PdoService:
    def __init__(
        self, dictionary: ObjectDictionary, reserved_cob_ids: Collection[int] = ()
    ) -> None:
        """`reserved_cob_ids` belong to another node on the bus, so no PDO may use them."""
        self._dictionary = dictionary
        self._reserved_cob_ids = reserved_cob_ids
        self.state = PdoServiceState()

    def rebuild_all(self) -> None:
        """Rebuild every PDO from the dictionary, which discards buffered data and timers."""
        self.state = PdoServiceState()
        for entry_key in self._dictionary.entries:
            index, subindex = divmod(entry_key, 256)
            if entry_key in PARAMETER_KEYS and subindex == COB_ID and not index & MAPPING_OFFSET:
                self._rebuild_pdo(index)

    def update_pdo(self, index: int) -> dict[int, OdValue]:
        """Apply a write to the communication or mapping object at `index`.

        A PDO that stays enabled retains its buffered data and its timers. Return the buffered
        values of an RPDO that is no longer synchronous, which are due immediately.
        """
        index &= ~MAPPING_OFFSET
        is_rpdo = index < TPDO_BASE_INDEX
        enabled_pdos = self.state.rpdos if is_rpdo else self.state.tpdos
        old_pdo = enabled_pdos.get(index)
        self._rebuild_pdo(index)
        pdo = enabled_pdos.get(index)
        if old_pdo is None or pdo is None:
            return {}
        # A newly set RPDO timeout starts with the next frame.
        pdo.last_ns = None if is_rpdo and not old_pdo.timer_ns else old_pdo.last_ns
        if pdo.transmission_type == old_pdo.transmission_type:
            pdo.sync_count = old_pdo.sync_count
        if is_rpdo and old_pdo.data is not None and pdo.transmission_type > LAST_SYNCHRONOUS:
            return _unpack_values(pdo, old_pdo.data)
        pdo.data = old_pdo.data
        return {}

    def get_rpdo_mappings(self) -> list[tuple[int, ...]]:
        """Return the mapped keys of each enabled RPDO."""
        return [pdo.keys for pdo in self.state.rpdos.values()]

    def is_buffered(self, entry_key: int) -> bool:
        """Return whether a received value of `entry_key` is waiting for the next SYNC."""
        rpdos = self.state.rpdos.values()
        return any(pdo.data is not None and entry_key in pdo.keys for pdo in rpdos)

    def _rebuild_pdo(self, index: int) -> None:
        """Rebuild the PDO whose communication object is at `index`."""
        dictionary = self._dictionary
        enabled_pdos = self.state.rpdos if index < TPDO_BASE_INDEX else self.state.tpdos
        enabled_pdos.pop(index, None)
        cob_id = dictionary[make_key(index, COB_ID)]
        mapped_count = dictionary[make_key(index + MAPPING_OFFSET)]
        keys = tuple(mapping >> 8 for mapping in self._read_mappings(index, mapped_count))
        # Stored values bypass `check_write`, and may predate the reservation of their COB-ID.
        usable = not cob_id & DISABLED and cob_id & 0x7FF not in self._reserved_cob_ids
        if usable and keys and all(key in dictionary.entries for key in keys):
            data_types = [dictionary.entries[key].data_type for key in keys]
            enabled_pdos[index] = Pdo(
                can_id=cob_id & 0x7FF,
                transmission_type=dictionary[make_key(index, TRANSMISSION_TYPE)],
                keys=keys,
                struct_format="<" + "".join(STRUCT_FORMATS[data_type] for data_type in data_types),
                inhibit_ns=dictionary[make_key(index, INHIBIT_100US)] * 100_000,
                timer_ns=dictionary[make_key(index, TIMER_MS)] * 1_000_000,
            )

    def check_write(self, entry_key: int, value: int) -> None:
        """Raise ObjectAccessError if CiA 301 forbids writing `value` to this PDO parameter."""
        index, subindex = divmod(entry_key, 256)
        old_cob_id = self._dictionary[make_key(index & ~MAPPING_OFFSET, COB_ID)]
        if index & MAPPING_OFFSET:
            # Remapping requires a disabled PDO, and writing an entry also requires a count of 0.
            if not old_cob_id & DISABLED or (subindex and self._dictionary[make_key(index)]):
                raise ObjectAccessError(AbortCode.UNSUPPORTED_ACCESS)
            self._check_mapping(index & ~MAPPING_OFFSET, subindex, value)
        elif subindex == COB_ID and not value & DISABLED:
            self.check_cob_id(value & ~NO_RTR)
            # The CAN ID of an enabled PDO must not change.
            if not old_cob_id & DISABLED and (old_cob_id ^ value) & 0x7FF:
                raise ObjectAccessError(AbortCode.INVALID_VALUE)
        elif subindex == TRANSMISSION_TYPE:
            first_asynchronous_type = ON_REQUEST if index >= TPDO_BASE_INDEX else ON_REQUEST + 1
            if LAST_SYNCHRONOUS < value < first_asynchronous_type:
                raise ObjectAccessError(AbortCode.INVALID_VALUE)

    def check_cob_id(self, can_id: int) -> None:
        """Raise ObjectAccessError if `can_id` exceeds 11 bits, or is reserved or restricted."""
        if (
            can_id > 0x7FF
            or can_id in self._reserved_cob_ids
            or any(can_id in id_range for id_range in _RESTRICTED_ID_RANGES)
        ):
            raise ObjectAccessError(AbortCode.INVALID_VALUE)

    def _read_mappings(self, index: int, mapped_count: int) -> list[int]:
        return [
            self._dictionary[make_key(index + MAPPING_OFFSET, subindex)]
            for subindex in range(1, mapped_count + 1)
        ]

    def _check_mapping(self, index: int, subindex: int, value: int) -> None:
        """Validate one mapping entry, or for `subindex` 0 the first `value` entries together."""
        if not value:
            return
        if subindex:
            mapping_values = [value]
        elif make_key(index + MAPPING_OFFSET, value) in self._dictionary.entries:
            mapping_values = self._read_mappings(index, value)
        else:
            raise ObjectAccessError(AbortCode.MAPPING_TOO_LONG)
        for mapping_value in mapping_values:
            entry = self._dictionary.get_entry(mapping_value >> 8)
            access_allowed = index >= TPDO_BASE_INDEX or entry.access == "rw"
            if not (entry.mappable and access_allowed and mapping_value & 0xFF == 8 * entry.size):
                raise ObjectAccessError(AbortCode.NOT_MAPPABLE)
        if sum(mapping_value & 0xFF for mapping_value in mapping_values) > 64:
            raise ObjectAccessError(AbortCode.MAPPING_TOO_LONG)

    def receive_frame(
        self, frame: CanFrame, now_ns: int, outbox: list[CanFrame]
    ) -> dict[int, OdValue] | None:
        """Return the values to apply immediately, or None if `frame` is not an enabled RPDO.

        A synchronous RPDO is buffered and returns no values. A remote request for a TPDO appends
        that TPDO to `outbox`. Data shorter than the RPDO's mapping raises struct.error.
        """
        can_id, data = frame
        for pdo in self.state.rpdos.values():
            if pdo.can_id == can_id:
                values = _unpack_values(pdo, data)
                pdo.last_ns = now_ns
                if pdo.transmission_type > LAST_SYNCHRONOUS:
                    return values
                pdo.data = data
                return {}
        for pdo in self.state.tpdos.values():
            if pdo.can_id | REMOTE == can_id:
                self._send_pdo(pdo, self._pack_values(pdo), now_ns, outbox)
        return None

    def pop_synchronous_values(self) -> dict[int, OdValue]:
        """Return the merged values of all buffered RPDOs, and clear the buffers."""
        values: dict[int, OdValue] = {}
        for pdo in self.state.rpdos.values():
            if pdo.data is not None:
                values |= _unpack_values(pdo, pdo.data)
                pdo.data = None
        return values

    def send_synchronous_pdos(self, now_ns: int, outbox: list[CanFrame]) -> None:
        """Count a SYNC, and append the TPDOs that are due to `outbox`.

        Type 0 is due if its data has changed, and type n (1 to 240) at every nth SYNC.
        """
        for pdo in self.state.tpdos.values():
            pdo.sync_count += 1
            if pdo.transmission_type <= min(pdo.sync_count, LAST_SYNCHRONOUS):
                data = self._pack_values(pdo)
                if pdo.transmission_type or data != pdo.data:
                    self._send_pdo(pdo, data, now_ns, outbox)

    def send_event_pdos(self, now_ns: int, outbox: list[CanFrame]) -> None:
        """Append the TPDOs of types 254 and 255 that are due to `outbox`.

        A TPDO is due when it becomes active. After its inhibit time, it is due again if its data
        has changed or its event timer has expired.
        """
        for pdo in self.state.tpdos.values():
            if pdo.transmission_type <= ON_REQUEST:
                continue
            if pdo.last_ns is None:
                self._send_pdo(pdo, self._pack_values(pdo), now_ns, outbox)
            elif now_ns - pdo.last_ns >= pdo.inhibit_ns:
                data = self._pack_values(pdo)
                if data != pdo.data or 0 < pdo.timer_ns <= now_ns - pdo.last_ns:
                    self._send_pdo(pdo, data, now_ns, outbox)

    def poll_timeout(self, now_ns: int) -> bool:
        """Return True once for each RPDO whose event timer has expired since its last frame."""
        for pdo in self.state.rpdos.values():
            if pdo.timer_ns and pdo.last_ns is not None and now_ns - pdo.last_ns > pdo.timer_ns:
                pdo.last_ns = None
                return True
        return False

    def _pack_values(self, pdo: Pdo) -> bytes:
        return struct.pack(pdo.struct_format, *map(self._dictionary.__getitem__, pdo.keys))

    @staticmethod
    def _send_pdo(pdo: Pdo, data: bytes, now_ns: int, outbox: list[CanFrame]) -> None:
        pdo.data, pdo.last_ns, pdo.sync_count = data, now_ns, 0
        outbox.append((pdo.can_id, data))


def _unpack_values(pdo: Pdo, data: bytes) -> dict[int, OdValue]:
    return dict(zip(pdo.keys, struct.unpack_from(pdo.struct_format, data), strict=True))
