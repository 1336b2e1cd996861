"""The supported accelerometers, their settings, and the function that opens one."""

from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

from annotated_types import Ge

from drivers.accelerometers import adxl345, iis3dwb
from drivers.accelerometers.base import Accelerometer
from drivers.linux.clock import Clock
from drivers.linux.spi import SpiDeviceFactory


class AccelerometerSpec(NamedTuple):
    driver: type[iis3dwb.Iis3dwb | adxl345.Adxl345]
    spi_mode: int
    max_speed_hz: int
    rate_hz: float
    fifo_samples: int
    bits_per_sample: int


_CHIP_SPECS = {
    "iis3dwb": AccelerometerSpec(
        driver=iis3dwb.Iis3dwb,
        spi_mode=iis3dwb.SPI_MODE,
        max_speed_hz=iis3dwb.MAX_SPEED_HZ,
        rate_hz=iis3dwb.NOMINAL_RATE_HZ,
        fifo_samples=iis3dwb.FIFO_WORDS,
        bits_per_sample=56,
    ),
    "adxl345": AccelerometerSpec(
        driver=adxl345.Adxl345,
        spi_mode=adxl345.SPI_MODE,
        max_speed_hz=adxl345.MAX_SPEED_HZ,
        rate_hz=adxl345.RATE_HZ,
        fifo_samples=adxl345.FIFO_SAMPLES,
        bits_per_sample=72,
    ),
}


@dataclass(frozen=True, slots=True)
class AccelerometerSettings:
    """The accelerometer. It needs a dedicated SPI bus."""

    chip: Literal["iis3dwb", "adxl345"] = "iis3dwb"
    """The chip. The bandwidth is 6.3 kHz for the IIS3DWB, and 1.6 kHz for the ADXL345."""
    device: str = "/dev/spidev3.0"
    """Path of the spidev device."""
    speed_hz: Annotated[int, Ge(2_000_000)] | None = None
    """The SPI clock. The default is the chip's maximum: 10 MHz, or 5 MHz for the ADXL345."""
    range_g: Literal[2, 4, 8, 16] = 16
    """Full-scale range of each axis."""

    def __post_init__(self) -> None:
        max_speed_hz = self.spec.max_speed_hz
        if (self.speed_hz or 0) > max_speed_hz:
            raise ValueError(
                f"speed_hz is {self.speed_hz}, too fast for the {self.chip.upper()}. "
                f"Use at most {max_speed_hz}."
            )

    @property
    def spec(self) -> AccelerometerSpec:
        return _CHIP_SPECS[self.chip]

    @property
    def clock_hz(self) -> int:
        return self.speed_hz or self.spec.max_speed_hz

    @property
    def bus_utilisation(self) -> float:
        """The fraction of time for which the samples occupy the SPI bus."""
        return self.spec.rate_hz * self.spec.bits_per_sample / self.clock_hz


def open_accelerometer(
    settings: AccelerometerSettings, open_spi: SpiDeviceFactory, clock: Clock, read_rate_hz: float
) -> Accelerometer:
    """Identify and start the chip, to be read at `read_rate_hz`. `open_spi` owns the device."""
    device = open_spi(settings.device, settings.spec.spi_mode, settings.clock_hz)
    return settings.spec.driver(device, settings.device, clock, settings.range_g, read_rate_hz)
