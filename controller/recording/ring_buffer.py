"""Holds the most recent ticks and snapshots in memory.

Entries are stored encoded. As objects they would be several times as large, and the garbage
collector would pause the service to traverse them.
"""

import pickle
from collections import deque
from collections.abc import Callable
from itertools import islice

from controller.realtime.messages import SnapshotMessage, TickRecord
from controller.recording.entries import (
    STATE_TOPIC,
    RecordingEntry,
    encode_state_entry,
    encode_ticks_entry,
)

_BLOCK_DURATION_S = 0.1


def _encode_snapshot(snapshot: SnapshotMessage, time_ns: int) -> RecordingEntry:
    # Unpickling is safe: the payload comes from the loop process, never from a file.
    return encode_state_entry(pickle.loads(snapshot.payload), snapshot.tick_number, time_ns)


class RingBuffer:
    """Retains entries back to a snapshot, so that the whole buffer can be replayed."""

    def __init__(
        self, retention_s: float, rate_hz: float, on_error: Callable[[Exception], object]
    ) -> None:
        """`on_error` receives the first exception raised while encoding an entry."""
        self.entries: deque[RecordingEntry] = deque()
        self.subscribers: list[Callable[[RecordingEntry], None]] = []
        self._retention_ns = round(retention_s * 1e9)
        self._ticks_per_block = round(_BLOCK_DURATION_S * rate_hz)
        self._on_error = on_error
        self._pending_records: list[TickRecord] = []
        self._pending_snapshot: SnapshotMessage | None = None
        self._snapshot_times_ns: deque[int] = deque()
        self._evicted_count = 0
        self._error_reported = False

    @property
    def end_cursor(self) -> int:
        """The cursor of the next entry to be appended."""
        return self._evicted_count + len(self.entries)

    def add_snapshot(self, snapshot: SnapshotMessage) -> None:
        self._pending_snapshot = snapshot

    def add_tick(self, record: TickRecord) -> None:
        snapshot, self._pending_snapshot = self._pending_snapshot, None
        pending = self._pending_records
        if snapshot or (pending and record.number != pending[-1].number + 1):
            self.flush_block()
        if snapshot and snapshot.tick_number == record.number:
            self._append_entry(lambda: _encode_snapshot(snapshot, record.inputs.time_ns))
        self._pending_records.append(record)
        if len(self._pending_records) >= self._ticks_per_block:
            self.flush_block()

    def flush_block(self) -> None:
        records, self._pending_records = self._pending_records, []
        if records:
            self._append_entry(lambda: encode_ticks_entry(records))

    def read_entries(self, cursor: int, max_bytes: int) -> tuple[list[RecordingEntry], int]:
        """Return about `max_bytes` of the retained entries from `cursor`, and the next cursor."""
        start_index, entries = max(cursor - self._evicted_count, 0), []
        for entry in islice(self.entries, start_index, None):
            entries.append(entry)
            max_bytes -= len(entry.content)
            if max_bytes <= 0:
                break
        return entries, self._evicted_count + start_index + len(entries)

    def _append_entry(self, encode_entry: Callable[[], RecordingEntry]) -> None:
        try:
            entry = encode_entry()
        except Exception as error:
            # An encoding error must not stop the axis. The recording gets a gap instead.
            if not self._error_reported:
                self._on_error(error)
            self._error_reported = True
            return
        self.entries.append(entry)
        if entry.topic == STATE_TOPIC:
            self._snapshot_times_ns.append(entry.time_ns)
        self._discard_expired(entry.time_ns - self._retention_ns)
        for subscriber in self.subscribers:
            subscriber(entry)

    def _discard_expired(self, cutoff_ns: int) -> None:
        snapshot_times_ns = self._snapshot_times_ns
        # The first condition bounds the buffer when later snapshots were lost.
        while snapshot_times_ns and (
            snapshot_times_ns[0] < cutoff_ns - self._retention_ns - 10**9
            or (len(snapshot_times_ns) > 1 and snapshot_times_ns[1] <= cutoff_ns)
        ):
            snapshot_times_ns.popleft()
        start_ns = min(snapshot_times_ns[0], cutoff_ns) if snapshot_times_ns else cutoff_ns
        while self.entries[0].time_ns < start_ns:
            self.entries.popleft()
            self._evicted_count += 1
