"""Runs a scope server and a simulated axis for it, and sends it requests."""

import json
import threading
import time
from contextlib import contextmanager
from http.client import HTTPConnection

from controller.realtime.messages import TickRecord
from controller.recording.reader import RecordingReader
from controller.service.api_server import ApiServer
from controller.service.request_handlers import AxisRequestHandlers
from controller.service.timing_statistics import TimingStatistics
from tests.controller.recording.support import (
    LOW_RATE_OVERRIDES,
    open_recorded_axis,
)
from tools.scope.application import ScopeApplication
from tools.scope.file_source import read_history
from tools.scope.server import ScopeServer


def load_scope_application(path):
    return ScopeApplication(read_history(RecordingReader(path), lambda _: None), path.name)


@contextmanager
def serve_scope(application, host_names=()):
    with ScopeServer("127.0.0.1", 0, host_names) as server:
        server.application = application
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def fetch_text(server, path, method="GET", **headers):
    connection = HTTPConnection(*server.server_address, timeout=30)
    try:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def fetch_json(server, path):
    status, text = fetch_text(server, path)
    assert status == 200, text
    return json.loads(text)


@contextmanager
def open_live_axis(runtime_directory):
    """Yield an axis that runs in simulated time and serves a real control socket."""
    overrides = {**LOW_RATE_OVERRIDES, "recorder.after_s": 0.1}
    with open_recorded_axis(runtime_directory, overrides) as axis:
        timing = TimingStatistics()
        axis.connection.add_subscriber(TickRecord, timing)
        api_server = ApiServer(axis.session, runtime_directory / "hallservo" / "x")
        api_server.handlers |= AxisRequestHandlers(axis.session, "x", None, timing).handlers
        api_server.handlers |= axis.recorder.handlers
        yield axis


def run_until(axis, condition):
    """Poll `condition` for up to 30 s, advancing `axis` unless it is None."""
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        if axis:
            axis.run_for(0.01)
        time.sleep(0.005)
