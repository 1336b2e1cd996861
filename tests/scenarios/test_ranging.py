"""The ultrasonic array task on a running axis: calibration, failures and persistence."""

import copy
import errno
import json
import re
import struct
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from controller.core.faults import Fault, decode_warnings
from controller.core.machine import Machine
from controller.core.tasks.ranging_settings import NO_VALUE, NodeHealth, RangingMode
from controller.errors import HallservoError
from controller.realtime.messages import TickRecord
from controller.scenarios.ranging import calibrate_array, get_ranging_state
from controller.scenarios.reference_rig import build_paper_settings
from controller.service import ranging_store
from controller.simulation.interventions import get_ultrasonic_array
from drivers.errors import DeviceError
from models.ranging.corrector import AirFieldCorrector
from tests.scenarios.harness import open_axis_fixture

# Four sensors, too far apart for crosstalk, so that a frame takes only 24 ticks.
FRAME_PERIOD_S = 0.12
SMALL_ARRAY_OVERRIDES = {
    **{
        name: getattr(build_paper_settings(), name)
        for name in ("loop", "control", "limits", "drive")
    },
    "ranging.enabled": True,
    "ranging.wiring.rows": 3,
    "ranging.wiring.columns": 3,
    "ranging.wiring.holes": (1, 3, 4, 5, 7),
    "ranging.wiring.ping_interval_ms": 30.0,
    "simulator.workshop.missed_share": 0.0,
    "simulator.workshop.slipped_share": 0.0,
    "simulator.workshop.offset_mm": 0.0,
}
HEIGHTS_MM = np.array([[300.0, 0, 0], [0, 0, 0], [0, 0, 0]])


@contextmanager
def open_axis_with_array(overrides=None, **options):
    with open_axis_fixture(SMALL_ARRAY_OVERRIDES | (overrides or {}), **options) as axis:
        axis.ultrasonic = get_ultrasonic_array(axis.session.simulation)
        axis.ultrasonic.environment.height_mm = HEIGHTS_MM
        yield axis


def prepare_calibrated_array(axis):
    calibrate_array(axis.session, frame_count=8)
    axis.ultrasonic.environment.height_mm = HEIGHTS_MM
    axis.run_for(0.3)


def read_unsigned(axis, index, subindex):
    return int.from_bytes(axis.sdo.upload(index, subindex), "little")


def get_warnings(axis):
    return set(decode_warnings(axis.connection.status.warnings))


def send_request(axis, request_type, **request):
    replies = []
    axis.session.ranging_store.handlers[request_type](request, replies.append)
    assert axis.wait_until(lambda: replies, 1)
    return replies[0]


@pytest.mark.parametrize("method", ["default", "paper"])
def test_no_distance_is_valid_until_the_master_requests_calibration(method):
    # The paper's method needs adjacent sensors.
    full_row_overrides = {"ranging.wiring.holes": (), "ranging.wiring.ping_interval_ms": 75.0}
    overrides = {"ranging.method": method, "ranging.wiring.rows": 1, **full_row_overrides}
    with open_axis_with_array(overrides) as axis:
        axis.ultrasonic.environment.height_mm = 0.0
        axis.run_for(0.3)
        assert get_warnings(axis) == {Fault.RANGING_UNLEARNED}
        assert (read_unsigned(axis, 0x2301, 1), read_unsigned(axis, 0x2302, 1)) == (NO_VALUE, 0)
        axis.sdo.download(0x2300, 5, struct.pack("<H", 6))
        assert axis.wait_until(
            lambda: get_ranging_state(axis.session).mode is RangingMode.RUNNING, 2.5
        )
        axis.ultrasonic.environment.height_mm = HEIGHTS_MM[:1]
        axis.run_for(0.6)
        assert read_unsigned(axis, 0x2301, 1) == pytest.approx(700_000, abs=1500)
        assert [read_unsigned(axis, index, 1) for index in (0x2302, 0x2303)] == [1, NodeHealth.OK]
        assert read_unsigned(axis, 0x2304, 1) < 250
        assert not get_warnings(axis)


def test_failed_sensors_are_reported_and_invalid_while_motion_continues():
    with open_axis_with_array() as axis:
        prepare_calibrated_array(axis)
        axis.ultrasonic.unplugged.add(0)
        axis.ultrasonic.stuck_high.add(2)
        axis.ultrasonic.environment.stuck.flat[6] = True
        axis.client.move_to(9.0, speed_mm_s=3)
        axis.run_for(0.3)
        nodes = send_request(axis, "ranging")["nodes"]
        assert [read_unsigned(axis, 0x2303, subindex) for subindex in (1, 3, 7, 9, 2)] == [
            NodeHealth[name] for name in ("NO_RESPONSE", "STUCK_HIGH", "STUCK", "OK", "HOLE")
        ]
        assert [node["distance_mm"] is None for node in nodes] == [True, True, True, False]
        assert (get_warnings(axis), axis.fault) == ({Fault.RANGER_FAULTY}, None)
        assert Fault.RANGER_FAULTY.emcy_code in axis.get_emcy_codes()


def test_an_exception_in_the_task_is_a_warning_and_changes_no_command_to_the_drive(monkeypatch):
    def run_scenario(failing):
        with open_axis_with_array() as axis:
            prepare_calibrated_array(axis)
            with monkeypatch.context() as patch:
                if failing:
                    patch.setattr(
                        AirFieldCorrector, "apply_pending_update", Mock(side_effect=OverflowError)
                    )
                axis.client.move_to(8.0)
                axis.run_for(0.1)
                distance_mm = get_ranging_state(axis.session).distance_mm[0]
                observed = get_warnings(axis), distance_mm is None
            axis.run_for(15 * FRAME_PERIOD_S)
            assert (get_warnings(axis), read_unsigned(axis, 0x2302, 1)) == (set(), 1)
            return observed, axis.get_drive_commands()

    (observed, commands), (_, baseline_commands) = run_scenario(True), run_scenario(False)
    assert observed == ({Fault.RANGING_FAILED}, True)
    assert commands == baseline_commands


def test_a_gpio_chip_failure_invalidates_every_distance():
    with open_axis_with_array() as axis:
        prepare_calibrated_array(axis)
        axis.ultrasonic.gpio.errno = errno.EIO
        axis.run_for(1.0)
        assert read_unsigned(axis, 0x2302, 1) == 0
        assert read_unsigned(axis, 0x2303, 1) == NodeHealth.LINE_ERROR
        assert (get_warnings(axis), axis.fault) == ({Fault.RANGER_FAULTY}, None)


def test_lines_that_cannot_be_opened_leave_the_axis_running_with_a_warning():
    def inject_busy_line(simulation):
        simulation.ultrasonic_array.gpio.request_inputs = Mock(
            side_effect=DeviceError("Line 24 is busy.")
        )

    log = Mock()
    with open_axis_with_array(prepare_simulation=inject_busy_line, log=log) as axis:
        axis.client.move_to(8.0)
        axis.run_for(1.3)
        assert (get_warnings(axis), axis.fault) == ({Fault.RANGING_FAILED}, None)
    log.warning.assert_any_call("The ultrasonic array is disabled. Line 24 is busy.")


def test_the_calibration_persists_across_restarts_and_is_written_rarely(tmp_path, monkeypatch):
    write_spy = Mock(wraps=ranging_store.write_ranging_calibration)
    monkeypatch.setattr(ranging_store, "write_ranging_calibration", write_spy)
    with open_axis_with_array(state_directory=tmp_path) as axis:
        prepare_calibrated_array(axis)
        axis.run_for(3)
        assert write_spy.call_count == 1
    overrides = {"simulator.workshop.air.mean_c": 16.0}
    with open_axis_with_array(overrides, state_directory=tmp_path) as axis:
        axis.run_for(15 * FRAME_PERIOD_S)
        assert read_unsigned(axis, 0x2301, 1) == pytest.approx(700_000, abs=2500)
        assert not get_warnings(axis)

    log = Mock()
    overrides = {"ranging.floor_mm": 900.0}
    with open_axis_with_array(overrides, state_directory=tmp_path, log=log) as axis:
        assert read_unsigned(axis, 0x2300, 1) == RangingMode.UNLEARNED
    assert any(
        "does not match ranging.wiring" in call.args[0] for call in log.warning.call_args_list
    )


def test_a_corrupt_file_neither_stops_the_axis_nor_is_overwritten(tmp_path):
    (path := tmp_path / "ranging.json").write_text("{")
    with open_axis_with_array(state_directory=tmp_path) as axis:
        axis.run_for(1.1)
        assert get_warnings(axis) == {Fault.RANGING_UNLEARNED}
    assert path.read_text() == "{"


def test_calibration_over_products_is_rejected_and_the_old_one_is_retained():
    with open_axis_with_array() as axis:
        prepare_calibrated_array(axis)
        axis.ultrasonic.environment.height_mm = 400.0
        with pytest.raises(HallservoError, match="use a gauge 300 to 800 mm high"):
            send_request(axis, "learn_ranging", frames=5, gauge_mm=20)
        assert send_request(axis, "learn_ranging", frames=5) == {}
        axis.run_for(2.2)
        assert "saw a steady floor" in send_request(axis, "ranging")["problem"]
        assert read_unsigned(axis, 0x2302, 1) == 0
        axis.ultrasonic.environment.height_mm = HEIGHTS_MM
        axis.run_for(15 * FRAME_PERIOD_S)
        assert read_unsigned(axis, 0x2301, 1) == pytest.approx(700_000, abs=2000)


def test_a_wrong_floor_distance_is_not_learned():
    with open_axis_with_array() as axis:
        axis.ultrasonic.environment.height_mm = 100.0
        send_request(axis, "learn_ranging", frames=5)
        axis.run_for(2.2)
        status = send_request(axis, "ranging")
        assert (status["mode"], get_warnings(axis)) == ("unlearned", {Fault.RANGING_UNLEARNED})
        measured_mm = float(re.search(r"the floor measures (\d+) mm", status["problem"])[1])
        # The simulated hot spots shorten the reading by up to 3%.
        assert measured_mm == pytest.approx(900, rel=0.035)


def test_a_node_over_an_object_loses_its_previous_calibration():
    with open_axis_with_array() as axis:
        prepare_calibrated_array(axis)
        axis.ultrasonic.environment.height_mm = HEIGHTS_MM * 40 / 300
        send_request(axis, "learn_ranging", frames=5)
        assert axis.wait_until(lambda: get_ranging_state(axis.session).calibration_count == 2, 2)
        assert get_ranging_state(axis.session).health[0] == NodeHealth.UNLEARNED
        axis.run_for(0.5)
        assert [read_unsigned(axis, 0x2302, subindex) for subindex in (1, 3)] == [0, 1]
        assert get_warnings(axis) == {Fault.RANGER_FAULTY}


def test_a_stored_implausible_gain_is_reported_and_not_used(tmp_path):
    released_path = Path(__file__).parents[1] / "data" / "v0.1.0" / "ranging.json"
    changes = {"floor_mm": 1000, "log_gain": [np.log(0.9)] * 9}
    text = json.dumps(json.loads(released_path.read_text()) | changes)
    (path := tmp_path / "array.json").write_text(text)
    log = Mock()
    with open_axis_with_array({"ranging.learned": path}, log=log) as axis:
        axis.ultrasonic.environment.height_mm = 100.0
        axis.run_for(1.3)
        assert (get_warnings(axis), read_unsigned(axis, 0x2302, 1)) == (
            {Fault.RANGING_UNLEARNED},
            0,
        )
    assert any("the floor measures 900 mm" in call.args[0] for call in log.warning.call_args_list)
    assert path.read_text() == text


def test_a_snapshot_during_calibration_replays_to_the_same_distances():
    with open_axis_with_array() as axis:
        axis.ultrasonic.environment.height_mm = 0.0
        send_request(axis, "learn_ranging", frames=8)
        axis.run_for(0.5)
        machine, ticks = axis.session.loop.machine, []
        snapshot = copy.deepcopy(machine.get_snapshot())
        axis.connection.add_subscriber(TickRecord, ticks.append)
        axis.run_for(1.5)
        replay_machine = Machine([axis.session.axis_config])
        replay_machine.restore_snapshot(snapshot)
        for tick in ticks:
            replay_machine.compute_commands([tick.inputs])
            assert replay_machine.run_auxiliary_tasks([tick.inputs]) == [tick.outputs]
        expected_mm = get_ranging_state(axis.session).distance_mm
        assert replay_machine.get_snapshot()["ranging"].distance_mm == expected_mm
        assert expected_mm[0]


def test_check_prints_the_frame_time_and_rejects_too_short_a_ping_interval(cli):
    text = "rig: simulator\nranging:\n  enabled: true\n  floor_mm: 3000\n  wiring:\n    "
    Path("a.yaml").write_text(text + "holes: [0]\n")
    assert cli("check", "a.yaml", "--json").json["ranging_frame_s"] == pytest.approx(0.9)
    assert "[2301sub10]" in cli("eds", "a.yaml").stdout
    Path("a.yaml").write_text(text + "ping_interval_ms: 20\n")
    assert "a.yaml:4: ranging.floor_mm is 3000" in cli("check", "a.yaml").stderr


@pytest.mark.slow
def test_the_demo_measures_products_while_the_axis_moves_and_a_sensor_fails(cli):
    metrics = cli("demo", "ultrasonic", "--json", "--plot", "demo.png").json
    assert metrics["corrected_mape_pct"] < metrics["raw_mape_pct"] / 10
    assert (metrics["unplugged_ranger"], metrics["axis_still_moving"]) == ("no_response", True)
    assert Path("demo.png").exists()
