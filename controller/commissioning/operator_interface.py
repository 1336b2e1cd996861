"""The interface through which a procedure communicates with the operator."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from controller.service.session import AxisSession


class OperatorInterface(Protocol):
    """A method that waits for input must process the events of `session` while it waits."""

    def show_note(self, text: str) -> None: ...

    def track_progress(self, label: str) -> AbstractContextManager[Callable[[float], None]]:
        """Return a context that yields a callback for the completed fraction, from 0 to 1."""

    def read_response(self, session: AxisSession, question: str) -> str:
        """Return one line of input, stripped. Raise HallservoError at the end of input."""

    def request_confirmation(
        self, session: AxisSession, question: str, repeat_if_empty: bool = False
    ) -> bool:
        """Return whether the answer is yes. An empty answer is no, unless `repeat_if_empty`."""
