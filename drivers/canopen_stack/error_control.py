"""CiA 301 error control: heartbeat producer, heartbeat consumer and node guarding."""

from dataclasses import dataclass, field

from drivers.canopen_stack.communication import (
    CONSUMER_HEARTBEAT,
    GUARD_TIME_MS,
    HEARTBEAT_MS,
    LIFE_TIME_FACTOR,
)
from drivers.canopen_stack.object_dictionary import AbortCode, ObjectAccessError, ObjectDictionary

_NS_PER_MS = 1_000_000
_CONSUMER_KEYS = range(CONSUMER_HEARTBEAT + 1, CONSUMER_HEARTBEAT + 0x100)


@dataclass
class ErrorControlState:
    toggle: int = 0
    """Bit 7 of the next guard response."""
    last_heartbeat_ns: int | None = None
    """Scheduled time of the last heartbeat produced. None makes the next one due immediately."""
    deadlines_ns: dict[int, int] = field(default_factory=dict)
    """Deadlines by the key of the entry that configures the timeout (0x1016:n or 0x100C).
    Monitoring starts at the first heartbeat or guard request."""


class ErrorControl:
    def __init__(self, dictionary: ObjectDictionary) -> None:
        self._dictionary = dictionary
        self._consumer_keys = [key for key in dictionary.entries if key in _CONSUMER_KEYS]
        self.state = ErrorControlState()

    @property
    def monitoring_active(self) -> bool:
        """Whether a heartbeat or life guarding deadline is running."""
        return bool(self.state.deadlines_ns)

    def reset_state(self) -> None:
        """Stop all monitoring, clear the toggle bit and restart the heartbeat timer."""
        self.state = ErrorControlState()

    def check_write(self, entry_key: int, value: int) -> None:
        """Reject a second active 0x1016 entry for one node. `value` is node ID << 16 | ms."""
        if entry_key in self._consumer_keys and value & 0xFFFF:
            other_values = (
                self._dictionary[key] for key in self._consumer_keys if key != entry_key
            )
            if any(other & 0xFFFF and other >> 16 == value >> 16 for other in other_values):
                raise ObjectAccessError(AbortCode.INCOMPATIBLE_PARAMETERS)

    def handle_write(self, entry_key: int) -> None:
        """Reset the timer that `entry_key` configures, if there is one."""
        deadline_key = GUARD_TIME_MS if entry_key == LIFE_TIME_FACTOR else entry_key
        self.state.deadlines_ns.pop(deadline_key, None)
        if entry_key == HEARTBEAT_MS:
            self.state.last_heartbeat_ns = None
            if self._dictionary[HEARTBEAT_MS]:
                # The heartbeat replaces guarding, so no guard request would restart this deadline.
                self.state.deadlines_ns.pop(GUARD_TIME_MS, None)

    def handle_heartbeat(self, node_id: int, now_ns: int) -> None:
        """Restart the deadline of each 0x1016 entry that monitors `node_id`."""
        for consumer_key in self._consumer_keys:
            monitored_node_id, timeout_ms = divmod(self._dictionary[consumer_key], 0x10000)
            if monitored_node_id == node_id and timeout_ms:
                self.state.deadlines_ns[consumer_key] = now_ns + timeout_ms * _NS_PER_MS

    def handle_guard_request(self, nmt_state: int, now_ns: int) -> bytes:
        """Restart the life time, and return the response data: `nmt_state` and the toggle bit."""
        life_time_ms = self._dictionary[GUARD_TIME_MS] * self._dictionary[LIFE_TIME_FACTOR]
        # CiA 301 forbids using both protocols, and a nonzero 0x1017 selects the heartbeat.
        if life_time_ms and not self._dictionary[HEARTBEAT_MS]:
            self.state.deadlines_ns[GUARD_TIME_MS] = now_ns + life_time_ms * _NS_PER_MS
        toggle = self.state.toggle
        self.state.toggle ^= 0x80
        return bytes([nmt_state | toggle])

    def poll_heartbeat_timer(self, now_ns: int) -> bool:
        """Return True if a heartbeat is due at `now_ns`, and then start the next period."""
        state, period_ns = self.state, self._dictionary[HEARTBEAT_MS] * _NS_PER_MS
        if not period_ns:
            return False
        if state.last_heartbeat_ns is None:
            state.last_heartbeat_ns = now_ns
            return True
        elapsed_ns = now_ns - state.last_heartbeat_ns
        if elapsed_ns < period_ns:
            return False
        # Advance by whole periods, so that polling latency does not accumulate as drift.
        state.last_heartbeat_ns = now_ns - elapsed_ns % period_ns
        return True

    def poll_timeout(self, now_ns: int) -> bool:
        """Return True once for each expired deadline, which ends the monitoring of that entry."""
        for entry_key, deadline_ns in self.state.deadlines_ns.items():
            if now_ns > deadline_ns:
                del self.state.deadlines_ns[entry_key]
                return True
        return False
