"""Changes that a scenario makes to a running simulation."""

import math

from controller.simulation.simulation import Simulation
from drivers.simulated.ultrasonic import SimulatedUltrasonicArray
from models.plant.stage import Obstacle
from models.plant.ultrasonic_environment import UltrasonicEnvironment

_MANUAL_MOTION_HZ = 0.25


def add_obstacle(simulation: Simulation, position_mm: float) -> None:
    """Put an obstacle of the default stiffness at `position_mm` in the plant's coordinates."""
    simulation.stage.obstacle = Obstacle(position_mm)


def get_ultrasonic_array(
    simulation: Simulation | None,
) -> SimulatedUltrasonicArray[UltrasonicEnvironment]:
    """Return the simulated array, which exists in lockstep when `ranging.enabled` is set."""
    assert simulation and simulation.ultrasonic_array
    return simulation.ultrasonic_array


def move_stage_manually(simulation: Simulation, time_s: float) -> None:
    """Set the stage to where an operator's slow sine over 80% of its travel is at `time_s`."""
    low_mm, high_mm = simulation.stage.settings.low_stop_mm, simulation.stage.settings.high_stop_mm
    fraction = 0.5 + 0.4 * math.sin(2 * math.pi * _MANUAL_MOTION_HZ * time_s)
    simulation.stage.set_position(low_mm + fraction * (high_mm - low_mm))
