"""Opens the rig's devices for a command that runs without the control loop."""

from contextlib import ExitStack

from controller.config.settings import Settings
from controller.realtime.backend import Backend, create_hardware_backend
from controller.service.instance_lock import acquire_drive_lock
from controller.simulation.backend import create_simulated_backend
from controller.simulation.simulation import Simulation, create_simulation
from drivers.linux.spi import SpiDevice


def open_standalone_backend(
    settings: Settings, exit_stack: ExitStack, simulation: Simulation | None = None
) -> Backend:
    """`exit_stack` closes the devices. `simulation`, if given, replaces them."""
    if not settings.simulated:
        # Opening an ADC resets it, which would interrupt a running axis's position feedback.
        acquire_drive_lock(settings, exit_stack)
    elif simulation is None:
        simulation = create_simulation(settings)
    if simulation:
        backend = create_simulated_backend(simulation)
    else:
        backend = create_hardware_backend(settings.loop)

    def open_spi(path: str, mode: int, speed_hz: int) -> SpiDevice:
        device = backend.open_spi(path, mode, speed_hz)
        exit_stack.callback(device.close)
        return device

    return backend._replace(open_spi=open_spi)
