"""Temporary handlers for POSIX signals."""

import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def handle_signals(
    signal_numbers: Iterable[int], callback: Callable[[int], object]
) -> Iterator[None]:
    """Call `callback` with the signal number whenever one of `signal_numbers` arrives.

    The previous handlers are restored on exit. Only the main thread may enter this context.
    """
    with ExitStack() as exit_stack:
        for signal_number in signal_numbers:
            previous_handler = signal.signal(signal_number, lambda number, _: callback(number))
            exit_stack.callback(signal.signal, signal_number, previous_handler)
        yield
