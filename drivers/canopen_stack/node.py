"""A CiA 301 device that dispatches frames to NMT, SDO, PDO and error control.

It performs no I/O and reads no clock, so a recording replays deterministically: the caller passes
in frames and `now_ns`, and transmits the result of `drain_outbox`.
"""

import struct
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from drivers.canopen_stack import communication as comm
from drivers.canopen_stack import frames, pdo
from drivers.canopen_stack.error_control import ErrorControl
from drivers.canopen_stack.frames import CanFrame, NmtCommand, NmtState
from drivers.canopen_stack.object_dictionary import (
    ALL_KEYS,
    APPLICATION_KEYS,
    COMMUNICATION_KEYS,
    AbortCode,
    ObjectAccessError,
    ObjectDictionary,
)
from drivers.canopen_stack.objects import OdObject, OdValue
from drivers.canopen_stack.sdo import SdoServer

# Key ranges by sub-index of 0x1010 and 0x1011.
_STORE_GROUPS = {1: ALL_KEYS, 2: COMMUNICATION_KEYS, 3: APPLICATION_KEYS}
# Values of 0x1029:1. The value 1 leaves the NMT state unchanged.
_ON_ERROR_PRE_OPERATIONAL, _ON_ERROR_STOPPED = 0, 2
_NMT_TRANSITIONS = {
    NmtCommand.START: NmtState.OPERATIONAL,
    NmtCommand.STOP: NmtState.STOPPED,
    NmtCommand.ENTER_PRE_OPERATIONAL: NmtState.PRE_OPERATIONAL,
}


class NodeApplication(Protocol):
    """Callbacks from the node to the device profile."""

    def check_write(self, entry_key: int, value: OdValue) -> None:
        """Raise ObjectAccessError to reject writing `value` to `entry_key`."""

    def handle_rejected_write(self, entry_key: int, abort: ObjectAccessError, by_pdo: bool) -> None:
        """Handle a write that the dictionary or `check_write` rejected with `abort`."""

    def handle_write(self, keys: Collection[int], by_pdo: bool) -> None:
        """Apply the new values of `keys`. One call covers a whole RPDO, or a whole SYNC."""

    def handle_nmt_command(self, command: NmtCommand) -> None:
        """Handle `command` after the node has executed it."""

    def handle_communication_error(self, emcy_code: int) -> None:
        """Handle a heartbeat, guarding or RPDO timeout, or an RPDO that is too short."""

    def store_parameters(self, values: dict[int, OdValue]) -> None:
        """Start persisting `values`. Report the result later with `CanopenNode.finish_store`."""


@dataclass
class CanopenNodeState:
    nmt_state: int = NmtState.BOOTING
    last_received_ns: int = 0
    """Receive time of the last SDO request, RPDO or SYNC."""
    pending_store: dict[int, OdValue] | None = None
    """The values passed to `store_parameters`, until `finish_store` is called."""
    outbox: list[CanFrame] = field(default_factory=list)


class CanopenNode:
    def __init__(
        self,
        node_id: int,
        objects: Iterable[OdObject],
        application: NodeApplication,
        reserved_cob_ids: Collection[int] = (),
        get_store_overrides: Callable[[], Mapping[int, OdValue]] = dict,
    ) -> None:
        """`get_store_overrides` returns values that 0x1010 saves instead of the current ones."""
        self.node_id = node_id
        self.dictionary = ObjectDictionary(objects, node_id)
        self.sdo = SdoServer(self.dictionary, self._read_object, self._write_object)
        self.pdos = pdo.PdoService(self.dictionary, reserved_cob_ids)
        self.error_control = ErrorControl(self.dictionary)
        self._application = application
        self._get_store_overrides = get_store_overrides
        self.state = CanopenNodeState()

    @property
    def last_received_ns(self) -> int:
        """Receive time of the last SDO request, RPDO or SYNC."""
        return self.state.last_received_ns

    @property
    def stopped(self) -> bool:
        return self.state.nmt_state == NmtState.STOPPED

    @property
    def operational(self) -> bool:
        return self.state.nmt_state == NmtState.OPERATIONAL

    def boot_up(self, keys: range = ALL_KEYS) -> None:
        """Reset the entries in `keys` and all services, and queue the boot-up message."""
        self.dictionary.reset_values(keys)
        self.pdos.rebuild_all()
        self.sdo.reset_state()
        self.error_control.reset_state()
        self.state.nmt_state = NmtState.PRE_OPERATIONAL
        self._queue_frame(frames.HEARTBEAT, bytes([NmtState.BOOTING]))

    def receive_frame(self, frame: CanFrame, now_ns: int) -> None:
        """Process `frame`. A stopped node processes only NMT and error control frames."""
        can_id, data = frame
        state = self.state
        if can_id == frames.NMT:
            self._handle_nmt(data)
        elif can_id == frames.REMOTE | frames.HEARTBEAT + self.node_id:
            reply = self.error_control.handle_guard_request(state.nmt_state, now_ns)
            self._queue_frame(frames.HEARTBEAT, reply)
        elif frames.HEARTBEAT < can_id < frames.HEARTBEAT + 0x80:
            if len(data) == 1 and data[0] != NmtState.BOOTING:
                self.error_control.handle_heartbeat(can_id - frames.HEARTBEAT, now_ns)
        elif self.stopped:
            return
        elif can_id == frames.SDO_REQUEST + self.node_id:
            state.last_received_ns = now_ns
            self._queue_frame(frames.SDO_REPLY, self.sdo.handle_request(data, now_ns))
        elif can_id == (self.dictionary[comm.SYNC_ID] & 0x7FF or frames.SYNC):
            self._handle_sync(data, now_ns)
        elif self.operational:
            self._receive_pdo(frame, now_ns)

    def poll_timers(self, now_ns: int) -> None:
        """Check the timeouts, and queue the heartbeat and event TPDOs that are due at `now_ns`."""
        if self.error_control.poll_timeout(now_ns):
            self._application.handle_communication_error(comm.MASTER_LOST)
            self._apply_error_behaviour()
        if self.error_control.poll_heartbeat_timer(now_ns):
            self._queue_frame(frames.HEARTBEAT, bytes([self.state.nmt_state]))
        if not self.stopped:
            self._queue_frame(frames.SDO_REPLY, self.sdo.poll_timeout(now_ns))
        if self.operational:
            if self.pdos.poll_timeout(now_ns):
                self._application.handle_communication_error(comm.RPDO_TIMEOUT)
            self.pdos.send_event_pdos(now_ns, self.state.outbox)

    def drain_outbox(self) -> list[CanFrame]:
        """Return the queued frames in transmission order, and clear the queue."""
        outbox, self.state.outbox = self.state.outbox, []
        return outbox

    def send_emcy(self, code: int, error_register: int, vendor_data: bytes = b"") -> None:
        """Set 0x1001 to `error_register`, and queue an EMCY message unless the node is stopped.

        A nonzero `code` is also added to the error history (0x1003); 0 means "error reset".
        """
        self.dictionary[comm.ERROR_REGISTER] = error_register
        if code:
            self._record_error(int.from_bytes(vendor_data[:2], "little") << 16 | code)
        if not self.stopped:
            self._queue_frame(frames.EMCY, struct.pack("<HB5s", code, error_register, vendor_data))

    def finish_store(self, succeeded: bool) -> None:
        """Complete the pending save or restore, and queue its SDO reply unless stopped."""
        if succeeded and self.state.pending_store is not None:
            self.dictionary.load_stored_values(self.state.pending_store)
        self.state.pending_store = None
        abort_code = None if succeeded else AbortCode.HARDWARE_ERROR
        reply = self.sdo.finish_deferred_write(abort_code)
        if not self.stopped:
            self._queue_frame(frames.SDO_REPLY, reply)

    def _record_error(self, error_field: int) -> None:
        """Insert `error_field` at 0x1003:1. A full history discards its oldest entry."""
        dictionary, history_key = self.dictionary, comm.ERROR_HISTORY
        error_count = min(dictionary[history_key] + 1, comm.ERROR_HISTORY_LENGTH)
        for subindex in range(error_count, 1, -1):
            dictionary[history_key + subindex] = dictionary[history_key + subindex - 1]
        dictionary[history_key + 1] = error_field
        dictionary[history_key] = error_count

    def _queue_frame(self, base_can_id: int, data: bytes | None) -> None:
        if data is not None:
            self.state.outbox.append((base_can_id + self.node_id, data))

    def _handle_nmt(self, data: bytes) -> None:
        if len(data) != 2 or data[1] not in (0, self.node_id) or data[0] not in list(NmtCommand):
            return
        command = NmtCommand(data[0])
        if command not in _NMT_TRANSITIONS:
            self.boot_up(ALL_KEYS if command == NmtCommand.RESET_NODE else COMMUNICATION_KEYS)
        elif self.state.nmt_state != _NMT_TRANSITIONS[command]:
            self.state.nmt_state = _NMT_TRANSITIONS[command]
            # Discard buffered RPDOs, so that a later SYNC cannot apply a stale command.
            self.pdos.rebuild_all()
        self._application.handle_nmt_command(command)

    def _apply_error_behaviour(self) -> None:
        behaviour = self.dictionary[comm.ERROR_BEHAVIOUR]
        if behaviour == _ON_ERROR_STOPPED:
            self.state.nmt_state = NmtState.STOPPED
        elif behaviour == _ON_ERROR_PRE_OPERATIONAL and self.operational:
            self.state.nmt_state = NmtState.PRE_OPERATIONAL

    def _handle_sync(self, data: bytes, now_ns: int) -> None:
        # A SYNC is empty or has one counter byte.
        if len(data) > 1:
            return
        self.state.last_received_ns = now_ns
        if self.operational:
            self._apply_pdo_values(self.pdos.pop_synchronous_values())
            self.pdos.send_synchronous_pdos(now_ns, self.state.outbox)

    def _receive_pdo(self, frame: CanFrame, now_ns: int) -> None:
        try:
            values = self.pdos.receive_frame(frame, now_ns, self.state.outbox)
        except struct.error:
            self._application.handle_communication_error(comm.PDO_TOO_SHORT)
            return
        if values is not None:
            self.state.last_received_ns = now_ns
            self._apply_pdo_values(values)

    def _apply_pdo_values(self, values: dict[int, OdValue]) -> None:
        """Write the valid `values`, so that an invalid one cannot block a stop command."""
        accepted_keys = []
        for entry_key, value in values.items():
            try:
                self._check_write(entry_key, value, by_pdo=True)
            except ObjectAccessError:
                continue
            self.dictionary[entry_key] = value
            accepted_keys.append(entry_key)
        if accepted_keys:
            self._application.handle_write(accepted_keys, by_pdo=True)

    def _check_write(self, entry_key: int, value: OdValue, by_pdo: bool) -> None:
        try:
            self.dictionary.check_write(entry_key, value)
            self._application.check_write(entry_key, value)
        except ObjectAccessError as error:
            self._application.handle_rejected_write(entry_key, error, by_pdo)
            raise

    def _read_object(self, entry_key: int) -> OdValue:
        """Serve an SDO upload. Error history entries beyond the error count have no data."""
        subindex = entry_key - comm.ERROR_HISTORY
        if self.dictionary[comm.ERROR_HISTORY] < subindex <= comm.ERROR_HISTORY_LENGTH:
            raise ObjectAccessError(AbortCode.NO_DATA)
        return self.dictionary[entry_key]

    def _write_object(self, entry_key: int, value: OdValue) -> bool:
        """Serve an SDO download. Return False if the reply is deferred until `finish_store`."""
        self._check_write(entry_key, value, by_pdo=False)
        if entry_key & ~0xFF in (comm.STORE_PARAMETERS, comm.RESTORE_DEFAULTS):
            self._start_store(entry_key, value)
            return False
        if entry_key in pdo.PARAMETER_KEYS:
            self.pdos.check_write(entry_key, value)
        self.error_control.check_write(entry_key, value)
        self.dictionary[entry_key] = value
        if entry_key in pdo.PARAMETER_KEYS:
            self._apply_pdo_values(self.pdos.update_pdo(entry_key >> 8))
        self.error_control.handle_write(entry_key)
        self._application.handle_write([entry_key], by_pdo=False)
        return True

    def _start_store(self, entry_key: int, signature: int) -> None:
        """Start a save (0x1010) or a restore of defaults (0x1011)."""
        save = entry_key & ~0xFF == comm.STORE_PARAMETERS
        if signature != (comm.SAVE_SIGNATURE if save else comm.LOAD_SIGNATURE):
            raise ObjectAccessError(AbortCode.CANNOT_STORE)
        if self.state.pending_store is not None:
            raise ObjectAccessError(AbortCode.NOT_IN_THIS_STATE)
        keys = _STORE_GROUPS.get(entry_key & 0xFF, ALL_KEYS)
        overrides = self._get_store_overrides()
        self.state.pending_store = self.dictionary.compute_stored_values(keys, save, overrides)
        self._application.store_parameters(self.state.pending_store)
