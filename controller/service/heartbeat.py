"""Sends the service's heartbeat to a loop that runs in real time."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from controller.realtime.messages import ServiceHeartbeat
from controller.service.loop_connection import LoopConnection

_INTERVAL_S = 0.05
# Equal to WatchdogSec of the systemd unit.
_MAX_BLOCKED_S = 5.0


@contextmanager
def run_heartbeat_thread(connection: LoopConnection) -> Iterator[None]:
    """A thread sends it, so that a slow disk or a computation does not end a move.

    It ceases at once if the process is suspended, and after _MAX_BLOCKED_S if the main thread
    hangs. It also ceases for a suspended loop, whose pipe it would fill.
    """
    stop_event = threading.Event()

    def send_heartbeats() -> None:
        while not stop_event.wait(_INTERVAL_S):
            if connection.clock.get_time_ns() - connection.last_receive_ns < 1e9 * _MAX_BLOCKED_S:
                connection.send_message(ServiceHeartbeat(), droppable=True)

    thread = threading.Thread(target=send_heartbeats, name="heartbeat", daemon=True)
    # A full collection holds the GIL. Without the libraries' objects it is far below the timeout.
    gc.freeze()
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
        gc.unfreeze()
