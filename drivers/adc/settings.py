"""The `hall` section of the configuration."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from annotated_types import Ge, Gt, Le, MaxLen, MinLen

from drivers.adc.base import Adc, AdcWiring
from drivers.adc.chips import ADC_DRIVERS, AdcName


@dataclass(frozen=True, slots=True)
class AdcChipSettings:
    """One ADC. Sensors are numbered in the order of the chips and their channels."""

    device: str
    """Path of the spidev device."""
    sensors: Annotated[int, Ge(1), Le(8)]
    """Number of sensors on this ADC, on consecutive channels from 0."""


@dataclass(frozen=True, slots=True)
class HallSettings:
    """The Hall sensors and their ADCs."""

    model: Path | None = None
    """The position model. For `NAME.yaml` the default is `NAME.onnx`, which `calibrate` writes."""
    adc: AdcName = "ads8688"
    """The ADC type."""
    chips: Annotated[tuple[AdcChipSettings, ...], MinLen(1), MaxLen(8)] = (
        AdcChipSettings("/dev/spidev0.0", 5),
        AdcChipSettings("/dev/spidev0.1", 4),
    )
    """The ADCs."""
    measure_supply: bool = True
    """Measure the sensors' supply on the last ADS8688's next free channel, to cancel its drift.
    The other ADC types use that supply as their reference, and need no such channel."""
    spi_hz: Annotated[int, Ge(100_000)] | None = None
    """The SPI clock. The default is 10 MHz, or 2 MHz for the MCP3208."""
    scans_per_tick: Annotated[int, Ge(1), Le(16)] | None = None
    """Scans to average in a tick. The default is two where they fit, and otherwise one."""
    sensitivity_mv_per_mt: Annotated[float, Gt(0)] = 25.0
    """The sensors' nominal sensitivity on a 5 V supply."""

    def __post_init__(self) -> None:
        if self.sensor_count < 2:
            raise ValueError("chips has one sensor, and a position needs two. Add a sensor.")
        if self.clock_hz > self.adc_class.max_hz:
            raise ValueError(
                f"spi_hz is {self.spi_hz}, too fast for the {self.adc.upper()}. Use at most "
                f"{self.adc_class.max_hz}, or omit spi_hz."
            )
        if self.reads_supply and self.chips[-1].sensors == 8:
            raise ValueError(
                "measure_supply needs a free channel on the last chip. Free one, or set "
                "measure_supply to false."
            )
        if len({chip.device for chip in self.chips}) < len(self.chips):
            raise ValueError("chips names one device twice. Give each chip its own chip select.")

    @property
    def sensor_count(self) -> int:
        return sum(chip.sensors for chip in self.chips)

    @property
    def adc_class(self) -> type[Adc]:
        return ADC_DRIVERS[self.adc]

    @property
    def clock_hz(self) -> int:
        return self.spi_hz or self.adc_class.default_hz

    @property
    def reads_supply(self) -> bool:
        return self.measure_supply and not self.adc_class.ratiometric

    @property
    def wirings(self) -> list[AdcWiring]:
        last_index = len(self.chips) - 1
        return [
            AdcWiring(chip.device, index, chip.sensors, self.reads_supply and index == last_index)
            for index, chip in enumerate(self.chips)
        ]
