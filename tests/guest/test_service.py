"""The installed unit under systemd."""

import json
import os
import signal
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest
from machine import HOME, UNIT, USER, get_unit_property, read_journal, run_shell, wait_until

from controller.errors import HallservoError
from tools.install.planner import build_install_plan

GAINS_PATH = Path("/etc/hallservo/rig.gains.yaml")


def test_install_enables_the_unit_and_starts_the_axis_disabled(install_output, axis):
    assert "running, disabled" in install_output
    assert get_unit_property("ActiveState") == "active"
    assert get_unit_property("UnitFileState") == "enabled"
    status = axis.status
    assert not status["simulated"] and status["valid"] and not status["fault"]
    assert status["state"] == "switch_on_disabled"
    for name, bitrate in (("can0", 1_000_000), ("can1", 500_000)):
        interface = json.loads(run_shell(f"ip -json -details link show {name}"))[0]
        link = interface["linkinfo"]["info_data"]
        assert (link["bittiming"]["bitrate"], link["restart_ms"]) == (bitrate, 100)


def test_the_loop_alone_is_real_time_and_neither_process_has_privileges(axis):
    service_pid, loop_pid = axis.pids
    assert str(HOME) in Path(f"/proc/{loop_pid}/cmdline").read_text()
    assert os.sched_getscheduler(service_pid) == os.SCHED_OTHER
    assert os.sched_getscheduler(loop_pid) == os.SCHED_FIFO
    for pid in (service_pid, loop_pid):
        status_lines = run_shell(f"cat /proc/{pid}/status").splitlines()
        proc_status = dict(line.split(":", 1) for line in status_lines)
        assert proc_status["Uid"].split()[0] == run_shell("id -u hallservo") != "0"
        assert (int(proc_status["CapBnd"], 16), int(proc_status["Seccomp"])) == (0, 2)
    assert int(proc_status["VmLck"].split()[0]) > 10_000
    # The warning about a denied real-time priority names LimitRTPRIO as its remedy.
    messages = [entry["MESSAGE"] for entry in read_journal()]
    assert not [message for message in messages if "denied" in message or "LimitRTPRIO" in message]


def test_only_group_members_can_move_the_stage_without_sudo(axis):
    run_shell(f"runuser -u {USER} -- hallservo move 7.5")
    assert axis.rig.get_state()["position_mm"] == pytest.approx(7.5, abs=0.15)
    assert "`hallservo` group" in run_shell("runuser -u nobody -- hallservo move 3", status=1)
    with pytest.raises(HallservoError, match="stop --axis rig"):
        build_install_plan(HOME / "rig.yaml", Path("/"), replace=False)
    assert axis.status["state"] == "operation_enabled"


def test_a_group_member_stops_the_stage_through_the_stop_socket(axis):
    axis.send_request("move", position_mm=axis.status["position_mm"])
    assert Path("/run/hallservo/rig/stop.sock").is_socket()
    assert "rig is disabled" in run_shell(f"runuser -u {USER} -- hallservo stop")
    assert axis.status["state"] == "switch_on_disabled"


def test_reload_applies_a_gain_while_holding_and_a_bad_file_fails_and_changes_nothing(axis):
    pids, gains = axis.pids, GAINS_PATH.read_text()
    axis.send_request("move", position_mm=axis.status["position_mm"])
    try:
        GAINS_PATH.write_text(gains.replace("kp_n_per_mm: 1.6", "kp_n_per_mm: 1.7"))
        run_shell(f"systemctl reload {UNIT}")
        assert read_journal("--grep 'applied=.*control.kp_n_per_mm'")
        GAINS_PATH.write_text(gains.replace("kp_n_per_mm: 1.6", "kp_n_per_mm: yes"))
        run_shell(f"systemctl reload {UNIT}", status=1)
        assert read_journal("--grep rig.gains.yaml:3")
    finally:
        GAINS_PATH.write_text(gains)
    assert (axis.pids, axis.status["state"]) == (pids, "operation_enabled")


def test_the_scope_unit_serves_the_axis_metrics_on_loopback(axis):
    def is_up():
        with suppress(OSError), urllib.request.urlopen("http://127.0.0.1:8400/metrics") as page:
            return b'hallservo_up{axis="rig"} 1' in page.read()

    run_shell("systemctl start hallservo-scope@rig")
    try:
        wait_until(is_up, 30, poll_s=0.5)
    finally:
        run_shell("systemctl stop hallservo-scope@rig")


def test_a_step_of_the_wall_clock_changes_nothing(axis):
    axis.start_constant_velocity()
    for step in ("+2 hours", "-1 hour"):
        run_shell(f"date -s '{step}'")
        time.sleep(0.1)
    assert axis.status["state"] == "operation_enabled"


def test_a_killed_loop_trips_the_drive_watchdog_and_the_service_restarts_disabled(axis):
    _, loop_pid = axis.pids
    axis.start_constant_velocity()
    os.kill(loop_pid, signal.SIGKILL)
    expired_ns = axis.wait_for_standstill()["watchdog_expired_ns"]
    last_frame_ns = axis.rig.get_received_frames()[-1][0]
    assert 0 < expired_ns - last_frame_ns <= 20_000_000
    wait_until(lambda: get_unit_property("SubState") == "auto-restart", poll_s=0.2)
    axis.assert_stays_disabled()


def test_a_killed_service_leaves_the_loop_time_to_brake(axis):
    service_pid, _ = axis.pids
    axis.start_constant_velocity()
    os.kill(service_pid, signal.SIGKILL)
    axis.wait_for_standstill()
    assert has_braked_and_disabled(axis)
    axis.assert_stays_disabled()


def test_the_systemd_watchdog_restarts_a_hung_loop(axis):
    service_pid, loop_pid = axis.pids
    axis.start_constant_velocity()
    os.kill(loop_pid, signal.SIGSTOP)
    assert axis.wait_for_standstill()["watchdog_expired_ns"] > axis.moving_state["time_ns"]
    wait_until(lambda: get_unit_property("Result") == "watchdog", 10, poll_s=0.5)
    wait_until(lambda: not Path(f"/proc/{service_pid}").exists(), 10)
    axis.assert_stays_disabled()


def test_the_systemd_watchdog_is_notified_while_a_fault_is_latched(axis):
    pids = axis.pids
    axis.start_constant_velocity()
    os.kill(pids[1], signal.SIGSTOP)
    time.sleep(0.05)
    os.kill(pids[1], signal.SIGCONT)
    axis.wait_for_standstill()
    last_ping = get_unit_property("WatchdogTimestampMonotonic")
    wait_until(lambda: get_unit_property("WatchdogTimestampMonotonic") != last_ping, 4, poll_s=0.5)
    assert (axis.status["fault"], axis.pids) == ("LOOP_PAUSED", pids)
    entry = read_journal("HALLSERVO_FAULT=LOOP_PAUSED")[-1]
    assert (entry["PRIORITY"], entry["HALLSERVO_AXIS"]) == ("3", "rig")


def test_stopping_the_unit_brakes_and_disables(axis):
    axis.start_constant_velocity()
    run_shell(f"systemctl stop {UNIT}")
    axis.wait_for_standstill()
    assert has_braked_and_disabled(axis)
    assert get_unit_property("Result") == "success"


def has_braked_and_disabled(axis):
    """Return whether the drive stayed enabled while braking (no quick stop), then was disabled."""
    controlwords = axis.get_received_controlwords()
    return controlwords[0] == 0x0F and controlwords[-1] == 0 and 0x02 not in controlwords
