"""The simulated drive, stage and ADCs, in a separate process behind the real kernel drivers.

The drive is on the CAN interface far0, and the ADCs are behind bench_spi. They share one stage.
"""

import gc
import multiprocessing
import os
import select
import struct
import time
from collections import deque
from contextlib import suppress

import can

from controller.simulation.simulation import create_simulation
from drivers.linux.can_port import convert_to_frame, convert_to_message, create_socketcan_factory

# Above the loop's priority, because real hardware is never preempted by the loop.
PRIORITY = 48
POLL_TIMEOUT_S = 0.02
# Simulating this far ahead sends the drive's reply immediately, which saves an emulated wake-up.
REPLY_LOOKAHEAD_NS = 600_000
SPI_HEADER = struct.Struct("<BBI")


class RigServer:
    def __init__(self, settings):
        self.simulation = simulation = create_simulation(settings)
        self.frames = deque(maxlen=2000)
        """The frames that the drive has received: (time_ns, can_id, data)."""
        self.spi_configs = set()
        self.spi_stalled = False
        self._simulated_bus = simulation.can_buses[settings.drive.interface]
        self._simulated_bus.listeners.append(self._send_frame)
        self._bus = create_socketcan_factory("far0")()
        self._spi_relay_fd = os.open("/dev/bench-spi", os.O_RDWR)
        # The drive applies a force at a tick's start, so its clock is aligned to the loop's ticks.
        period_ns = settings.loop.period_ns
        self._epoch_ns = time.monotonic_ns() // period_ns * period_ns

    def serve_forever(self, control_pipe):
        # The loop waits for each SPI reply, so a garbage collection here would stall it.
        gc.disable()
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(PRIORITY))
        while True:
            sources = [self._bus, control_pipe] + [self._spi_relay_fd] * (not self.spi_stalled)
            ready = select.select(sources, [], [], POLL_TIMEOUT_S)[0]
            now_ns = time.monotonic_ns() - self._epoch_ns
            self.simulation.clock.sleep_until(now_ns)
            if self._spi_relay_fd in ready:
                request = os.read(self._spi_relay_fd, 4096)
                os.write(self._spi_relay_fd, self._handle_spi_request(request))
            if self._bus in ready:
                frame = convert_to_frame(self._bus.recv(0))
                self.frames.append((self.simulation.clock.time_ns, *frame))
                self._simulated_bus.send_frame(frame, self._send_frame)
                self.simulation.clock.sleep_until(now_ns + REPLY_LOOKAHEAD_NS)
            if control_pipe in ready:
                method, *arguments = control_pipe.recv()
                control_pipe.send(getattr(self, method)(*arguments))

    def get_state(self):
        stage, drive = self.simulation.stage, self.simulation.drive
        return {
            "time_ns": self.simulation.clock.time_ns,
            "position_mm": stage.position_mm,
            "velocity_mm_s": stage.velocity_mm_s,
            "hit_hard_stop": stage.hit_hard_stop,
            "drive": drive.state,
            "watchdog_expired_ns": drive.watchdog_expired_ns,
            "spi_configs": self.spi_configs,
        }

    def get_received_frames(self):
        """This stalls the rig for milliseconds, so do not call it while the axis is enabled."""
        return list(self.frames)

    def clear_frames(self):
        self.frames.clear()

    def fail_spi(self, errno):
        self.simulation.spi["/dev/spidev0.0"].errno = errno

    def set_spi_stalled(self, stalled):
        self.spi_stalled = stalled

    def _send_frame(self, frame):
        with suppress(can.CanError):
            self._bus.send(convert_to_message(frame))

    def _handle_spi_request(self, request):
        chip_select, mode, speed_hz = SPI_HEADER.unpack_from(request)
        frames, remaining = [b""], request[SPI_HEADER.size :]
        while remaining:
            length, deselects = remaining[:2]
            frames[-1] += remaining[2 : 2 + length]
            frames += [b""] * deselects
            remaining = remaining[2 + length :]
        self.spi_configs.add((chip_select, mode, speed_hz))
        chip = self.simulation.open_spi(f"/dev/spidev0.{chip_select}", mode, speed_hz)
        try:
            # A frame ends only when chip select rises, so the last entry has not begun.
            return b"\0" + chip.prepare_message(frames[:-1])()
        except OSError as error:
            return bytes([error.errno])


class RigProxy:
    """Starts a RigServer in a child process, and forwards method calls to it by name."""

    def __init__(self, settings):
        self._pipe, child_pipe = multiprocessing.Pipe()
        self._process = multiprocessing.Process(
            target=lambda: RigServer(settings).serve_forever(child_pipe)
        )
        self._process.start()
        child_pipe.close()
        self.get_state()

    def __getattr__(self, method):
        def call_method(*arguments):
            self._pipe.send((method, *arguments))
            return self._pipe.recv()

        return call_method

    def close(self):
        self._process.kill()
        self._process.join()
