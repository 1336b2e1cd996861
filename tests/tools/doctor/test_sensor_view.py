"""Tests the `sensors` command and its live view."""

from contextlib import ExitStack

import pytest

from controller.commissioning.diagnostics.sensor_monitor import HallSensorMonitor
from controller.scenarios.reference_rig import load_reference_settings
from controller.simulation.simulation import create_simulation
from models.position.model import load_bundled_model
from tools.doctor.sensor_view import LiveSensorView


def test_the_view_shows_each_sensor_and_the_position(cli):
    results = cli("sensors", "--sim", "--seconds", 1, "--json").json
    assert results["position_mm"] == pytest.approx(11.6, abs=0.05)
    noise_mt = [sensor["noise_mt"] for sensor in results["sensors"]]
    assert noise_mt == pytest.approx([0.051] * 9, rel=0.3)
    assert False not in [sensor["follows"] for sensor in results["sensors"]]
    assert "stuck" not in cli("sensors", "--sim", "--seconds", 0.3).stdout
    assert "At 5.999 mm" in cli("sensors", "--sim", "--seconds", 0).stdout


def test_a_stuck_sensor_is_marked_and_a_failed_adc_is_reported():
    settings = load_reference_settings()
    simulation = create_simulation(settings)
    simulation.sensors.stuck_v[7] = 2.5
    with ExitStack() as exit_stack:
        monitor = HallSensorMonitor(settings, load_bundled_model(), exit_stack, simulation)
        view = LiveSensorView(monitor, settings.hall)
        list(monitor.iterate_frames(3.0))
        sensors = view.get_results()["sensors"]
        assert [sensor["sensor"] for sensor in sensors if not sensor["follows"]] == [8]
        assert not view.get_results()["ok"] and "hall8" in view.get_failure_message()
        simulation.spi["/dev/spidev0.1"].stuck_byte = 0xFF
        list(monitor.iterate_frames(0))
        assert view.get_results()["position_mm"] is None
        assert "/dev/spidev0.1" in view.build_table().caption
