"""Opens and polls the ultrasonic array's driver for the loop."""

from contextlib import ExitStack

from controller.core.tasks.ranging_settings import RangingSettings
from drivers.errors import DeviceError
from drivers.linux.clock import Clock
from drivers.linux.gpio import Gpio, LinuxGpio
from drivers.ultrasonic.driver import UltrasonicDriver
from drivers.ultrasonic.reading import UltrasonicReading


class UltrasonicPort:
    """Polled after the drive command is sent, so a reading reaches the core one tick later."""

    def __init__(
        self, settings: RangingSettings, gpio: Gpio | None, clock: Clock, exit_stack: ExitStack
    ) -> None:
        """If `gpio` is None, the board's GPIO lines are used."""
        self._clock = clock
        self._driver: UltrasonicDriver | None = None
        self.reading: UltrasonicReading | None = None
        self.error_message: str | None = None
        """Why the lines could not be opened. The axis runs without them."""
        if settings.enabled:
            wiring = settings.wiring
            try:
                gpio = gpio or LinuxGpio(wiring.chip, wiring.output_backend)
                self._driver = UltrasonicDriver(wiring, gpio)
            except DeviceError as error:
                self.error_message = f"The ultrasonic array is disabled. {error}"
            else:
                exit_stack.callback(self._driver.close)

    def poll_sensors(self) -> None:
        if self._driver:
            self.reading = self._driver.poll_reading(self._clock.get_time_ns())
