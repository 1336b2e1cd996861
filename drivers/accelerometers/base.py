"""Base class and data types of the accelerometer drivers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from drivers.errors import DeviceError
from drivers.linux.spi import SpiDevice

SAMPLE_BYTES = 6
READ_BIT = 0x80
# After this many empty reads, assume that a power loss has reset the chip's registers.
_EMPTY_READS_BEFORE_RESTART = 50


class SampleBurst(NamedTuple):
    samples: bytes = b""
    """X, Y and Z of each sample, as little-endian 16-bit counts."""
    gap: bool = False
    """Whether samples were lost before these."""
    rate_hz: float = 0.0
    g_per_count: float = 0.0


EMPTY_BURST = SampleBurst()
GAP_BURST = SampleBurst(gap=True)


class AccelerometerScale(NamedTuple):
    rate_hz: float
    g_per_count: float


class Accelerometer(ABC):
    scale: AccelerometerScale

    def __init__(self, device: SpiDevice, path: str, register_writes: Sequence[bytes]) -> None:
        """`register_writes` are (address, value) frames that start the chip with an empty FIFO."""
        self._device = device
        self._path = path
        self._register_writes = register_writes
        self._restart_chip = device.prepare_message(register_writes)
        self._empty_read_count = 0

    def read_burst(self) -> SampleBurst:
        """Return a bounded number of samples from the FIFO. Never blocks and never raises."""
        try:
            burst = self._drain_fifo()
            self._empty_read_count = 0 if burst.samples else self._empty_read_count + 1
            if self._empty_read_count and self._empty_read_count % _EMPTY_READS_BEFORE_RESTART == 0:
                self._restart_chip()
                return GAP_BURST
        except OSError:
            return GAP_BURST
        return burst

    @abstractmethod
    def _drain_fifo(self) -> SampleBurst: ...

    def _exchange_frame(self, frame: bytes) -> bytes:
        try:
            return self._device.prepare_message([frame])()
        except OSError as error:
            raise DeviceError(
                f"{self._path}: the transfer failed: {error.strerror}. Check the SPI overlay."
            ) from None

    def _read_register(self, address: int) -> int:
        return self._exchange_frame(bytes([READ_BIT | address, 0]))[1]

    def _verify_chip_id(self, name: str, address: int, expected: int) -> None:
        if (actual := self._read_register(address)) != expected:
            cause = "no response" if actual in (0x00, 0xFF) else "wrong chip"
            raise DeviceError(
                f"{self._path}: {cause}: expected an {name} with ID {expected:#04x}, but read "
                f"{actual:#04x}. Check its power and wiring, and collision.sensor.chip."
            )

    def _configure_registers(self) -> None:
        for frame in self._register_writes:
            self._exchange_frame(frame)
            if (actual := self._read_register(frame[0])) != frame[1]:
                raise DeviceError(
                    f"{self._path}: register {frame[0]:#04x} reads {actual:#04x} after "
                    f"{frame[1]:#04x} was written. Shorten the wires, or lower "
                    "collision.sensor.speed_hz."
                )
