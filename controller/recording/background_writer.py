"""Writes one recording in a thread, because disk I/O can block for seconds."""

import errno
import io
import os
import queue
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO

from controller.recording.entries import RecordingEntry
from controller.recording.header import RecordingHeader
from controller.recording.retention import DISK_RESERVE_BYTES, get_available_bytes
from controller.recording.writer import RecordingWriter

# About 60 s at 11 entries per second. Further entries are dropped, which leaves a gap.
_MAX_BACKLOG_ENTRIES = 660
_SYNC_INTERVAL_S = 1.0
# The thread sleeps between entries to release the GIL to the service's main thread.
_YIELD_S = 0.0005


class BackgroundWriter:
    """Writes directly to the final path, so that a partial recording survives a power loss."""

    def __init__(
        self,
        header: RecordingHeader,
        initial_entries: Iterable[RecordingEntry],
        allocate_path: Callable[[], Path],
        on_complete: Callable[[], None] = lambda: None,
    ) -> None:
        """`allocate_path` and `on_complete` run in the writer thread, so they may block on I/O."""
        self.path: Path | None = None
        self.error_message: str | None = None
        self._queue: queue.SimpleQueue[RecordingEntry | None] = queue.SimpleQueue()
        for entry in initial_entries:
            self._queue.put(entry)
        self._max_queue_size = self._queue.qsize() + _MAX_BACKLOG_ENTRIES
        self._thread = threading.Thread(
            target=self._run_thread,
            args=(header, allocate_path, on_complete),
            name="recorder",
            daemon=True,
        )
        self._thread.start()

    @property
    def done(self) -> bool:
        return not self._thread.is_alive()

    def enqueue_entry(self, entry: RecordingEntry) -> None:
        if not self.error_message and self._queue.qsize() < self._max_queue_size:
            self._queue.put(entry)

    def end_input(self) -> None:
        self._queue.put(None)

    def join_thread(self, timeout_s: float) -> None:
        self._thread.join(timeout_s)
        if not self.done:
            self.error_message = (
                f"{self.path} is incomplete: writing timed out after {timeout_s:g} s. "
                "Check the disk."
            )

    def _run_thread(
        self,
        header: RecordingHeader,
        allocate_path: Callable[[], Path],
        on_complete: Callable[[], None],
    ) -> None:
        try:
            self.path = path = allocate_path()
            _require_free_space(path)
            with path.open("wb") as file:
                _sync_directory(path.parent)
                self._write_entries(path, file, header)
            on_complete()
        except OSError as error:
            self.error_message = (
                f"{self.path or error.filename} cannot be written: {error.strerror}. "
                "Free disk space, or choose another path."
            )
        except Exception as error:
            self.error_message = f"The recorder failed with {error!r}. Report this as a bug."

    def _write_entries(self, path: Path, file: BinaryIO, header: RecordingHeader) -> None:
        writer = RecordingWriter(file, header)
        next_sync_s = time.monotonic()
        while entry := self._queue.get():
            writer.write_entry(entry)
            if time.monotonic() >= next_sync_s:
                _sync_file(file)
                _require_free_space(path)
                next_sync_s = time.monotonic() + _SYNC_INTERVAL_S
            time.sleep(_YIELD_S)
        writer.finish_file()
        _sync_file(file)


def measure_file_bytes(header: RecordingHeader, entries: Iterable[RecordingEntry]) -> int:
    """Return the size of a recording of `entries`. This compresses them, so call it in a thread."""
    file = io.BytesIO()
    writer = RecordingWriter(file, header)
    for entry in entries:
        writer.write_entry(entry)
        time.sleep(_YIELD_S)
    writer.finish_file()
    return file.tell()


def _require_free_space(path: Path) -> None:
    if get_available_bytes(path.parent) < 0:
        raise OSError(errno.ENOSPC, f"free disk space is below {DISK_RESERVE_BYTES // 10**6} MB")


def _sync_file(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
