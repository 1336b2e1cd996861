"""Polls a running axis through its control socket, and reconnects after a disconnection."""

import threading
import time
from contextlib import closing
from typing import Any

import numpy as np

from controller.client.errors import ServiceError
from controller.client.service_client import ServiceClient
from controller.errors import HallservoError
from controller.recording.entries import RecordingEntry, TickBlock
from controller.recording.header import RecordingHeader
from controller.recording.reader import decode_entry
from tools.running_axes import connect_running_axis
from tools.scope.history import LIVE_RETENTION_S, SignalHistory

LATENCY_BIN_EDGES_US = (10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000)
_POLL_INTERVAL_S = 0.1
_STATUS_INTERVAL_S = 0.5
_RETRY_INTERVAL_S = 1.0
# The axis is reported as down after this time, which is well below the socket's timeout.
_STATUS_TIMEOUT_S = 1.5


class LiveSource:
    """Sends only the read-only requests `header`, `entries`, `status` and `recordings`."""

    def __init__(self, axis_name: str) -> None:
        self.axis_name = axis_name
        self.history: SignalHistory | None = None
        """Retained after a disconnection, so that the page keeps showing the last data."""
        self.error_message = "Connecting..."
        self.latency_histogram = np.zeros(len(LATENCY_BIN_EDGES_US) + 1, np.int64)
        self.latency_sum_us = 0.0
        self._status: dict[str, Any] | None = None
        self._status_time_s = 0.0
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_thread, name="live-source", daemon=True)
        self._thread.start()

    @property
    def status(self) -> dict[str, Any] | None:
        """The axis's status, or None if that is stale."""
        return self._status if time.monotonic() - self._status_time_s < _STATUS_TIMEOUT_S else None

    def close(self) -> None:
        self._stop_event.set()

    def _run_thread(self) -> None:
        while not self._stop_event.is_set():
            try:
                with closing(connect_running_axis(self.axis_name)) as client:
                    self._poll_axis(client)
            except (HallservoError, ServiceError, OSError) as error:
                self.error_message = str(error)
            except Exception as error:
                self.error_message = (
                    f"The scope failed with {error!r}. Check that the axis runs this release."
                )
            self._status = None
            self._stop_event.wait(_RETRY_INTERVAL_S)

    def _poll_axis(self, client: ServiceClient) -> None:
        response = client.send_request("header")
        header = RecordingHeader.from_metadata(response["facts"], response["setup"], "")
        history = SignalHistory(header, LIVE_RETENTION_S)
        self.history, cursor = history, 0
        while not self._stop_event.is_set():
            if not self._status or time.monotonic() - self._status_time_s >= _STATUS_INTERVAL_S:
                status = client.send_request("status")
                if status.get("stale"):
                    self._status, self.error_message = None, status["problem"]
                else:
                    receive_time_s = time.monotonic()
                    self._status = status | {"recordings": client.send_request("recordings")}
                    self._status_time_s, self.error_message = receive_time_s, ""
            response = client.send_request("entries", cursor=cursor)
            cursor = response["cursor"]
            for topic, time_ns, content in response["entries"]:
                item = decode_entry(RecordingEntry(topic, time_ns, content.encode()), header)
                if isinstance(item, TickBlock):
                    history.add_block(item)
                    self._update_latency_histogram(item)
                else:
                    history.add_recorded_state(item)
            if not response["more"]:
                self._stop_event.wait(_POLL_INTERVAL_S)

    def _update_latency_histogram(self, block: TickBlock) -> None:
        latency_us = block.get_floats("inputs.late_ns") / 1e3
        bin_indices = np.searchsorted(LATENCY_BIN_EDGES_US, latency_us)
        bin_counts = np.bincount(bin_indices, minlength=len(self.latency_histogram))
        # Not in place, because the HTTP threads read the array without a lock.
        self.latency_histogram = self.latency_histogram + bin_counts
        self.latency_sum_us += float(latency_us.sum())
