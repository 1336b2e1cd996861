"""`hallservo explain` on recordings of injected faults."""

from contextlib import suppress

import numpy as np
import pytest

from controller.core import commands
from controller.core.control_settings import ControlSettings
from controller.core.faults import Fault, FaultReaction
from controller.service.loop_connection import LoopStoppedError
from models.plant.hall_array import FieldDrift
from tests.controller.recording.support import (
    LOW_RATE_OVERRIDES,
    call_handler,
    list_saved_recordings,
    open_recorded_axis,
    rewrite_recording,
)
from tests.scenarios.injections import INJECTIONS
from tools.reports import fault_evidence, fault_plot

EXPECTED_EVIDENCE = {
    "jam": "it is obstructed",
    "reversed motor": "polarity is reversed",
    "impulse disturbance": "an external force acted",
    "high friction": "a steady load",
    "no magnet": "dropped simultaneously",
    "swapped wires": "on sensor 2, 5.",
    "encoder slip": "No Hall reading had a step change",
    "heartbeat timeout": "master's bus arrived 3",
    "SPI error": "did not recover",
}
FIRST_INJECTION_BY_FAULT = {
    injection.fault: name for name, injection in reversed(INJECTIONS.items())
}
FAST_INJECTIONS = {*FIRST_INJECTION_BY_FAULT.values(), *EXPECTED_EVIDENCE}
INJECTION_PARAMETERS = [
    pytest.param(name, marks=() if name in FAST_INJECTIONS else pytest.mark.slow)
    for name in INJECTIONS
]


def test_expected_evidence_is_keyed_by_existing_injections():
    assert EXPECTED_EVIDENCE.keys() <= INJECTIONS.keys()


@pytest.mark.parametrize("name", INJECTION_PARAMETERS)
def test_explain_reports_the_root_cause_of_each_injected_fault(cli, tmp_path, name):
    injection = INJECTIONS[name]
    with open_recorded_axis(tmp_path, injection.overrides) as axis:
        axis.start_constant_velocity()
        injection.inject(axis)
        assert axis.wait_until(lambda: axis.fault, injection.timeout_s)
        tick = axis.connection.latest_record.number
        with suppress(LoopStoppedError):
            axis.run_for(0.03)
    (path,) = list_saved_recordings(tmp_path)
    report, fault = cli("explain", path, "--json").json, injection.fault
    assert (report["fault"], report["tick"]) == (fault.name, tick)
    assert report["cause"].startswith(fault.cause)
    assert report["remedy"] == f"{fault.remedy}."
    assert EXPECTED_EVIDENCE.get(name, "") in " ".join(report["evidence"])
    # Software faults are injected into the core, not through its inputs, so they cannot replay.
    if fault is not Fault.SOFTWARE:
        assert cli("replay", path, "--json").json["mismatches"] == 0


def test_collision_is_explained_with_a_plot(cli, collision_recording, tmp_path):
    result = cli("explain", collision_recording)
    assert f"First cause  COLLISION: {Fault.COLLISION.cause} (impact" in result.stdout
    assert "Command: move to 10 mm" in result.stdout
    assert (tmp_path / f"{collision_recording.stem}-explained.png").stat().st_size > 10_000


def test_accelerometer_failure_is_explained(cli, collision_recording, tmp_path):
    model = collision_recording.parents[1] / "collision.json"
    with open_recorded_axis(tmp_path, {**LOW_RATE_OVERRIDES, "collision.model": model}) as axis:
        axis.client.enable_axis()
        axis.simulation.spi[axis.session.settings.collision.sensor.device].errno = 5
        assert axis.wait_until(lambda: axis.fault, 0.2)
    assert cli("explain", tmp_path, "--json").json["fault"] == "ACCELEROMETER_LOST"


def test_every_fault_has_its_own_panels():
    uncategorized_faults = {Fault.SOFTWARE, Fault.HOST_LOST}
    for fault in Fault:
        category = fault_evidence.get_fault_category(fault.name)
        assert set(category.panels) <= {*fault_plot._PANELS, "fields"}
        if fault.reaction is not FaultReaction.WARN:
            is_default_category = category is fault_evidence.get_fault_category(None)
            assert is_default_category == (fault in uncategorized_faults), fault


def test_triggering_fault_is_explained_by_default(cli, tmp_path):
    with open_recorded_axis(tmp_path, {**LOW_RATE_OVERRIDES, "recorder.after_s": 0.1}) as axis:
        axis.client.enable_axis()
        axis.drive.trigger_fault(0x4210)
        axis.run_for(0.3)
        axis.connection.execute_command(commands.ResetFault())
        axis.run_for(0.3)
        axis.client.enable_axis()
        axis.drive.limit_switch = True
        axis.run_for(0.2)
    assert cli("explain", tmp_path, "--json").json["fault"] == "LIMIT_SWITCH"
    first_report = cli("explain", tmp_path, "--fault", 1, "--json").json
    assert first_report["fault"] == "DRIVE_FAULT"
    event_texts = [event["text"] for event in first_report["timeline"]]
    assert "The drive sends emergency 0x4210" in event_texts
    assert ".mcap is 2." in cli("explain", tmp_path, "--fault", 3).stderr


def test_fault_latched_before_the_recording_has_no_time_or_evidence(cli, tmp_path):
    overrides = {**LOW_RATE_OVERRIDES, "recorder.before_s": 1.0, "recorder.after_s": 0.0}
    with open_recorded_axis(tmp_path, overrides) as axis:
        axis.drive.trigger_fault(0x4210)
        axis.run_for(2.5)
        call_handler(axis.recorder, "record")
    report = cli("explain", tmp_path, "--json").json
    assert (report["fault"], report["time"]) == ("DRIVE_FAULT", None)
    assert "before the recording begins" in report["evidence"][0]


def test_file_truncated_before_its_fault_still_reports_it(cli, collision_recording, tmp_path):
    seen_entries = []

    def truncate_entries(content):
        seen_entries.append(content)
        return content if len(seen_entries) < 4 else None

    path = rewrite_recording(collision_recording, tmp_path / "x.mcap", truncate_entries)
    report = cli("explain", path, "--json").json
    assert (report["fault"], report["tick"]) == ("COLLISION", None)


@pytest.mark.parametrize("kp_n_per_mm", [25.0, 40.0, 200.0])
def test_excessive_gains_are_distinguished_from_a_jam(cli, tmp_path, kp_n_per_mm):
    undamped = ControlSettings(kp_n_per_mm=kp_n_per_mm, kd_n_s_per_mm=0.002)
    with open_recorded_axis(tmp_path, {"control": undamped}) as axis:
        axis.enable_operation(1)
        axis.send_set_point(9000)
        assert axis.wait_until(lambda: axis.fault, 0.9)
    assert "gains are too high" in cli("explain", tmp_path, "--json").json["evidence"][0]


@pytest.mark.parametrize(
    ("busy_us", "expected_message"), [(9300, "ticks overran"), (300, "wake-up latency")]
)
def test_tick_overrun_is_distinguished_from_wakeup_latency(busy_us, expected_message):
    traces = {"missed_ticks": np.array([0.0, 0, 9]), "busy_us": np.array([300.0, busy_us, 300])}
    window = fault_evidence.FaultWindow(np.array([-0.011, -0.01, 0]), traces, 9, 1000, False, {})
    evidence = list(fault_evidence.get_fault_category("LOOP_PAUSED").diagnose(window))
    assert expected_message in evidence[1]


def test_missed_tick_events_are_rate_limited(cli, full_run_recording, tmp_path):
    def inject_missed_ticks(content):
        if "ticks" in content:
            missed = content["ticks"]["fields"]["inputs"]["fields"]["missed"]["values"]
            missed[0] = 9 if content["first"] == 500 else 1
        return content

    path = rewrite_recording(full_run_recording, tmp_path / "x.mcap", inject_missed_ticks)
    report = cli("explain", path, "--json").json
    texts = [event["text"] for event in report["timeline"]]
    assert "Command: move to 9 mm" in texts
    missed_tick_texts = [text for text in texts if "missed ticks" in text]
    assert missed_tick_texts[-1] == "Consecutive missed ticks: 9"
    assert len(missed_tick_texts) <= 2


def test_warning_without_a_fault_is_reported_with_its_remedy(cli, tmp_path):
    with open_recorded_axis(tmp_path, LOW_RATE_OVERRIDES) as axis:
        axis.simulation.sensors.set_drift(FieldDrift(strength=-1))
        axis.run_for(0.1)
        call_handler(axis.recorder, "record")
    report = cli("explain", tmp_path, "--json").json
    assert report["fault"] is None
    assert report["warnings"]["NO_POSITION"] == Fault.NO_POSITION.format_message()
