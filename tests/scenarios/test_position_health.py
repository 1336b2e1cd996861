"""The reaction of a moving axis to Hall sensor failures, encoder mismatch and field drift."""

from dataclasses import replace

import numpy as np
import pytest

from controller.core.faults import Fault
from controller.core.safety.state_machine import AxisPhase
from controller.errors import HallservoError
from controller.service.axis_client import build_move_command
from controller.service.status import build_status_report
from models.plant.hall_array import REFERENCE_DRIFT, FieldDrift


def start_move(axis):
    axis.client.enable_axis()
    axis.connection.execute_command(build_move_command(10.0, 20.0))
    axis.run_for(0.05)


def compute_errors_um(ticks):
    valid_ticks = [tick for tick in ticks if tick.outputs.signals.valid]
    return 1e3 * np.array([tick.outputs.signals.position_mm - tick.true_mm for tick in valid_ticks])


FAILURES = {
    "zero output": lambda sensors: sensors.stuck_v.update({6: 0.0}),
    "saturated": lambda sensors: sensors.stuck_v.update({6: 5.0}),
    "stuck": lambda sensors: sensors.stuck_v.update({6: sensors.read_voltage(6)}),
    "noisy": lambda sensors: sensors.noise_mt.__setitem__(6, 3.0),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_sensor_that_fails_in_a_move_is_reported_and_the_move_ends_on_target(axis, failure):
    start_move(axis)
    FAILURES[failure](axis.simulation.sensors)
    with axis.client.capture_ticks() as ticks:
        axis.client.run_for(0.4)
    status = build_status_report(axis.connection.latest_record)
    assert status["failed_sensors"] == [7] and "SENSOR_LEFT_OUT" in status["warnings"]
    assert np.abs(compute_errors_um(ticks)).max() < 50
    assert axis.stage.position_mm == pytest.approx(10.0, abs=0.01)


def swap_sensors(sensors):
    sensors.wiring[4], sensors.wiring[5] = 5, 4


@pytest.mark.parametrize(
    ("inject_fault", "expected_message"),
    [
        (lambda sensors: sensors.set_drift(FieldDrift(strength=-1)), "no magnet"),
        (swap_sensors, "swapped|fit no"),
        (lambda sensors: sensors.stuck_v.update(dict.fromkeys(range(2, 8), 0.0)), "many|fit no"),
    ],
)
def test_invalid_readings_stop_the_move_and_never_give_a_valid_position(
    axis, inject_fault, expected_message
):
    start_move(axis)
    inject_fault(axis.simulation.sensors)
    injected_at_mm = axis.stage.position_mm
    with axis.client.capture_ticks() as ticks:
        with pytest.raises(HallservoError, match=expected_message):
            axis.client.run_for(0.01)
        axis.run_for(0.1)
    assert axis.fault is Fault.POSITION_INVALID and axis.connection.status.phase == AxisPhase.OFF
    assert not axis.connection.status.valid and np.abs(compute_errors_um(ticks)).max(initial=0) < 50
    assert axis.stage.position_mm == pytest.approx(injected_at_mm, abs=0.4)


def test_an_encoder_mismatch_of_100_um_is_a_fault(axis):
    axis.drive.settings = replace(axis.drive.settings, encoder_um_per_count=1.05)
    axis.run_for(0.01)
    with pytest.raises(HallservoError, match="the encoder disagree"):
        axis.client.move_to(11.0, 20.0)
    assert 8.0 < axis.stage.position_mm < 8.8


def test_growing_drift_gives_a_warning_while_the_position_is_still_accurate(axis):
    axis.client.enable_axis()
    warned = {}
    with axis.client.capture_ticks() as ticks:
        for drift_scale in np.linspace(0.05, 2.75, 55):
            drift = FieldDrift(
                drift_scale * REFERENCE_DRIFT.strength,
                drift_scale * REFERENCE_DRIFT.gap_mm,
                drift_scale * 0.5,
            )
            axis.simulation.sensors.set_drift(drift)
            axis.client.run_for(0.04)
            warned[drift_scale] = bool(axis.connection.status.warnings & Fault.DRIFT.warning_bit)
    assert 1.5 < min(filter(warned.get, warned)) < 2.5 and warned[2.75]
    assert np.sqrt(np.mean(compute_errors_um(ticks) ** 2)) < 3
