"""A simulated SPI bus with one chip. Each frame advances the clock by its transfer time."""

import os
from collections.abc import Sequence
from time import perf_counter_ns
from typing import Protocol

from drivers.linux.spi import FRAME_GAP_NS, SpiMessage
from drivers.simulated.clock import SimulatedClock


class SimulatedSpiChip(Protocol):
    modes: tuple[int, ...]
    max_speed_hz: int

    def exchange_frame(self, frame: bytes) -> bytes:
        """Return the reply to one chip-select frame, which starts at the clock's current time."""


class SimulatedSpi:
    def __init__(self, chip: SimulatedSpiChip, clock: SimulatedClock) -> None:
        self.chip = chip
        self._clock = clock
        self._speed_hz = chip.max_speed_hz
        self._misconfigured = False
        # Faults to inject.
        self.errno: int | None = None
        self.stuck_byte: int | None = None
        self.stall_ns = 0

    def open_device(self, mode: int, speed_hz: int) -> "SimulatedSpi":
        self._speed_hz = speed_hz
        self._misconfigured = mode not in self.chip.modes or speed_hz > self.chip.max_speed_hz
        return self

    def prepare_message(self, frames: Sequence[bytes]) -> SpiMessage:
        timed_frames = [
            (frame, FRAME_GAP_NS + len(frame) * 8_000_000_000 // self._speed_hz) for frame in frames
        ]

        def transfer_message() -> bytes:
            start_ns = perf_counter_ns()
            reply = self._transfer_frames(timed_frames)
            self._clock.overhead_ns += perf_counter_ns() - start_ns
            return reply

        return transfer_message

    def close(self) -> None:
        """The chip stays powered, so there is nothing to release."""

    def _transfer_frames(self, timed_frames: list[tuple[bytes, int]]) -> bytes:
        clock, exchange_frame = self._clock, self.chip.exchange_frame
        if self.stall_ns:
            clock.sleep_until(clock.time_ns + self.stall_ns)
        if self.errno is not None:
            raise OSError(self.errno, os.strerror(self.errno))
        reply = b""
        for frame, duration_ns in timed_frames:
            reply += exchange_frame(frame)
            clock.sleep_until(clock.time_ns + duration_ns)
        if self.stuck_byte is not None:
            return bytes([self.stuck_byte]) * len(reply)
        if self._misconfigured:
            # Sampling on the wrong edge shifts the reply left by one bit.
            return (int.from_bytes(reply) << 1).to_bytes(len(reply) + 1)[1:]
        return reply
