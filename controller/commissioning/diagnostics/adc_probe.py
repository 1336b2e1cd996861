"""Samples one ADC directly, without the loop's scanner."""

from contextlib import suppress

import numpy as np

from controller.realtime.backend import Backend
from drivers.adc.base import Adc, AdcWiring
from drivers.adc.scanner import open_adc
from drivers.adc.settings import HallSettings
from drivers.errors import DeviceError
from drivers.linux.clock import sleep_for
from models.arrays import FloatArray

# The scans span ten mains cycles, so that mains pickup is included in the noise.
_SCAN_COUNT = 200
_SCAN_INTERVAL_S = 0.001


def sample_voltages(adc_driver: Adc, wiring: AdcWiring, backend: Backend) -> FloatArray:
    """Return voltages of shape (scans, channels). Raises DeviceError if any scan is corrupt."""
    rows = []
    for _ in range(_SCAN_COUNT):
        sleep_for(backend.clock, _SCAN_INTERVAL_S)
        with suppress(OSError):
            if counts := adc_driver.read_counts():
                rows.append(counts)
    if len(rows) < _SCAN_COUNT:
        raise DeviceError(
            f"{wiring.device_path}: {_SCAN_COUNT - len(rows)} of {_SCAN_COUNT} scans were corrupt. "
            "Check for a loose SPI or ground wire, shorten the wires, or lower hall.spi_hz."
        )
    return np.asarray(np.array(rows) * adc_driver.volts_per_count)


def is_adc_responding(hall: HallSettings, wiring: AdcWiring, backend: Backend) -> bool:
    wiring_without_supply = wiring._replace(has_supply_channel=False)
    with suppress(DeviceError):
        adc_driver = open_adc(hall, wiring_without_supply, backend.open_spi, backend.clock)
        sample_voltages(adc_driver, wiring_without_supply, backend)
        return True
    return False
