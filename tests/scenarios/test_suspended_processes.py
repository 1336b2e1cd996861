"""The commands and the scope, while the service's or the loop's process is suspended."""

import json
import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from controller.client.socket_paths import SOCKET_FILE_NAME, get_runtime_directory
from controller.client.stop_protocol import STOP_SOCKET_FILE_NAME
from controller.core.faults import Fault
from controller.realtime.request_supervisor import SERVICE_TIMEOUT_S
from controller.service.axis_client import build_move_command
from controller.service.runtime_socket import bind_runtime_socket
from controller.service.session import open_session
from tests.scenarios.harness import SETTINGS, get_reference_model
from tests.scenarios.test_service import HALLSERVO_COMMAND, service, wait_until  # noqa: F401
from tests.tools.scope.support import fetch_json, fetch_text, serve_scope
from tools.running_axes import connect_running_axis
from tools.scope.application import ScopeApplication
from tools.scope.live_source import LiveSource

# ruff: noqa: F811


@contextmanager
def suspend_process(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: ") T " in Path(f"/proc/{pid}/stat").read_text())
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def get_status():
    with closing(connect_running_axis("axis")) as client:
        return client.send_request("status")


def wait_until_disabled():
    wait_until(lambda: get_status()["state"] in ("switch_on_disabled", "fault"))
    return get_status()


@contextmanager
def start_slow_move():
    command = [*HALLSERVO_COMMAND, "move", "11", "--speed", "0.2"]
    options = {"cwd": Path(__file__).parents[2], "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **options) as process:
        try:
            wait_until(lambda: get_status()["moving"])
            yield process
        finally:
            process.kill()


def test_stop_needs_no_service_and_reports_each_unresponsive_axis(service, cli, monkeypatch):
    monkeypatch.setattr("tools.stop_axes._SERVICE_TIMEOUT_S", 0.1)
    with ExitStack() as exit_stack, start_slow_move():
        # Axis `a` is listed first, and nothing reads its sockets.
        directory = get_runtime_directory("a")
        bind_runtime_socket(directory / SOCKET_FILE_NAME, socket.SOCK_STREAM, exit_stack).listen()
        bind_runtime_socket(directory / STOP_SOCKET_FILE_NAME, socket.SOCK_DGRAM, exit_stack)
        with suspend_process(service.process.pid):
            result = cli("stop")
        status = wait_until_disabled()
    assert result.exit_code == 1
    assert result.stdout.startswith("axis is disabled, at ")
    assert "a: The control loop does not respond" in result.stderr
    assert "axis: The stage has stopped, but the service does not respond" in result.stderr
    assert status["position_mm"] < 10


@pytest.mark.slow
def test_a_suspended_loop_is_reported_as_stale_and_runs_no_failed_command(service, cli):
    with (
        closing(LiveSource("axis")) as source,
        serve_scope(ScopeApplication(source, "x")) as server,
    ):
        wait_until(lambda: source.status)
        with start_slow_move() as move_process, suspend_process(service.loop_pid):
            assert "mass_kg" not in cli("set", "mass_kg", "0.4").stdout
            assert "stale" in move_process.communicate()[1] and move_process.returncode == 1
            result = cli("status", "--json")
            status = json.loads(result.stdout)
            assert (result.exit_code, status["stale"], status["state"]) == (1, True, "unknown")
            assert not (status["moving"] or status["valid"])
            assert "STALE" in cli("status").stdout
            assert "stale" in cli("move", 3).stderr
            wait_until(lambda: fetch_json(server, "/health")["stale"])
            assert fetch_text(server, "/metrics")[1].endswith('hallservo_up{axis="axis"} 0.0\n')
        assert 5.9 < wait_until_disabled()["position_mm"] < 10
        wait_until(lambda: not fetch_json(server, "/health")["stale"])


@pytest.mark.slow
def test_a_move_that_failed_on_a_suspended_service_never_runs(service, cli):
    with suspend_process(service.process.pid):
        assert "stopped responding" in cli("move", 9).stderr
    start_tick_count = get_status()["ticks"]
    wait_until(lambda: get_status()["ticks"] > start_tick_count + 300)
    status = cli("status", "--json").json
    assert (status["state"], status["fault"]) == ("switch_on_disabled", None)
    assert status["position_mm"] == pytest.approx(6, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_move_ends_with_its_command(service, signal_number):
    with start_slow_move() as process:
        process.send_signal(signal_number)
        status = wait_until_disabled()
    assert status["fault"] is None and status["position_mm"] < 10


@pytest.mark.slow
def test_a_move_ends_when_the_service_is_suspended(service):
    with start_slow_move():
        with suspend_process(service.process.pid):
            time.sleep(8 * SERVICE_TIMEOUT_S)
        assert wait_until_disabled()["fault"] == Fault.HOST_LOST.name


@pytest.mark.slow
def test_a_move_continues_while_the_main_thread_is_blocked_as_by_a_slow_disk():
    with open_session(SETTINGS, get_reference_model(), realtime=True) as session:
        connection = session.connection
        connection.execute_command(build_move_command(11, 0.2))
        time.sleep(4 * SERVICE_TIMEOUT_S)
        assert connection.stale
        assert session.wait_until(lambda: not connection.stale, 30)
        assert (connection.status.fault, connection.status.moving) == (0, True)
