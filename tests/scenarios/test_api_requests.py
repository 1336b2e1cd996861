"""Requests on the API socket of a lockstep axis, whose service reads them when the test says."""

import pytest

from controller.client.errors import ServiceError
from controller.client.service_client import ServiceClient
from controller.client.socket_paths import SOCKET_FILE_NAME
from controller.core.commands import StopAxis
from controller.service.api_server import ApiServer
from controller.service.line_server import MAX_CLIENTS
from controller.service.request_handlers import AxisRequestHandlers
from controller.service.timing_statistics import TimingStatistics
from drivers.canopen_stack.cia402 import PowerState
from tests.scenarios.injections import pause_loop
from tests.scenarios.test_jog import NO_MAGNET
from tests.scenarios.test_request_expiry import assert_never_enabled


@pytest.fixture
def connect_client(axis, tmp_path):
    def create_client():
        client = ServiceClient(tmp_path / SOCKET_FILE_NAME)
        axis.session.exit_stack.callback(client.close)
        return client

    server = ApiServer(axis.session, tmp_path)
    server.handlers |= AxisRequestHandlers(axis.session, "x", None, TimingStatistics()).handlers
    return create_client


def execute_request(axis, client, action, **arguments):
    client.start_request(action, **arguments)
    axis.run_for(0.005)
    return client.poll_response(1)


@pytest.mark.parametrize("reason", ["deadline", "disconnection"])
@pytest.mark.parametrize(
    "content",
    [
        {"action": "move", "position_mm": 9},
        {"action": "jog", "distance_mm": 1},
        {"action": "set", "key": "mass_kg", "value": "0.4"},
        {"action": "reset"},
    ],
    ids=lambda content: content["action"],
)
def test_a_request_expires_in_the_socket_backlog(axis, connect_client, content, reason):
    client = connect_client()
    with axis.client.capture_ticks() as ticks:
        if reason == "deadline":
            with pytest.raises(ServiceError, match="expired"):
                execute_request(axis, client, **content, deadline_ns=1)
        else:
            client.start_request(**content)
            client.close()
        axis.run_for(0.01)
    assert not any(tick.inputs.commands for tick in ticks)


def test_a_stop_runs_after_its_deadline_and_its_connection(axis, connect_client):
    axis.start_constant_velocity()
    client = connect_client()
    client.start_request("stop", deadline_ns=1)
    client.close()
    axis.run_for(0.1)
    assert axis.state is PowerState.SWITCH_ON_DISABLED


def test_a_move_in_the_backlog_does_not_run_after_a_later_stop(axis, connect_client):
    client = connect_client()
    client.start_request("move", position_mm=9, issued_ns=1)
    axis.connection.send_command(StopAxis())
    assert_never_enabled(axis)
    with pytest.raises(ServiceError, match="was stopped after"):
        client.poll_response(1)


@pytest.mark.parametrize("cancel_on_disconnect", [False, True])
def test_a_move_is_bound_to_its_connection_on_request(axis, connect_client, cancel_on_disconnect):
    client = connect_client()
    execute_request(axis, client, "move", position_mm=11, cancel_on_disconnect=cancel_on_disconnect)
    axis.run_for(0.03)
    client.close()
    axis.run_for(0.08)
    assert axis.connection.status.local != cancel_on_disconnect


def test_a_jog_ends_with_its_connection(axis, connect_client):
    axis.simulation.sensors.set_drift(NO_MAGNET)
    axis.run_for(0.02)
    client = connect_client()
    client.start_request("jog", distance_mm=2)
    axis.run_for(0.1)
    assert axis.connection.status.moving
    client.close()
    axis.run_for(0.08)
    assert axis.state is PowerState.SWITCH_ON_DISABLED


def test_a_paused_loop_makes_the_status_stale_and_fails_commands(axis, connect_client, monkeypatch):
    client = connect_client()
    axis.start_constant_velocity()
    with monkeypatch.context() as patch:
        patch.setattr(axis.session.loop, "run_tick", lambda: pause_loop(axis, 0.001))
        client.start_request("set", key="mass_kg", value="0.4")
        axis.run_for(1.6)
        with pytest.raises(ServiceError, match="does not respond"):
            client.poll_response(1)
        status = execute_request(axis, client, "status")
        with pytest.raises(ServiceError, match="stale"):
            execute_request(axis, client, "reset")
    assert (status["stale"], status["state"], status["moving"]) == (True, "unknown", False)
    assert status["age_s"] == pytest.approx(1.63, abs=0.04)
    assert not execute_request(axis, client, "status")["stale"]
    assert axis.core_axis.state.parameters.control == axis.session.settings.control


def test_idle_clients_do_not_exclude_a_new_or_an_active_one(axis, connect_client):
    active_client = connect_client()
    for _ in range(MAX_CLIENTS + 2):
        connect_client()
        assert not execute_request(axis, active_client, "status")["stale"]
    assert execute_request(axis, connect_client(), "stop") == {}


@pytest.mark.parametrize("deadline_ns", ["soon", None, float("inf")])
def test_a_malformed_deadline_is_rejected(axis, connect_client, deadline_ns):
    with pytest.raises(ServiceError, match="malformed"):
        execute_request(axis, connect_client(), "move", position_mm=9, deadline_ns=deadline_ns)
