"""Presents a simulation to the drivers as a Backend."""

from controller.realtime.backend import Backend
from controller.simulation.simulation import Simulation


def create_simulated_backend(simulation: Simulation) -> Backend:
    gpio = simulation.ultrasonic_array.gpio if simulation.ultrasonic_array else None
    return Backend(
        simulation.clock, simulation.open_spi, lambda name: simulation.adapters[name].open_bus, gpio
    )
