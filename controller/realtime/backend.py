"""The clock and the buses on which the drivers run."""

from collections.abc import Callable
from typing import NamedTuple

from controller.realtime.settings import LoopSettings
from drivers.linux.can_port import CanBusFactory, create_socketcan_factory
from drivers.linux.clock import Clock, MonotonicClock
from drivers.linux.gpio import Gpio
from drivers.linux.spi import Spidev, SpiDeviceFactory


class Backend(NamedTuple):
    """The layer below the drivers, implemented by either Linux devices or the simulator."""

    clock: Clock
    open_spi: SpiDeviceFactory
    open_bus: Callable[[str], CanBusFactory]
    gpio: Gpio | None = None
    """None selects the board's GPIO lines."""


def create_hardware_backend(loop: LoopSettings) -> Backend:
    return Backend(MonotonicClock(round(1e3 * loop.spin_us)), Spidev, create_socketcan_factory)
