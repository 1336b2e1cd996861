"""Jogging on encoder feedback while the Hall position is invalid."""

import pytest

from controller.core.commands import ResetFault
from controller.core.faults import Fault
from controller.core.safety.state_machine import AxisPhase
from controller.errors import HallservoError
from controller.service.axis_client import build_move_command
from controller.service.jog_handler import JogHandler
from models.plant.hall_array import NO_DRIFT, FieldDrift
from tests.scenarios.harness import open_axis_fixture

NO_MAGNET = FieldDrift(strength=-1)


def run_jog(axis, jog_handler, distance_mm, during_jog=lambda: None):
    replies = []
    jog_handler({"distance_mm": distance_mm}, replies.append)
    during_jog()
    assert axis.wait_until(lambda: replies, 3)
    axis.run_for(0.02)
    return replies[0]


def remove_magnet(axis):
    jog_handler = JogHandler(axis.session)
    axis.run_for(0.01)
    axis.simulation.sensors.set_drift(NO_MAGNET)
    axis.run_for(0.02)
    return jog_handler


def test_a_stage_that_starts_out_of_range_is_jogged_back_and_moves_normally():
    overrides = {"simulator.stage.start_mm": 12.6, "simulator.drive.encoder_zero_mm": 90}
    with open_axis_fixture(overrides) as axis:
        assert not axis.connection.status.valid
        reply = run_jog(axis, JogHandler(axis.session), -0.8)
        assert reply["moved_mm"] == pytest.approx(-0.8, abs=0.03)
        assert axis.connection.status.phase == AxisPhase.OFF and axis.connection.status.valid
        assert axis.connection.status.position_mm == pytest.approx(axis.stage.position_mm, abs=0.01)
        axis.client.move_to(11.4)
        assert axis.stage.position_mm == pytest.approx(11.4, abs=0.05)


def test_a_jog_reports_no_valid_position_and_rejects_other_moves(axis):
    jog_handler = remove_magnet(axis)

    def request_move_during_jog():
        axis.run_for(0.1)
        assert axis.connection.status.phase == AxisPhase.RUNNING
        assert not axis.connection.status.valid
        assert axis.connection.status.warnings & Fault.NO_POSITION.warning_bit
        with pytest.raises(HallservoError, match="a jog is in progress"):
            axis.connection.execute_command(build_move_command(2.0))

    run_jog(axis, jog_handler, 0.4, request_move_during_jog)
    assert axis.stage.position_mm == pytest.approx(6.4, abs=0.03)
    with pytest.raises(HallservoError, match="no valid position"):
        axis.client.move_to(2.0)
    assert axis.stage.position_mm == pytest.approx(6.4, abs=0.03)


def test_a_jog_enforces_software_limits_from_the_encoder():
    with open_axis_fixture({"simulator.stage.start_mm": 11.0}) as axis:
        jog_handler = remove_magnet(axis)
        with pytest.raises(HallservoError, match=r"0\.5\d mm to the software limit"):
            run_jog(axis, jog_handler, 1.0)
        with pytest.raises(HallservoError, match="up to 2 mm"):
            run_jog(axis, jog_handler, -5.0)


def test_a_jog_requires_a_reset_and_is_rejected_while_the_position_is_valid(axis):
    jog_handler = JogHandler(axis.session)
    assert "use `hallservo move`" in run_jog(axis, jog_handler, 0.2)["error"]
    axis.client.enable_axis()
    axis.simulation.sensors.set_drift(NO_MAGNET)
    axis.run_for(0.1)
    assert "a fault is latched" in run_jog(axis, jog_handler, 0.2)["error"]
    axis.connection.execute_command(ResetFault())
    assert run_jog(axis, jog_handler, 0.2)["moved_mm"] == pytest.approx(0.2, abs=0.03)
    axis.simulation.sensors.set_drift(NO_DRIFT)
    axis.run_for(0.05)
    assert axis.connection.status.valid


def test_a_jog_without_an_encoder_is_rejected():
    with (
        open_axis_fixture({"drive.encoder_um_per_count": None}) as axis,
        pytest.raises(HallservoError, match="needs the drive's encoder"),
    ):
        run_jog(axis, remove_magnet(axis), 0.2)


def test_the_validity_object_agrees_with_the_statusword_during_a_jog(axis):
    def check_objects():
        axis.run_for(0.1)
        assert axis.node.sdo[0x6041].raw & 1 << 14
        assert axis.node.sdo[0x2101][1].raw == 0

    run_jog(axis, remove_magnet(axis), 0.8, check_objects)
