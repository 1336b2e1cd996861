"""Reads and writes all devices of the axis, using the same drivers on either backend."""

from collections.abc import Sequence
from contextlib import ExitStack

from controller.core.commands import AxisCommand
from controller.core.signals import TickInputs, TickOutputs
from controller.realtime.backend import Backend
from controller.realtime.hardware_config import HardwareConfig
from controller.realtime.settings import LoopSettings
from controller.realtime.stage_timer import StageTimer
from controller.realtime.tick_timer import TickTiming
from controller.realtime.ultrasonic_port import UltrasonicPort
from drivers.accelerometers.chips import open_accelerometer
from drivers.adc.scanner import HallScanner
from drivers.cia402_drive.cyclic import CyclicDrive
from drivers.cia402_drive.signals import DriveCommand
from drivers.linux.can_port import CanLinkState, CanPort
from drivers.linux.spi import SpiDevice

_MIN_FRAME_BITS = 47


class HardwareInterface:
    """Inputs, commands and outputs are sequences with one item per axis. There is one axis."""

    def __init__(
        self,
        config: HardwareConfig,
        loop: LoopSettings,
        backend: Backend,
        stage_timer: StageTimer,
        exit_stack: ExitStack,
    ) -> None:
        """Open the devices. `exit_stack` closes them."""

        def open_spi(path: str, mode: int, speed_hz: int) -> SpiDevice:
            device = backend.open_spi(path, mode, speed_hz)
            exit_stack.callback(device.close)
            return device

        period_ns = loop.period_ns
        self._clock = backend.clock
        self._stage_timer = stage_timer
        self._tick_time_ns = 0
        self._scanner = HallScanner(config.hall, open_spi, backend.clock)
        self._scan_range = range(config.scans_per_tick)
        self._max_pause_ns = config.max_pause_ns
        self._ports: dict[str | None, CanPort] = {}
        for name, bitrate in config.bitrates.items():
            # A saturated bus's frames per tick, rounded up, plus one so that a backlog shrinks.
            frames_per_tick = period_ns * bitrate // (_MIN_FRAME_BITS * 10**9) + 2
            self._ports[name] = CanPort(name, backend.open_bus(name), frames_per_tick)
            exit_stack.callback(self._ports[name].close)
        self._drive_port = self._ports[config.drive.interface]
        self._master_port = self._ports.get(config.master_interface)
        self.drive = CyclicDrive(config.drive, period_ns)
        self.ultrasonic_port = UltrasonicPort(
            config.ranging, backend.gpio, backend.clock, exit_stack
        )
        self._accelerometer = None
        if config.accelerometer:
            self._accelerometer = open_accelerometer(
                config.accelerometer, open_spi, backend.clock, loop.rate_hz
            )

    @property
    def bus_error_count(self) -> int:
        return sum([port.error_count for port in self._ports.values()])

    def read_inputs(
        self, tick_timing: TickTiming, commands: Sequence[tuple[int, AxisCommand]]
    ) -> Sequence[TickInputs]:
        self._tick_time_ns = time_ns = tick_timing.time_ns
        scans = [self._scanner.read_scan() for _ in self._scan_range]
        drive_port, master_port = self._drive_port, self._master_port
        feedback, frames = self.drive.read_feedback(drive_port.read_frames(time_ns), time_ns)
        if master_port is not drive_port:
            frames = master_port.read_frames(time_ns) if master_port else []
        master_link = master_port.link_state if master_port else CanLinkState.UP
        inputs = TickInputs(
            *tick_timing,
            scans,
            feedback,
            int(drive_port.link_state),
            int(master_link),
            frames,
            commands,
            ranging=self.ultrasonic_port.reading,
        )
        self._stage_timer.start_step_stage()
        return (inputs,)

    def write_drive_commands(self, commands: Sequence[DriveCommand]) -> None:
        self._stage_timer.start_send_stage()
        (command,) = commands
        now_ns = self._clock.get_time_ns()
        # After a pause within the tick this command is stale, and the next tick stops the axis.
        if now_ns - self._tick_time_ns <= self._max_pause_ns:
            frames = self.drive.build_frames(command, self._tick_time_ns, now_ns)
            self._drive_port.send_frames(frames)
        self._stage_timer.start_auxiliary_stage()

    def read_auxiliary_inputs(self, inputs: Sequence[TickInputs]) -> Sequence[TickInputs]:
        """Add the accelerometer's samples. That takes 15% of a tick, so it follows the command."""
        if self._accelerometer is None:
            return inputs
        (axis_inputs,) = inputs
        return (axis_inputs._replace(vibration=self._accelerometer.read_burst()),)

    def write_outputs(self, outputs: Sequence[TickOutputs]) -> None:
        (axis_outputs,) = outputs
        if self._master_port and axis_outputs.master_frames:
            self._master_port.send_frames(axis_outputs.master_frames)
        self.ultrasonic_port.poll_sensors()
        self._stage_timer.start_record_stage()
