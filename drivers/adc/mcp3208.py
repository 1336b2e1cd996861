"""Driver for the MCP3208: 8 channels of 12 bits, with no registers to read back."""

import struct

from drivers.adc.base import NOMINAL_SUPPLY_V, Adc, AdcWiring
from drivers.errors import DeviceError
from drivers.linux.clock import Clock
from drivers.linux.spi import SpiDevice

_START_SINGLE_ENDED = 0x0600
_CHANNEL_SHIFT = 6
# The null bit and the result. Before them the chip leaves MISO floating.
_DRIVEN_BITS = 0x1FFF
_FULL_SCALE_COUNTS = 4096


class Mcp3208(Adc):
    spi_mode = 0
    default_hz = max_hz = 2_000_000
    frame_bytes = 3
    ratiometric = True

    def __init__(self, spi: SpiDevice, wiring: AdcWiring, clock: Clock) -> None:
        self.volts_per_count = [NOMINAL_SUPPLY_V / _FULL_SCALE_COUNTS] * wiring.sensor_count
        channels = range(wiring.sensor_count)
        words = [_START_SINGLE_ENDED | channel << _CHANNEL_SHIFT for channel in channels]
        self._transfer_scan = spi.prepare_message([struct.pack(">Hx", word) for word in words])
        self._reply_format = struct.Struct(">" + "xH" * wiring.sensor_count)
        if self.read_counts() is None:
            is_miso_high = any(self._read_raw_counts())
            symptom = "the null bit is high" if is_miso_high else "every channel reads 0"
            raise DeviceError(
                f"{wiring.device_path}: no MCP3208 detected ({symptom}). Check the power of the "
                "chip and the sensors, its chip select and MISO, and the level shifters."
            )

    def read_counts(self) -> tuple[int, ...] | None:
        counts = self._read_raw_counts()
        # A set null bit means MISO is stuck high. All zeros mean stuck low: no sensor outputs 0 V.
        return counts if 0 < max(counts) < _FULL_SCALE_COUNTS else None

    def _read_raw_counts(self) -> tuple[int, ...]:
        words = self._reply_format.unpack(self._transfer_scan())
        return tuple([word & _DRIVEN_BITS for word in words])
