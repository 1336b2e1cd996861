"""Driver for the AD7689: 8 channels of 16 bits, with configuration read-back after each result."""

import struct

from drivers.adc.base import NOMINAL_SUPPLY_V, Adc, AdcWiring
from drivers.errors import DeviceError
from drivers.linux.clock import Clock
from drivers.linux.spi import SpiDevice

# Apply; unipolar against ground; full bandwidth; external reference; no sequencer; read-back.
_CONFIGURATION = 0xF1C0
_CHANNEL_SHIFT = 9
_READ_BACK_MASK = 0x7FFC
# The first results after power-up are undefined.
_DUMMY_SCANS = 2


class Ad7689(Adc):
    spi_mode = 0
    default_hz = 10_000_000
    max_hz = 25_000_000
    frame_bytes = 4
    ratiometric = True
    # Pipeline: frame n configures the sample at the end of frame n + 1, which frame n + 2 reads.
    extra_frame_count = 2
    first_sample_frame = 1

    def __init__(self, spi: SpiDevice, wiring: AdcWiring, clock: Clock) -> None:
        self.volts_per_count = [NOMINAL_SUPPLY_V / 65536] * wiring.sensor_count
        words = [
            _CONFIGURATION | channel << _CHANNEL_SHIFT for channel in range(wiring.sensor_count)
        ]
        self._expected_readbacks = [word & _READ_BACK_MASK for word in words]
        tx_words = words + [words[0]] * self.extra_frame_count
        self._transfer_scan = spi.prepare_message([struct.pack(">H2x", word) for word in tx_words])
        skipped_bytes = self.extra_frame_count * self.frame_bytes
        self._reply_format = struct.Struct(f">{skipped_bytes}x{2 * len(words)}H")
        for _ in range(_DUMMY_SCANS):
            self._transfer_scan()
        if self.read_counts() is None:
            raise DeviceError(self._format_detection_error(wiring.device_path))

    def read_counts(self) -> tuple[int, ...] | None:
        reply = self._reply_format.unpack(self._transfer_scan())
        readbacks = [readback & _READ_BACK_MASK for readback in reply[1::2]]
        return reply[::2] if readbacks == self._expected_readbacks else None

    def _format_detection_error(self, device_path: str) -> str:
        actual = self._reply_format.unpack(self._transfer_scan())[1] & _READ_BACK_MASK
        expected = self._expected_readbacks[0]
        remedy = "Check the chip's power and MISO, and that its chip select drives CNV."
        if actual >> 3 == (expected << 1 & _READ_BACK_MASK) >> 3:
            remedy = "The bits are shifted: lower hall.spi_hz, or shorten the wires."
        return (
            f"{device_path}: no AD7689 detected (the configuration reads back as 0x{actual:04X}, "
            f"not 0x{expected:04X}). {remedy}"
        )
