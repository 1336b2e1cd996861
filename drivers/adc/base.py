"""The interface between the Hall scanner and an ADC driver."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from drivers.linux.clock import Clock
from drivers.linux.spi import SpiDevice

NOMINAL_SUPPLY_V = 5.0


class AdcWiring(NamedTuple):
    device_path: str
    """The spidev path, for error messages."""
    chip_index: int
    """Index in `hall.chips`."""
    sensor_count: int
    has_supply_channel: bool
    """Whether the channel after the last sensor measures the sensors' supply."""


class Adc(ABC):
    spi_mode: ClassVar[int]
    default_hz: ClassVar[int]
    max_hz: ClassVar[int]
    frame_bytes: ClassVar[int]
    ratiometric: ClassVar[bool]
    """Whether the reference is the sensors' supply, so that no channel has to measure it."""
    extra_frame_count: ClassVar[int] = 0
    """Frames in a scan in addition to one for each channel."""
    first_sample_frame: ClassVar[int] = 0
    """Index of the frame in which channel 0 is sampled."""

    volts_per_count: list[float]
    """The scale of each channel. For a ratiometric chip, it assumes NOMINAL_SUPPLY_V."""

    @abstractmethod
    def __init__(self, spi: SpiDevice, wiring: AdcWiring, clock: Clock) -> None:
        """Configure the chip. Raise DeviceError if it does not respond as expected."""

    @abstractmethod
    def read_counts(self) -> tuple[int, ...] | None:
        """Return a count for each channel, or None if the reply fails the integrity check."""
