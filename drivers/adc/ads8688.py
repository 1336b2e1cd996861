"""Driver for the ADS8688: 8 channels of 16 bits, each sample tagged with its channel and range."""

import struct

from drivers.adc.base import Adc, AdcWiring
from drivers.errors import DeviceError
from drivers.linux.clock import Clock, sleep_for
from drivers.linux.spi import SpiDevice

SPI_MODE = 1
FRAME_BYTES = 5
RESET, SELECT_CHANNEL = 0x85, 0xC0
SCAN_REGISTER, FORMAT_REGISTER, RANGE_REGISTER = 0x01, 0x03, 0x05
TAGGED_FORMAT = 3
SENSOR_RANGE, SUPPLY_RANGE = 0x06, 0x05
INPUT_RANGES_V = {
    0: (-10.24, 10.24),
    1: (-5.12, 5.12),
    2: (-2.56, 2.56),
    5: (0, 10.24),
    6: (0, 5.12),
}
_SETTLE_S = 0.02


def encode_tag(channel: int, device_id: int, range_code: int) -> int:
    return channel << 4 | device_id << 2 | range_code >> 1


class Ads8688(Adc):
    spi_mode = SPI_MODE
    default_hz = 10_000_000
    max_hz = 17_000_000
    frame_bytes = FRAME_BYTES
    ratiometric = False

    def __init__(self, spi: SpiDevice, wiring: AdcWiring, clock: Clock) -> None:
        self._spi = spi
        self._device_path = wiring.device_path
        device_id = wiring.chip_index % 4
        ranges = [SENSOR_RANGE] * wiring.sensor_count + [SUPPLY_RANGE] * wiring.has_supply_channel
        self.volts_per_count = [INPUT_RANGES_V[code][1] / 65536 for code in ranges]
        self._registers = {FORMAT_REGISTER: device_id << 6 | TAGGED_FORMAT}
        self._registers |= {RANGE_REGISTER + channel: code for channel, code in enumerate(ranges)}
        self._expected_tags = tuple(
            encode_tag(channel, device_id, code) for channel, code in enumerate(ranges)
        )
        self._reply_format = struct.Struct(">" + "2xHB" * len(ranges))
        # A command selects the next frame's channel, so the last one prepares the next scan.
        next_channels = [*range(1, len(ranges)), 0]
        select_frames = [self._build_select_frame(channel) for channel in next_channels]
        self._transfer_scan = spi.prepare_message(select_frames)
        writes = [bytes([address << 1 | 1, value, 0]) for address, value in self._registers.items()]
        self._write_configuration = spi.prepare_message([*writes, self._build_select_frame(0)])
        self._initialise_chip(clock)

    def read_counts(self) -> tuple[int, ...] | None:
        reply = self._reply_format.unpack(self._transfer_scan())
        if reply[1::2] == self._expected_tags:
            return reply[::2]
        # A brown-out clears the registers, and a glitch shifts the sequence. This fixes both.
        self._write_configuration()
        return None

    @staticmethod
    def _build_select_frame(channel: int) -> bytes:
        return bytes([SELECT_CHANNEL + 4 * channel]).ljust(FRAME_BYTES, b"\0")

    def _initialise_chip(self, clock: Clock) -> None:
        self._spi.prepare_message([bytes([RESET, 0, 0, 0])])()
        sleep_for(clock, _SETTLE_S)
        # The reset values are 0xFF and 0x00, so this detects MISO stuck at either level.
        self._verify_registers({SCAN_REGISTER: 0xFF, RANGE_REGISTER: 0x00})
        self._write_configuration()
        self._verify_registers(self._registers)
        self._spi.prepare_message([self._build_select_frame(0)])()

    def _verify_registers(self, expected: dict[int, int]) -> None:
        replies = self._spi.prepare_message([bytes([address << 1, 0, 0]) for address in expected])()
        for (address, value), actual in zip(expected.items(), replies[2::3], strict=True):
            if actual == value:
                continue
            remedy = "Check the chip's power, its chip select and MISO, and that RST/PD is high."
            if actual and actual == value << 1 & 0xFF:
                remedy = "The bits are shifted: lower hall.spi_hz, or use a bus that has mode 1."
            raise DeviceError(
                f"{self._device_path}: no ADS8688 detected (register 0x{address:02X} reads "
                f"0x{actual:02X}, not 0x{value:02X}). {remedy}"
            )
