"""Register-level models of the IIS3DWB and the ADXL345, including FIFO overruns."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from drivers.accelerometers import adxl345, iis3dwb
from drivers.accelerometers.base import READ_BIT, SAMPLE_BYTES

AccelerationSource = Callable[[], NDArray[np.float32]]
"""Returns the acceleration in g since the previous call: a row of X, Y and Z for each sample."""


class _FifoChip:
    rate_hz: float
    _DEFAULTS: tuple[tuple[int, int], ...]
    _FIFO_DEPTH: int

    def __init__(self) -> None:
        self.source: AccelerationSource = lambda: np.empty((0, 3), np.float32)
        self.reset_chip()

    def reset_chip(self) -> None:
        self.registers = bytearray(128)
        for address, value in self._DEFAULTS:
            self.registers[address] = value
        self._fifo = bytearray()
        self._overrun = False

    @property
    def _fifo_level(self) -> int:
        return len(self._fifo) // SAMPLE_BYTES

    def _push_samples(self, counts: NDArray[np.float32], limit: int) -> None:
        self._fifo += np.minimum(np.maximum(counts, -limit), limit - 1).astype("<i2").tobytes()
        if self._fifo_level > self._FIFO_DEPTH:
            del self._fifo[: -self._FIFO_DEPTH * SAMPLE_BYTES]
            self._overrun = True

    def _pop_samples(self, count: int) -> bytes:
        samples = bytes(self._fifo[: count * SAMPLE_BYTES])
        del self._fifo[: len(samples)]
        return samples

    def _flush_fifo(self) -> None:
        self._fifo.clear()
        self._overrun = False


class SimulatedIis3dwb(_FifoChip):
    modes: tuple[int, ...] = (0, 3)
    max_speed_hz = iis3dwb.MAX_SPEED_HZ
    _DEFAULTS = ((iis3dwb.WHO_AM_I, iis3dwb.CHIP_ID), (iis3dwb.INTERFACE, 0x04))
    _FIFO_DEPTH = iis3dwb.FIFO_WORDS
    _SCALES = dict(iis3dwb.RANGES.values())  # noqa: RUF012
    # The low bits of a tag are a counter, so a driver must not compare the whole byte.
    _TAGS = bytes(iis3dwb.ACCELERATION_TAG << 3 | word % 4 << 1 for word in range(1024))

    def __init__(self, trim: int = 0) -> None:
        self._trim = trim
        self.rate_hz = iis3dwb.NOMINAL_RATE_HZ * (1 + iis3dwb.TRIM_STEP * trim)
        super().__init__()

    def reset_chip(self) -> None:
        super().reset_chip()
        self.registers[iis3dwb.RATE_TRIM] = self._trim & 0xFF

    def exchange_frame(self, frame: bytes) -> bytes:
        address, registers = frame[0] & ~READ_BIT, self.registers
        if address == iis3dwb.FIFO_DATA:
            return self._read_fifo_words(len(frame) - 1)
        self._acquire_samples()
        if not frame[0] & READ_BIT:
            self._write_register(address, frame[1])
            return bytes(len(frame))
        flags = self._fifo_level >> 8 | (iis3dwb.OVERRUN_BITS if self._overrun else 0)
        registers[iis3dwb.FIFO_STATUS : iis3dwb.FIFO_STATUS + 2] = self._fifo_level & 0xFF, flags
        return b"\0" + registers[address : address + len(frame) - 1]

    def _acquire_samples(self) -> None:
        registers, acceleration_g = self.registers, self.source()
        g_per_count = self._SCALES.get(registers[iis3dwb.CONTROL])
        batching = registers[iis3dwb.FIFO_BATCH] == iis3dwb.BATCH_ALL
        if g_per_count and batching and registers[iis3dwb.FIFO_MODE] == iis3dwb.CONTINUOUS:
            self._push_samples(np.rint(acceleration_g / g_per_count), 1 << 15)

    def _write_register(self, address: int, value: int) -> None:
        if address == iis3dwb.INTERFACE and value & iis3dwb.RESET:
            self.reset_chip()
            return
        self.registers[address] = value
        if address == iis3dwb.FIFO_MODE and value == iis3dwb.BYPASS:
            self._flush_fifo()

    def _read_fifo_words(self, length: int) -> bytes:
        samples = self._pop_samples(length // iis3dwb.WORD_BYTES)
        count = len(samples) // SAMPLE_BYTES
        words = bytearray(count * iis3dwb.WORD_BYTES)
        words[:: iis3dwb.WORD_BYTES] = self._TAGS[:count]
        for offset in range(SAMPLE_BYTES):
            words[1 + offset :: iis3dwb.WORD_BYTES] = samples[offset::SAMPLE_BYTES]
        self._overrun = False
        return b"\0" + words.ljust(length, b"\0")


class SimulatedAdxl345(_FifoChip):
    modes: tuple[int, ...] = (adxl345.SPI_MODE,)
    max_speed_hz = adxl345.MAX_SPEED_HZ
    rate_hz = adxl345.RATE_HZ
    _DEFAULTS = ((adxl345.DEVICE_ID, adxl345.CHIP_ID), (adxl345.RATE, 0x0A))
    _FIFO_DEPTH = adxl345.FIFO_SAMPLES

    def exchange_frame(self, frame: bytes) -> bytes:
        address, registers = frame[0] & 0x3F, self.registers
        if address != adxl345.DATA:
            self._acquire_samples()
        if not frame[0] & READ_BIT:
            registers[address] = frame[1]
            if address == adxl345.FIFO_MODE and frame[1] == adxl345.BYPASS:
                self._flush_fifo()
            return bytes(len(frame))
        registers[adxl345.FIFO_STATUS] = self._fifo_level
        if address == adxl345.DATA and self._fifo_level:
            registers[address : address + SAMPLE_BYTES] = self._pop_samples(1)
        if frame[0] & adxl345.MULTI_BYTE:
            return b"\0" + registers[address : address + len(frame) - 1]
        return b"\0" + registers[address : address + 1] * (len(frame) - 1)

    def _acquire_samples(self) -> None:
        registers, acceleration_g = self.registers, self.source()
        addresses = (adxl345.POWER, adxl345.RATE, adxl345.FIFO_MODE)
        configuration = [registers[address] for address in addresses]
        if configuration == [adxl345.MEASURE, adxl345.RATE_3200_HZ, adxl345.STREAM]:
            # At 3200 Hz the least significant bit is always zero.
            counts = 2 * np.rint(acceleration_g / (2 * adxl345.G_PER_COUNT))
            self._push_samples(counts, 512 << (registers[adxl345.FORMAT] & 3))
