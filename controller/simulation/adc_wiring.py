"""Connects the simulated ADCs to the simulated Hall sensors, as `hall.chips` specifies."""

from collections.abc import Callable
from functools import partial

from drivers.adc.chips import AdcName
from drivers.adc.settings import HallSettings
from drivers.simulated.ad7689 import SimulatedAd7689
from drivers.simulated.ads8688 import SimulatedAds8688
from drivers.simulated.analogue_inputs import AnalogueInputs
from drivers.simulated.clock import SimulatedClock
from drivers.simulated.mcp3208 import SimulatedMcp3208
from drivers.simulated.spi import SimulatedSpi, SimulatedSpiChip
from models.plant.hall_outputs import HallOutputs

SIMULATED_ADCS: dict[AdcName, Callable[[AnalogueInputs], SimulatedSpiChip]] = {
    "ads8688": SimulatedAds8688,
    "ad7689": SimulatedAd7689,
    "mcp3208": SimulatedMcp3208,
}


def connect_adcs(
    hall: HallSettings, sensors: HallOutputs, clock: SimulatedClock
) -> dict[str, SimulatedSpi]:
    """Return each ADC's SPI bus, by device path."""

    def get_supply_v() -> float:
        return sensors.supply_v

    buses, first_index = {}, 0
    for wiring in hall.wirings:
        sensor_indices = range(first_index, first_index + wiring.sensor_count)
        channels: list[Callable[[], float]] = [
            partial(sensors.read_voltage, index) for index in sensor_indices
        ]
        if wiring.has_supply_channel:
            channels.append(get_supply_v)
        inputs = AnalogueInputs(channels, get_supply_v, sensors.sample_noise)
        buses[wiring.device_path] = SimulatedSpi(SIMULATED_ADCS[hall.adc](inputs), clock)
        first_index += wiring.sensor_count
    return buses
