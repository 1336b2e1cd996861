"""The service's log: structured journal entries under systemd, and lines on stderr otherwise.

Logging never blocks, because the service must keep handling `stop`. Dropped entries are counted."""

import os
import re
import select
import socket
import struct
import sys
from collections.abc import Callable, Mapping
from typing import Any

import structlog

Logger = structlog.typing.FilteringBoundLogger
JOURNAL_SOCKET_PATH = "/run/systemd/journal/socket"
_MAX_FIELD_NAME_LENGTH = 64
_PRIORITIES = {"critical": 2, "error": 3, "warning": 4, "info": 6, "debug": 7}


def _is_stderr_journal() -> bool:
    """A desktop terminal inherits JOURNAL_STREAM, so its value is compared with stderr."""
    if stream := os.environ.get("JOURNAL_STREAM"):
        stderr_stat = os.fstat(2)
        return stream == f"{stderr_stat.st_dev}:{stderr_stat.st_ino}"
    return False


def _format_field_name(key: str) -> str:
    """journald discards a field whose name has other characters than these, or is too long."""
    return "_".join(["HALLSERVO", *re.findall("[A-Z0-9]+", key.upper())])[:_MAX_FIELD_NAME_LENGTH]


def _write_to_journal(event: Mapping[str, Any]) -> None:
    details = {key: value for key, value in event.items() if key not in ("event", "level")}
    pairs = [f"{key}={value}" for key, value in details.items() if key != "axis"]
    fields = {
        "MESSAGE": " ".join([event["event"], *pairs]),
        "PRIORITY": _PRIORITIES[event["level"]],
        "SYSLOG_IDENTIFIER": "hallservo",
        **{_format_field_name(key): value for key, value in details.items()},
    }
    entry = b""
    for name, value in fields.items():
        # The length-prefixed form of the journal protocol allows newlines in a value.
        content = str(value).encode(errors="backslashreplace")
        entry += b"%s\n%s%s\n" % (name.encode(), struct.pack("<Q", len(content)), content)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.sendto(entry, socket.MSG_DONTWAIT, JOURNAL_SOCKET_PATH)


def _write_to_stderr(event: Mapping[str, Any]) -> None:
    add_timestamp = structlog.processors.TimeStamper("%H:%M:%S", utc=False)
    render = structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), pad_event_to=0)
    line = render(None, "", add_timestamp(None, "", dict(event)))
    if not select.select([], [sys.stderr], [], 0)[1]:
        raise BlockingIOError
    # Bypass the stream's buffer, which would retain a failed line and fail again at exit.
    os.write(sys.stderr.fileno(), f"{line}\n".encode(errors="backslashreplace"))


class _NonBlockingLogWriter:
    def __init__(self, write: Callable[[Mapping[str, Any]], None]) -> None:
        self._write = write
        self._dropped_count = 0

    def __call__(self, logger: Any, level: str, event: Mapping[str, Any]) -> str:
        dropped_field = {"entries_dropped": self._dropped_count} if self._dropped_count else {}
        try:
            self._write({**event, "level": level, **dropped_field})
        except OSError:
            self._dropped_count += 1
        else:
            self._dropped_count = 0
        raise structlog.DropEvent


def create_service_logger(name: str) -> Logger:
    writer = _NonBlockingLogWriter(_write_to_journal if _is_stderr_journal() else _write_to_stderr)
    log: Logger = structlog.wrap_logger(structlog.ReturnLogger(), [writer], axis=name)
    return log


def create_null_logger() -> Logger:
    log: Logger = structlog.wrap_logger(structlog.ReturnLogger(), [])
    return log
