"""Driver for the Analog Devices ADXL345: three axes at 3.2 kHz, with a 10 ms FIFO."""

import math

from drivers.accelerometers.base import (
    EMPTY_BURST,
    GAP_BURST,
    READ_BIT,
    SAMPLE_BYTES,
    Accelerometer,
    AccelerometerScale,
    SampleBurst,
)
from drivers.linux.clock import Clock, sleep_for
from drivers.linux.spi import SpiDevice

SPI_MODE, MAX_SPEED_HZ = 3, 5_000_000
RATE_HZ = 3200.0
G_PER_COUNT = 3.9e-3
CHIP_ID = 0xE5
FIFO_SAMPLES = 32
MULTI_BYTE = 0x40

# Register addresses.
DEVICE_ID, RATE, POWER, FORMAT, DATA, FIFO_MODE, FIFO_STATUS = 0, 0x2C, 0x2D, 0x31, 0x32, 0x38, 0x39
# Register values.
BYPASS, STREAM, MEASURE, RATE_3200_HZ, FULL_RESOLUTION = 0x00, 0x90, 0x08, 0x0F, 0x08
RANGES = {2: 0, 4: 1, 8: 2, 16: 3}

_SETTLE_S = 0.01
# Maximum read size, in ticks of samples. Above 1, a backlog clears without one long transfer.
_READ_SIZE_FACTOR = 1.5
# The byte after the sample is FIFO_MODE, whose known value validates the frame.
_SAMPLE_FRAME = bytes([READ_BIT | MULTI_BYTE | DATA]) + bytes(SAMPLE_BYTES + 2)


class Adxl345(Accelerometer):
    scale = AccelerometerScale(RATE_HZ, G_PER_COUNT)

    def __init__(
        self, device: SpiDevice, path: str, clock: Clock, range_g: int, read_rate_hz: float
    ) -> None:
        flush_frames = [bytes([FIFO_MODE, BYPASS]), bytes([FIFO_MODE, STREAM])]
        format_frame = bytes([FORMAT, FULL_RESOLUTION | RANGES[range_g]])
        standby, measure = bytes([POWER, 0]), bytes([POWER, MEASURE])
        rate_frame = bytes([RATE, RATE_3200_HZ])
        super().__init__(device, path, [standby, format_frame, rate_frame, *flush_frames, measure])
        self._verify_chip_id("ADXL345", DEVICE_ID, CHIP_ID)
        self._configure_registers()
        samples_per_read = math.ceil(_READ_SIZE_FACTOR * RATE_HZ / read_rate_hz) + 1
        max_sample_count = min(samples_per_read, FIFO_SAMPLES)
        self._read_fifo_status = device.prepare_message([bytes([READ_BIT | FIFO_STATUS, 0])])
        # The FIFO advances only when chip select rises, so each sample needs its own frame.
        self._burst_reads = [
            device.prepare_message([_SAMPLE_FRAME] * count)
            for count in range(1, max_sample_count + 1)
        ]
        self._flush_fifo = device.prepare_message(flush_frames)
        sleep_for(clock, _SETTLE_S)
        for frame in flush_frames:
            self._exchange_frame(frame)

    def _drain_fifo(self) -> SampleBurst:
        fifo_level = self._read_fifo_status()[1] & 0x7F
        if fifo_level >= FIFO_SAMPLES:
            self._flush_fifo()
            return GAP_BURST
        if not fifo_level:
            return EMPTY_BURST
        count, length = min(fifo_level, len(self._burst_reads)), len(_SAMPLE_FRAME)
        reply = self._burst_reads[count - 1]()
        if reply[1 + SAMPLE_BYTES :: length].count(STREAM) != count:
            return GAP_BURST
        samples = b"".join(
            reply[offset : offset + SAMPLE_BYTES] for offset in range(1, len(reply), length)
        )
        return SampleBurst(samples, False, *self.scale)
