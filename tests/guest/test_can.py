"""SocketCAN: control by a CANopen master, and adapter failures."""

import io
import time
from pathlib import Path

import canopen
import pytest
from machine import read_journal, run_shell, send_adapter_command, wait_until

from controller.config.loader import load_config
from controller.service.startup import build_configured_object_table
from drivers.canopen_stack.eds import format_eds

TARGET_REACHED = 0x400


@pytest.fixture
def node(axis):
    source = io.StringIO(
        format_eds(build_configured_object_table(load_config(Path("rig.yaml")).settings))
    )
    source.name = "hallservo.eds"
    with canopen.Network().connect(interface="socketcan", channel="far1") as network:
        yield network.add_node(16, canopen.import_od(source, 16))


def start_move(node, target_um, speed_um_s):
    node.sdo[0x6060].raw = 1
    for controlword in (0x06, 0x07, 0x0F):
        node.sdo[0x6040].raw = controlword
    wait_until(lambda: node.sdo[0x6041].raw & 0x6F == 0x27)
    node.sdo[0x6081].raw = speed_um_s
    node.sdo[0x607A].raw = target_um
    for controlword in (0x3F, 0x0F):
        node.sdo[0x6040].raw = controlword


def test_stock_canopen_moves_the_stage_and_a_master_timeout_stops_the_axis(axis, node):
    missed_count = axis.status["missed_ticks"]
    start_move(node, 4000, 20_000)
    wait_until(lambda: node.sdo[0x6041].raw & TARGET_REACHED)
    time.sleep(0.3)
    true_um = 1e3 * axis.rig.get_state()["position_mm"]
    assert node.sdo[0x6064].raw == pytest.approx(true_um, abs=20)
    assert true_um == pytest.approx(4000, abs=50)
    assert axis.status["missed_ticks"] == missed_count
    wait_until(lambda: 0x8130 in [error.code for error in node.emcy.log])
    assert axis.status["fault"] == "MASTER_LOST"


def test_replugging_recovers_the_master_bus_from_bus_off(axis, node):
    start_move(node, round(1e3 * axis.status["position_mm"]), 20_000)
    send_adapter_command("bus-off 1")
    assert wait_until(lambda: axis.status["fault"]) == "MASTER_BUS_DOWN"
    send_adapter_command("unplug 1")
    send_adapter_command("plug 1")
    time.sleep(0.6)
    assert node.sdo[0x6041].raw & 0x4F == 0x08


@pytest.mark.parametrize(
    ("inject_fault", "clear_fault", "faults"),
    [
        pytest.param(
            lambda: run_shell("ip link set can0 down"),
            lambda: run_shell("ip link set can0 up"),
            ["DRIVE_BUS_DOWN"],
            id="link down",
        ),
        pytest.param(
            lambda: send_adapter_command("unplug 0"),
            lambda: send_adapter_command("plug 0"),
            ["DRIVE_BUS_DOWN"],
            id="replug",
        ),
        # The queue fills, and its stale commands go out when the cable is reconnected.
        pytest.param(
            lambda: send_adapter_command("cut 0"),
            lambda: send_adapter_command("connect 0"),
            ["DRIVE_BUS_DOWN", "DRIVE_LOST"],
            id="full queue",
        ),
        pytest.param(
            lambda: send_adapter_command("bus-off 0"), lambda: None, ["DRIVE_BUS_OFF"], id="bus-off"
        ),
    ],
)
def test_a_failed_drive_link_stops_the_move_and_reconnects_disabled(
    axis, inject_fault, clear_fault, faults
):
    pids, cursor = axis.pids, read_journal("-n 1")[0]["__CURSOR"]
    error_count = axis.status["bus_errors"]
    axis.start_constant_velocity()
    inject_fault()
    try:
        axis.wait_for_standstill()
        assert axis.status["fault"] in faults
        time.sleep(0.3)
    finally:
        clear_fault()
    # Let the transmit queue drain. Its stale force commands must not move the stage.
    time.sleep(0.05)
    axis.assert_stays_disabled()
    assert axis.pids == pids and axis.status["bus_errors"] > error_count
    entries = read_journal(f"--after-cursor '{cursor}'")
    unstructured = [entry["MESSAGE"] for entry in entries if "HALLSERVO_AXIS" not in entry]
    assert unstructured == [], "the loop must never write to the log"
