"""The spidev ioctl, decoded with the field offsets of linux/spi/spidev.h."""

import ctypes
import errno
import fcntl
import gc
import sys
from types import SimpleNamespace

import pytest

from drivers.errors import DeviceError
from drivers.linux.spi import IoctlMessage, Spidev

TRANSFER_FIELDS = {
    "tx": (0, 8), "rx": (8, 8), "len": (16, 4), "speed_hz": (20, 4), "delay": (24, 2),
    "bits": (26, 1), "cs_change": (27, 1), "rest": (28, 4),
}  # fmt: skip


@pytest.fixture
def ioctl_calls(monkeypatch):
    """Replace ioctl with a fake whose chip returns the complement of each byte."""
    recorded_calls = []

    def handle_ioctl(descriptor, request, argument):
        transfers = []
        for start in range(0, request >> 16 & 0x3FFF, 32):
            struct_bytes = argument[start : start + 32]
            transfer = {
                name: int.from_bytes(struct_bytes[offset : offset + size], sys.byteorder)
                for name, (offset, size) in TRANSFER_FIELDS.items()
            }
            sent = ctypes.string_at(transfer.pop("tx"), transfer["len"])
            ctypes.memmove(transfer.pop("rx"), bytes(b ^ 0xFF for b in sent), len(sent))
            transfers.append(transfer | {"sent": sent})
        recorded_calls.append((descriptor, request, transfers))

    monkeypatch.setattr(fcntl, "ioctl", handle_ioctl)
    return recorded_calls


def test_five_frames_are_one_call_that_raises_chip_select_after_each(ioctl_calls):
    frames = [bytes([0xC0 + 4 * n, 0, 0, 0, n]) for n in range(5)]
    message = IoctlMessage(7, frames, 10_000_000)
    gc.collect()
    assert message() == bytes(b ^ 0xFF for b in b"".join(frames))
    common = {"len": 5, "speed_hz": 10_000_000, "delay": 0, "bits": 8, "rest": 0}
    transfers = [common | {"sent": f, "cs_change": int(f is not frames[-1])} for f in frames]
    assert ioctl_calls == [(7, 0x40A06B00, transfers)]


def test_a_single_frame_does_not_leave_chip_select_low(ioctl_calls):
    IoctlMessage(7, [b"\x85\0\0\0"], 1_000_000)()
    assert ioctl_calls[0][1] == 0x40206B00
    assert ioctl_calls[0][2][0]["cs_change"] == 0


def test_frames_of_several_lengths_can_be_sent_again(ioctl_calls):
    message = IoctlMessage(7, [b"\x01\x02\x03", b"\x04"], 1_000_000)
    assert message() == message() == b"\xfe\xfd\xfc\xfb"
    assert [transfer["sent"] for transfer in ioctl_calls[1][2]] == [b"\x01\x02\x03", b"\x04"]


@pytest.fixture
def device(monkeypatch, tmp_path):
    fake = SimpleNamespace(path=tmp_path / "spidev0.0", open_path=lambda _: None, closed=[])
    fake.close = lambda: fake.closed.append(True)
    fake.path.touch()
    monkeypatch.setitem(sys.modules, "spidev", SimpleNamespace(SpiDev=lambda: fake))
    return fake


def test_mode_word_and_clock_are_always_set(device):
    Spidev(str(device.path), 0, 2_000_000)
    assert (device.mode, device.bits_per_word, device.max_speed_hz) == (0, 8, 2_000_000)


def test_a_permission_error_names_the_group(device):
    def raise_permission_error(_):
        raise OSError(errno.EACCES, "Permission denied")

    device.open_path = raise_permission_error
    with pytest.raises(DeviceError, match=r"Permission denied.*`spi` group"):
        Spidev(str(device.path), 1, 1_000_000)
    assert device.closed


def test_a_missing_device_or_package_is_named(device, monkeypatch):
    with pytest.raises(DeviceError, match="does not exist"):
        Spidev(f"{device.path}0", 1, 1_000_000)
    monkeypatch.setitem(sys.modules, "spidev", None)
    with pytest.raises(DeviceError, match="`pi` extra"):
        Spidev(str(device.path), 1, 1_000_000)
