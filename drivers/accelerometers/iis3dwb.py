"""Driver for the ST IIS3DWB: three axes at 26.7 kHz, with a 19 ms FIFO."""

import math

from drivers.accelerometers.base import (
    EMPTY_BURST,
    GAP_BURST,
    READ_BIT,
    Accelerometer,
    AccelerometerScale,
    SampleBurst,
)
from drivers.errors import DeviceError
from drivers.linux.clock import Clock, sleep_for
from drivers.linux.spi import SpiDevice

SPI_MODE, MAX_SPEED_HZ = 0, 10_000_000
NOMINAL_RATE_HZ = 26_667.0
TRIM_STEP = 0.0015
CHIP_ID = 0x7B
FIFO_WORDS = 512
WORD_BYTES = 7
ACCELERATION_TAG = 2

# Register addresses.
FIFO_BATCH, FIFO_MODE, WHO_AM_I, CONTROL, INTERFACE, BUSES = 0x09, 0x0A, 0x0F, 0x10, 0x12, 0x13
FIFO_STATUS, RATE_TRIM, FIFO_DATA = 0x3A, 0x63, 0x78
# Register values.
BYPASS, CONTINUOUS, BATCH_ALL, RESET = 0x00, 0x06, 0x0A, 0x01
OVERRUN_BITS = 0x48
RANGES = {2: (0xA0, 0.061e-3), 4: (0xA8, 0.122e-3), 8: (0xAC, 0.244e-3), 16: (0xA4, 0.488e-3)}
"""For each range in g: the CONTROL value that starts the chip, and the g per count."""

_SETTLE_S = 0.01
# Maximum read size, in ticks of samples. Above 1, a backlog clears without one long transfer.
_READ_SIZE_FACTOR = 1.5
_TAG_SENSOR_IDS = bytes(tag >> 3 for tag in range(256))


class Iis3dwb(Accelerometer):
    def __init__(
        self, device: SpiDevice, path: str, clock: Clock, range_g: int, read_rate_hz: float
    ) -> None:
        control_value, g_per_count = RANGES[range_g]
        flush_frames = [bytes([FIFO_MODE, BYPASS]), bytes([FIFO_MODE, CONTINUOUS])]
        interface_frames = [
            bytes([INTERFACE, 0x44]),
            bytes([BUSES, 0x04]),
            bytes([FIFO_BATCH, BATCH_ALL]),
        ]
        start_frame = bytes([CONTROL, control_value])
        super().__init__(device, path, [*interface_frames, *flush_frames, start_frame])
        sleep_for(clock, _SETTLE_S)
        self._verify_chip_id("IIS3DWB", WHO_AM_I, CHIP_ID)
        self._exchange_frame(bytes([INTERFACE, RESET]))
        sleep_for(clock, _SETTLE_S)
        if self._read_register(INTERFACE) & RESET:
            raise DeviceError(f"{path}: the IIS3DWB's reset timed out. Check its supply.")
        self._configure_registers()
        trim = int.from_bytes([self._read_register(RATE_TRIM)], signed=True)
        self.scale = AccelerometerScale(NOMINAL_RATE_HZ * (1 + TRIM_STEP * trim), g_per_count)
        words_per_read = math.ceil(_READ_SIZE_FACTOR * self.scale.rate_hz / read_rate_hz)
        max_word_count = min(words_per_read, FIFO_WORDS)
        self._read_fifo_status = device.prepare_message([bytes([READ_BIT | FIFO_STATUS, 0, 0])])
        self._burst_reads = [
            device.prepare_message([bytes([READ_BIT | FIFO_DATA]) + bytes(WORD_BYTES * word_count)])
            for word_count in range(max_word_count + 1)
        ]
        self._flush_fifo = device.prepare_message(flush_frames)
        sleep_for(clock, _SETTLE_S)
        for frame in flush_frames:
            self._exchange_frame(frame)

    def _drain_fifo(self) -> SampleBurst:
        _, level_low_byte, flags = self._read_fifo_status()
        if flags & OVERRUN_BITS:
            # The oldest sample is 19 ms old, and reading the backlog would delay every alarm.
            self._flush_fifo()
            return GAP_BURST
        count = min(level_low_byte | (flags & 3) << 8, len(self._burst_reads) - 1)
        if not count:
            return EMPTY_BURST
        words = bytearray(self._burst_reads[count]())
        del words[0]
        if words[::WORD_BYTES].translate(_TAG_SENSOR_IDS).count(ACCELERATION_TAG) != count:
            return GAP_BURST
        del words[::WORD_BYTES]
        return SampleBurst(bytes(words), False, *self.scale)
