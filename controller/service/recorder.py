"""The flight recorder: saves a recording after a fault, on request, or for an entire run."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from controller.core.faults import FAULTS_BY_CODE
from controller.errors import HallservoError
from controller.realtime.messages import ClosedMessage, SnapshotMessage, TickRecord
from controller.recording import retention
from controller.recording.background_writer import BackgroundWriter, measure_file_bytes
from controller.recording.entries import RecordingEntry
from controller.recording.header import (
    REASON_LOOP_DIED,
    REASON_REQUEST,
    RecordingHeader,
    create_recording_header,
    dump_settings_yaml,
)
from controller.recording.ring_buffer import RingBuffer
from controller.service.api_types import RequestHandler, ResponseCallback
from controller.service.session import AxisSession
from controller.service.status import format_stale_message

_HOUR_NS = 3600 * 10**9
_CLOSE_TIMEOUT_S = 30.0
# Bounds memory use on a stalled disk: each pending writer retains a copy of the ring buffer.
_MAX_PENDING_WRITERS = 3
_MAX_RESPONSE_BYTES = 200_000
# The ticks after a fault may compress less well than those before it.
_SIZE_MARGIN = 1.25
_MAX_HEADER_BYTES = 10_000_000


def create_recording_hook(
    path: Path | None, axis_name: str
) -> Callable[[AxisSession], None] | None:
    """Return a `prepare` hook for `open_session` that records the run to `path`, if given."""
    if path is None:
        return None

    def attach_recorder(session: AxisSession) -> None:
        FlightRecorder(session, axis_name, path)

    return attach_recorder


class FlightRecorder:
    """Must be created before the first tick. Faults are saved only with a state directory."""

    def __init__(
        self, session: AxisSession, axis_name: str, full_run_path: Path | None = None
    ) -> None:
        if full_run_path:
            retention.check_recording_path(full_run_path)
        self._session, self._connection, self._log = session, session.connection, session.log
        self._settings = settings = session.settings.recorder
        self._directory: Path | None = None
        if state_directory := session.state_directory:
            self._directory = state_directory.absolute() / retention.RECORDINGS_DIRECTORY_NAME
        self._header = create_recording_header(axis_name, session.settings, session.axis_config)
        self._header_settings = session.settings
        self._ring_buffer = RingBuffer(
            settings.before_s, session.settings.loop.rate_hz, self._log_encoding_error
        )
        self._full_run_path = full_run_path
        self._full_run_writer: BackgroundWriter | None = None
        self._active_writer: BackgroundWriter | None = None
        """The writer of the fault or request recording to which ticks are still appended."""
        self._end_ns = self._max_end_ns = math.inf
        self._pending_writers: list[BackgroundWriter] = []
        self._last_writer: BackgroundWriter | None = None
        self._fault_code = 0
        self._fault_counts: Counter[str] = Counter()
        self._fault_save_times_ns: deque[int] = deque(maxlen=settings.faults_per_hour)
        self._saved_count = self._failed_count = 0
        self._loop_closed_cleanly = False
        self.handlers: dict[str, RequestHandler] = {
            "record": self._handle_record_request,
            "recordings": self._handle_recordings_request,
            "header": self._handle_header_request,
            "entries": self._handle_entries_request,
        }
        self._ring_buffer.subscribers.append(self._forward_entry)
        self._connection.add_subscriber(SnapshotMessage, self._ring_buffer.add_snapshot)
        self._connection.add_subscriber(TickRecord, self._handle_tick_record)
        self._connection.add_subscriber(ClosedMessage, self._handle_closed)
        session.exit_stack.push(self._close_writers)

    def save_recording(self, reason: str, after_s: float) -> BackgroundWriter:
        """Save the ring buffer and the next `after_s` seconds, or extend the active recording."""
        directory, max_bytes = self._directory, 1e6 * self._settings.disk_mb
        if directory is None:
            raise HallservoError("This run has no state directory, so it cannot save recordings.")
        now_ns = self._connection.latest_record.inputs.time_ns
        if self._active_writer:
            self._end_ns = max(self._end_ns, min(now_ns + 1e9 * after_s, self._max_end_ns))
            return self._active_writer
        if len(self._pending_writers) >= _MAX_PENDING_WRITERS:
            raise HallservoError(
                f"Earlier recordings are still being written to {directory}. Try again."
            )

        self._ring_buffer.flush_block()
        entries = list(self._ring_buffer.entries)
        header = self._build_header(reason, self._connection.latest_record.number)
        buffered_s = (now_ns - entries[0].time_ns) / 1e9 if entries else 0.0
        size_factor = _SIZE_MARGIN * (1 + after_s / max(buffered_s, 0.1))

        def allocate_path() -> Path:
            path = retention.allocate_recording_path(directory, reason)
            uncompressed_bytes = sum(len(entry.content) for entry in entries) + _MAX_HEADER_BYTES
            # Measuring delays the file, so it is skipped if even the uncompressed size fits.
            if retention.get_available_bytes(directory) < size_factor * uncompressed_bytes:
                required_bytes = size_factor * measure_file_bytes(header, entries)
                retention.free_disk_space(directory, required_bytes)
            return path

        # The quota is applied last, so that a failed save deletes nothing for it.
        writer = BackgroundWriter(
            header, entries, allocate_path, lambda: retention.prune_recordings(directory, max_bytes)
        )
        self._active_writer = self._last_writer = writer
        self._pending_writers.append(writer)
        self._end_ns = now_ns + 1e9 * after_s
        self._max_end_ns = self._end_ns + 1e9 * self._settings.before_s
        return writer

    def _log_encoding_error(self, error: Exception) -> None:
        self._log.error("recording entry could not be encoded; report this", error=repr(error))

    def _build_header(self, reason: str, tick_index: int | None) -> RecordingHeader:
        if self._header_settings is not self._session.settings:
            self._header_settings = self._session.settings
            configuration = dump_settings_yaml(self._header_settings)
            self._header = replace(self._header, configuration=configuration)
        epoch_ns = time.time_ns() - self._connection.latest_record.inputs.time_ns
        return replace(self._header, reason=reason, tick=tick_index, epoch_ns=epoch_ns)

    def _handle_tick_record(self, record: TickRecord) -> None:
        if (path := self._full_run_path) and not self._full_run_writer:
            header = self._build_header("run", None)
            self._full_run_writer = BackgroundWriter(header, (), lambda: path)
            self._pending_writers.append(self._full_run_writer)
        self._ring_buffer.add_tick(record)
        if (fault := record.outputs.signals.fault) != self._fault_code:
            self._fault_code = fault
            if fault:
                self._handle_fault(FAULTS_BY_CODE[fault].name, record.inputs.time_ns)
        if record.inputs.time_ns >= self._end_ns:
            self._finish_recording()

    def _handle_fault(self, name: str, now_ns: int) -> None:
        self._fault_counts[name] += 1
        if self._directory is None:
            return
        recent_ns = self._fault_save_times_ns
        try:
            if not self._active_writer:
                if len(recent_ns) == recent_ns.maxlen and now_ns - recent_ns[0] < _HOUR_NS:
                    raise HallservoError(
                        "recorder.faults_per_hour has been reached. Use `hallservo record`."
                    )
                recent_ns.append(now_ns)
            self.save_recording(name, self._settings.after_s)
        except HallservoError as error:
            self._failed_count += 1
            self._log.warning("fault not recorded", fault=name, reason=str(error))

    def _handle_closed(self, message: ClosedMessage) -> None:
        self._loop_closed_cleanly = message.error_message is None

    def _forward_entry(self, entry: RecordingEntry) -> None:
        for writer in (self._full_run_writer, self._active_writer):
            if writer:
                writer.enqueue_entry(entry)
        self._collect_finished_writers()

    def _finish_recording(self) -> None:
        self._ring_buffer.flush_block()
        if self._active_writer:
            self._active_writer.end_input()
        self._active_writer, self._end_ns = None, math.inf

    def _collect_finished_writers(self) -> None:
        for writer in self._pending_writers.copy():
            if not (writer.done or writer.error_message):
                continue
            self._pending_writers.remove(writer)
            if writer.error_message:
                self._failed_count += 1
                self._log.error("recording not saved", reason=writer.error_message)
            else:
                self._saved_count += 1
                self._log.info(
                    "recording saved; `hallservo explain` reads it", file=str(writer.path)
                )

    def _close_writers(self, exception_type: type[BaseException] | None, *_: object) -> None:
        if self._connection.started and not self._loop_closed_cleanly:
            self._handle_fault(REASON_LOOP_DIED, self._connection.latest_record.inputs.time_ns)
        self._finish_recording()
        if self._full_run_writer:
            self._full_run_writer.end_input()
        for writer in self._pending_writers:
            writer.join_thread(_CLOSE_TIMEOUT_S)
        self._collect_finished_writers()
        if self._full_run_writer and self._full_run_writer.error_message and exception_type is None:
            raise HallservoError(self._full_run_writer.error_message)

    def _handle_record_request(self, _: dict[str, Any], send_response: ResponseCallback) -> None:
        self.save_recording(REASON_REQUEST, self._settings.after_s)
        send_response({"after_s": self._settings.after_s})

    def _handle_recordings_request(
        self, _: dict[str, Any], send_response: ResponseCallback
    ) -> None:
        self._collect_finished_writers()
        last_writer = self._last_writer
        saving = last_writer in self._pending_writers
        problem = last_writer.error_message if last_writer else None
        # Only a tick ends the active recording, so a client must not wait for a suspended loop.
        if saving and self._active_writer and self._connection.stale:
            saving, problem = False, format_stale_message(self._connection.record_age_s)
        send_response(
            {
                "folder": self._directory,
                "saving": saving,
                "file": last_writer and last_writer.path,
                "problem": problem,
                "saved": self._saved_count,
                "failed": self._failed_count,
                "faults": self._fault_counts,
            }
        )

    def _handle_header_request(self, _: dict[str, Any], send_response: ResponseCallback) -> None:
        header = self._build_header("live", None)
        send_response({"facts": header.encode_metadata(), "setup": header.setup})

    def _handle_entries_request(
        self, request: dict[str, Any], send_response: ResponseCallback
    ) -> None:
        """Return entries that are already encoded, so that polling by the scope is cheap."""
        ring_buffer = self._ring_buffer
        entries, cursor = ring_buffer.read_entries(int(request["cursor"]), _MAX_RESPONSE_BYTES)
        rows = [(topic, time_ns, content.decode()) for topic, time_ns, content in entries]
        send_response({"entries": rows, "cursor": cursor, "more": cursor < ring_buffer.end_cursor})
