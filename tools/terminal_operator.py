"""Prompts, notes and progress bars for the commissioning commands."""

import os
import select
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager

from controller.errors import HallservoError
from controller.service.session import AxisSession
from tools.output import print_note, track_progress

_POLL_S = 0.05
_MAX_LINE_BYTES = 4096


class TerminalOperator:
    """An OperatorInterface on standard input and standard error."""

    def __init__(self, confirmed: bool) -> None:
        """With `confirmed` (--yes), every confirmation succeeds without reading input."""
        self._confirmed = confirmed

    def show_note(self, text: str) -> None:
        print_note(text)

    def track_progress(self, label: str) -> AbstractContextManager[Callable[[float], None]]:
        return track_progress(label)

    def read_response(self, session: AxisSession | None, question: str) -> str:
        """Return one line of input, stripped. `session` is None if no axis is open."""
        print(question, end=" ", file=sys.stderr, flush=True)
        line = _poll_line(session) if session else sys.stdin.readline()
        if not line:
            raise HallservoError(
                "\nStandard input ended without an answer. Run this in a terminal, or confirm the "
                "motion in advance with --yes."
            )
        return line.strip()

    def request_confirmation(
        self, session: AxisSession | None, question: str, repeat_if_empty: bool = False
    ) -> bool:
        if self._confirmed:
            return True
        response = self.read_response(session, question)
        while repeat_if_empty and not response:
            response = self.read_response(session, question)
        return response.lower() in ("y", "yes")


def _poll_line(session: AxisSession) -> str:
    """Like `sys.stdin.readline`, but process the events of `session` so that no record is lost."""
    stdin_fd, line = sys.stdin.fileno(), b""
    # A real-time session sleeps in process_events. A lockstep session would spin.
    timeout_s = _POLL_S if session.simulation else 0
    while not line.endswith(b"\n") and len(line) < _MAX_LINE_BYTES:
        if not select.select([stdin_fd], [], [], timeout_s)[0]:
            session.connection.process_events()
        # Unbuffered, because select does not report data in a user-space buffer.
        elif byte := os.read(stdin_fd, 1):
            line += byte
        else:
            break
    return line.decode(errors="replace")
