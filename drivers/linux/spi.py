"""SPI through Linux's spidev: many chip-select frames in one system call."""

import ctypes
import fcntl
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from drivers.errors import DeviceError

# struct spi_ioc_transfer: tx, rx, len, speed_hz, delay, bits_per_word, cs_change, 4 unused bytes.
_TRANSFER = struct.Struct("=QQIIHBB4x")
_SPI_IOC_MESSAGE = 0x40006B00

# The kernel's gap and overhead between frames: a five-byte frame at 10 MHz then takes 22 µs.
FRAME_GAP_NS = 18_000

SpiMessage = Callable[[], bytes]
"""Sends its frames, and returns the concatenated replies. A failed transfer raises OSError."""


class SpiDevice(Protocol):
    def prepare_message(self, frames: Sequence[bytes]) -> SpiMessage:
        """Prepare frames to be sent any number of times. Chip select rises between them."""

    def close(self) -> None: ...


SpiDeviceFactory = Callable[[str, int, int], SpiDevice]
"""Opens a device, given its path, SPI mode and clock in Hz."""


class IoctlMessage:
    """One SPI_IOC_MESSAGE. It owns the buffers whose addresses are passed to the kernel."""

    def __init__(self, descriptor: int, frames: Sequence[bytes], speed_hz: int) -> None:
        payload = b"".join(frames)
        self._descriptor = descriptor
        self._tx_buffer = ctypes.create_string_buffer(payload, len(payload))
        self._rx_buffer = ctypes.create_string_buffer(len(payload))
        self._transfers = bytearray()
        offset = 0
        for number, frame in enumerate(frames, 1):
            # On the last transfer, cs_change would mean the opposite: leave chip select low.
            cs_change = number < len(frames)
            tx_address = ctypes.addressof(self._tx_buffer) + offset
            rx_address = ctypes.addressof(self._rx_buffer) + offset
            self._transfers += _TRANSFER.pack(
                tx_address, rx_address, len(frame), speed_hz, 0, 8, cs_change
            )
            offset += len(frame)
        self._request = _SPI_IOC_MESSAGE | len(self._transfers) << 16

    def __call__(self) -> bytes:
        fcntl.ioctl(self._descriptor, self._request, self._transfers)
        return self._rx_buffer.raw


class Spidev:
    """A /dev/spidev* device. Mode and clock are always set, because the defaults suit no chip."""

    def __init__(self, path: str, mode: int, speed_hz: int) -> None:
        if not Path(path).exists():
            raise DeviceError(
                f"{path} does not exist. Enable SPI on the board (`hallservo doctor` says how) "
                "or correct the path. To try hallservo without hardware, use `run --sim`."
            )
        try:
            import spidev
        except ImportError:
            raise DeviceError(
                f"{path} needs the spidev package. Install hallservo with its `pi` extra."
            ) from None
        self._speed_hz = speed_hz
        self._device = spidev.SpiDev()
        try:
            self._device.open_path(path)
            self._device.mode = mode
            self._device.bits_per_word = 8
            self._device.max_speed_hz = speed_hz
        except OSError as error:
            self._device.close()
            raise DeviceError(
                f"{path} cannot be opened in SPI mode {mode}: {error.strerror}. Add this user to "
                "the `spi` group, and on a Pi 4 avoid SPI1, which lacks modes 1 and 3."
            ) from None

    def prepare_message(self, frames: Sequence[bytes]) -> SpiMessage:
        return IoctlMessage(self._device.fileno(), frames, self._speed_hz)

    def close(self) -> None:
        self._device.close()
