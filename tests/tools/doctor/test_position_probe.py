"""Tests the stationary position probe on the simulated rig."""

from controller.commissioning.diagnostics.position_probe import probe_position
from controller.scenarios.reference_rig import load_reference_settings
from controller.simulation.backend import create_simulated_backend
from controller.simulation.simulation import create_simulation
from models.position.model import load_bundled_model


def probe_simulated_rig(swapped_channels=None):
    settings = load_reference_settings()
    simulation = create_simulation(settings)
    if swapped_channels:
        first, second = swapped_channels
        wiring = simulation.sensors.wiring
        wiring[first], wiring[second] = wiring[second], wiring[first]
    return probe_position(settings, load_bundled_model(), create_simulated_backend(simulation))


def test_correct_wiring_gives_a_valid_position_and_no_swapped_channels():
    result = probe_simulated_rig()
    assert result.measurement.valid
    assert result.swapped_channels is None


def test_swapped_channels_are_reported_in_ascending_order():
    assert probe_simulated_rig(swapped_channels=(6, 1)).swapped_channels == (1, 6)
