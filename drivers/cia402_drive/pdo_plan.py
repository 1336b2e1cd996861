"""Selects the command and feedback PDOs from a drive's remappable and fixed PDOs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from drivers.canopen_stack import cia402, frames, pdo
from drivers.canopen_stack.frames import compute_frame_bits
from drivers.canopen_stack.objects import format_key, make_key
from drivers.cia402_drive.object_source import ObjectSource
from drivers.cia402_drive.objects import STANDARD_ENTRIES

COMMAND_IDS = (frames.RPDO1, frames.RPDO1 + 0x100)
EVERY_SYNC, ON_VENDOR_EVENT = 1, 254
_MAX_MAPPED_ENTRIES = 8


@dataclass(frozen=True, slots=True)
class PdoPlan:
    index: int
    """Index of the PDO's communication parameter object."""
    can_id: int
    mapping_words: tuple[int, ...]
    """The entries of the mapping object: index, sub-index and bit length."""
    fixed: bool
    """Whether this is the drive's existing mapping, which cannot be changed."""

    @property
    def keys(self) -> tuple[int, ...]:
        return tuple(word >> 8 for word in self.mapping_words)

    @property
    def size(self) -> int:
        return -(-sum(word & 0xFF for word in self.mapping_words) // 8)

    @property
    def label(self) -> str:
        pdo_type = "RPDO" if self.index < pdo.TPDO_BASE_INDEX else "TPDO"
        name = f"{pdo_type}{self.index % pdo.MAPPING_OFFSET + 1}"
        return f"{name}: {', '.join(map(format_key, self.keys))}" + " (fixed)" * self.fixed

    def get_byte_offset(self, entry_key: int) -> int:
        return sum(word & 0xFF for word in self.mapping_words[: self.keys.index(entry_key)]) // 8


def compute_tick_bits(pdos: Sequence[PdoPlan]) -> int:
    """Return the bits of one tick: these PDOs, and SYNC or a request."""
    return compute_frame_bits(0) + sum(compute_frame_bits(plan.size) for plan in pdos)


def iter_pdo_indices(source: ObjectSource, direction: int) -> Iterator[int]:
    for index in range(direction, direction + pdo.MAPPING_OFFSET):
        if source.has_entry(make_key(index, pdo.COB_ID)):
            yield index


def _get_mapping_word(entry_key: int) -> int:
    return pdo.encode_mapping(entry_key, STANDARD_ENTRIES[entry_key].size)


class PdoSelector:
    def __init__(self, source: ObjectSource, node_id: int, shared_bus: bool) -> None:
        self._source = source
        self._node_id = node_id
        self._shared_bus = shared_bus

    def select_command_pdos(self, target_key: int) -> list[PdoPlan]:
        """Return one RPDO for controlword and target, or two with the target's first, or none."""
        direction = pdo.RPDO_BASE_INDEX
        first_id, second_id = (base + self._node_id for base in COMMAND_IDS)
        if combined_pdo := self._find_pdo(direction, first_id, [cia402.CONTROLWORD, target_key]):
            return [combined_pdo]
        control_pdo = self._find_pdo(direction, first_id, [cia402.CONTROLWORD])
        if control_pdo is None:
            return []
        target_pdo = self._find_pdo(direction, second_id, [target_key], control_pdo.index)
        return [target_pdo, control_pdo] if target_pdo else []

    def select_feedback_pdo(self, with_position: bool) -> PdoPlan | None:
        keys = [cia402.STATUSWORD] + [cia402.POSITION] * with_position
        return self._find_pdo(pdo.TPDO_BASE_INDEX, frames.TPDO1 + self._node_id, keys)

    def explain_mapping_failure(self, direction: int, keys: Sequence[int]) -> str:
        pdo_type = "RPDO" if direction == pdo.RPDO_BASE_INDEX else "TPDO"
        indices = list(iter_pdo_indices(self._source, direction))
        if not indices:
            return f"it has no {pdo_type} (0x{direction:04X})"
        if not any(self._can_run_every_tick(index) for index in indices):
            timing = "without the master's SYNC" if self._shared_bus else "at every SYNC"
            return f"no {pdo_type} can be configured to run {timing} (0x{direction:04X}:2)"
        for entry_key in keys:
            if not self._source.description.entries[entry_key].mappable:
                return f"{format_key(entry_key)} cannot be mapped to a PDO (PDOMapping=0)"
        mapping_index = direction + pdo.MAPPING_OFFSET
        key_names = " and ".join(map(format_key, keys))
        return (
            f"no {pdo_type} can be mapped (0x{mapping_index:04X}), and no fixed one carries "
            f"{key_names}"
        )

    def _find_pdo(
        self, direction: int, can_id: int, keys: list[int], excluded_index: int | None = None
    ) -> PdoPlan | None:
        """Return the first remappable PDO, or else the shortest fixed one that carries `keys`."""
        source = self._source
        mapping_words = tuple(map(_get_mapping_word, keys))
        fixed_pdos = []
        mappable = all(source.description.entries[entry_key].mappable for entry_key in keys)
        for index in iter_pdo_indices(source, direction):
            if index == excluded_index or not self._can_run_every_tick(index):
                continue
            if mappable and self._is_remappable(index, len(mapping_words)):
                return PdoPlan(index, can_id, mapping_words, fixed=False)
            plan = self._read_fixed_mapping(index, can_id)
            if plan and _is_mapping_compatible(plan, mapping_words):
                fixed_pdos.append(plan)
        return min(fixed_pdos, key=lambda plan: plan.size, default=None)

    def _can_run_every_tick(self, index: int) -> bool:
        """Return whether the PDO's transmission type suits every tick, or is writable."""
        transmission_key = make_key(index, pdo.TRANSMISSION_TYPE)
        if self._source.is_writable(transmission_key):
            return True
        transmission_type = self._source.get_value(transmission_key) or 0
        if index >= pdo.TPDO_BASE_INDEX:
            return transmission_type == EVERY_SYNC and not self._shared_bus
        return transmission_type >= ON_VENDOR_EVENT or not self._shared_bus

    def _is_remappable(self, index: int, count: int) -> bool:
        entries = self._source.description.entries
        members = [
            entries.get(make_key(index + pdo.MAPPING_OFFSET, subindex))
            for subindex in range(1, count + 1)
        ]
        return (
            all(member and member.access == "rw" for member in members)
            and self._source.is_writable(make_key(index, pdo.COB_ID))
            and self._source.is_writable(make_key(index + pdo.MAPPING_OFFSET))
        )

    def _read_fixed_mapping(self, index: int, can_id: int) -> PdoPlan | None:
        source = self._source
        cob_id_key = make_key(index, pdo.COB_ID)
        # A read-only COB-ID must equal `can_id`: no other is reserved against the master's use.
        if not source.is_writable(cob_id_key):
            fixed_can_id = (source.get_value(cob_id_key) or 0) & ~pdo.NO_RTR
            if fixed_can_id != can_id:
                return None
        mapping_index = index + pdo.MAPPING_OFFSET
        count = source.get_value(make_key(mapping_index)) or 0
        if count > _MAX_MAPPED_ENTRIES:
            return None
        mapping_keys = [make_key(mapping_index, subindex) for subindex in range(1, count + 1)]
        mapping_words = tuple(source.get_value(entry_key) or 0 for entry_key in mapping_keys)
        return PdoPlan(index, can_id, mapping_words, fixed=True)


def _is_mapping_compatible(plan: PdoPlan, mapping_words: tuple[int, ...]) -> bool:
    extras = set(plan.mapping_words) - set(mapping_words)
    if not set(mapping_words) <= set(plan.mapping_words) or plan.size > 8:
        return False
    # Extra whole bytes in a TPDO can be skipped. In an RPDO, only the mode has a known value.
    if plan.index >= pdo.TPDO_BASE_INDEX:
        return all(word & 0xFF and word % 8 == 0 for word in extras)
    return extras <= {_get_mapping_word(cia402.MODE)}
