"""The signal policy of commissioning: record signals, and act on them only at a safe point."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from controller.realtime.stop_signals import handle_signals


@contextmanager
def defer_signals(signal_numbers: Iterable[int]) -> Iterator[list[int]]:
    """Yield a list to which each of `signal_numbers` is appended instead of taking effect."""
    pending_signals: list[int] = []
    with handle_signals(signal_numbers, pending_signals.append):
        yield pending_signals
