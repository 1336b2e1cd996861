"""Connects the service to a loop: in a second process in real time, or in-process in lockstep."""

import os
import select
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from controller.client.stop_protocol import STOP_SOCKET_FILE_NAME
from controller.config.conflicts import find_conflicts
from controller.config.hardware_config import build_hardware_config
from controller.config.settings import Settings
from controller.core import commands
from controller.errors import HallservoError
from controller.realtime import messages
from controller.realtime.channel import LocalChannel
from controller.realtime.control_loop import ControlLoop
from controller.service.drive_manager import DriveManager
from controller.service.heartbeat import run_heartbeat_thread
from controller.service.log import Logger, create_null_logger
from controller.service.loop_connection import LoopConnection
from controller.service.loop_process import start_loop_process
from controller.service.ranging_store import RangingCalibrationStore
from controller.service.runtime_socket import bind_runtime_socket
from controller.service.startup import build_axis_config, load_drive_description
from controller.service.state_change_logger import StateChangeLogger
from controller.simulation.control_loop import create_simulated_loop
from controller.simulation.simulation import Simulation, create_simulation
from controller.storage.parameters import save_parameters
from drivers.linux.clock import MonotonicClock
from models.position.model import PositionModel

# Allows for a slow board to import the libraries.
_START_TIMEOUT_S = 60.0
_STOP_TIMEOUT_S = 10.0
# The service normally polls, because waking it with each record would cost the loop time.
_POLL_INTERVAL_S = 0.01


class AxisSession:
    def __init__(
        self,
        settings: Settings,
        model: PositionModel | None,
        exit_stack: ExitStack,
        realtime: bool,
        simulation: Simulation | None,
        state_directory: Path | None,
        runtime_directory: Path | None,
        log: Logger,
    ) -> None:
        self.axis_config = build_axis_config(settings, model, state_directory)
        self.state_directory = state_directory
        self.log = log
        self.exit_stack = exit_stack
        """Releases the session's resources when it ends."""
        self.wakeup_fds: list[int] = []
        """File descriptors that wake the service when they become readable."""
        self.relaying_frames = False
        """A gateway client is connected, so the service wakes for every message from the loop."""
        self.simulation: Simulation | None = None
        """Set in lockstep only."""
        self.loop: ControlLoop | None = None
        """Set in lockstep only."""
        self.loop_pid = os.getpid()
        device_description = load_drive_description(settings)
        self._stop_socket_fd: int | None = None
        if runtime_directory:
            path = runtime_directory / STOP_SOCKET_FILE_NAME
            self._stop_socket_fd = bind_runtime_socket(path, socket.SOCK_DGRAM, exit_stack).fileno()
        if realtime or not settings.simulated:
            self.connection = self._start_realtime_loop(settings)
        else:
            simulation = simulation or create_simulation(settings)
            self.connection = self._start_lockstep_loop(settings, simulation)
        self.drive_manager = DriveManager(self.connection, settings, device_description, log)
        self.ranging_store = RangingCalibrationStore(
            self.connection, self.axis_config.ranging, state_directory, settings.rig, log
        )
        exit_stack.callback(self.ranging_store.close)
        self.connection.add_subscriber(messages.TickRecord, StateChangeLogger(log))
        self.connection.add_subscriber(
            messages.NoticeMessage, lambda notice: log.warning(notice.text)
        )
        self.connection.add_subscriber(messages.StoreRequest, self._handle_store_request)

    @property
    def settings(self) -> Settings:
        return self.drive_manager.settings

    @property
    def travel_mm(self) -> tuple[float, float]:
        """The software limits under the current settings, in the model's coordinates."""
        return replace(self.axis_config.parameters, limits=self.settings.limits).travel_mm

    def start_axis(self) -> None:
        if not self.connection.wait_until(lambda: self.connection.started, _START_TIMEOUT_S):
            raise HallservoError(
                f"The loop did not start within {_START_TIMEOUT_S:g} s. "
                "Check the board's load and memory."
            )
        self.drive_manager.connect_drive()

    def wait_until(self, condition: Callable[[], object], timeout_s: float) -> bool:
        """Process events and reconnect the drive until `condition` holds. False on timeout."""

        def poll_condition() -> object:
            self.drive_manager.reconnect_if_needed()
            return condition()

        return self.connection.wait_until(poll_condition, timeout_s)

    def run_for(self, duration_s: float) -> None:
        self.wait_until(lambda: False, duration_s)

    def close(self) -> None:
        self.connection.send_command(commands.ShutdownAxis())
        with suppress(HallservoError):
            self.connection.wait_until(lambda: False, _STOP_TIMEOUT_S)

    def _start_lockstep_loop(self, settings: Settings, simulation: Simulation) -> LoopConnection:
        to_loop: list[messages.MessageToLoop] = []
        to_service: list[messages.MessageToService] = []
        self.simulation = simulation
        start_message = messages.StartMessage(
            settings.loop,
            build_hardware_config(settings),
            self.axis_config,
            stop_socket_fd=self._stop_socket_fd,
        )
        self.loop = loop = create_simulated_loop(
            start_message, LocalChannel(to_service, to_loop), self.exit_stack, simulation
        )

        def run_tick() -> None:
            to_loop.append(messages.ServiceHeartbeat())
            loop.run_tick()
            if loop.machine.closed:
                to_service.append(messages.ClosedMessage())

        return LoopConnection(LocalChannel(to_loop, to_service), simulation.clock, run_tick)

    def _start_realtime_loop(self, settings: Settings) -> LoopConnection:
        channel, self.loop_pid = start_loop_process(
            settings, self.axis_config, self._stop_socket_fd, self.exit_stack
        )

        def wait_for_input() -> None:
            wake_on_message = self.drive_manager.configuring or self.relaying_frames
            read_fds = [*self.wakeup_fds, channel.read_fd] if wake_on_message else self.wakeup_fds
            select.select(read_fds, [], [], _POLL_INTERVAL_S)

        connection = LoopConnection(channel, MonotonicClock(), wait_for_input)
        self.exit_stack.enter_context(run_heartbeat_thread(connection))
        return connection

    def _handle_store_request(self, message: messages.StoreRequest) -> None:
        try:
            if self.state_directory is None:
                raise HallservoError("This run has no state directory.")
            save_parameters(self.state_directory, message.values)
        except HallservoError as error:
            self.log.error("parameters not stored", reason=str(error))
            self.connection.send_command(commands.StoreResult(succeeded=False))
        else:
            self.connection.send_command(commands.StoreResult(succeeded=True))


@contextmanager
def open_session(
    settings: Settings,
    model: PositionModel | None,
    *,
    realtime: bool = False,
    simulation: Simulation | None = None,
    state_directory: Path | None = None,
    runtime_directory: Path | None = None,
    log: Logger | None = None,
    prepare: Callable[[AxisSession], None] | None = None,
) -> Iterator[AxisSession]:
    """Yield a running, disabled axis with a configured drive. On exit, shut it down under control.

    Hardware always runs in real time. The simulator runs in lockstep, on `simulation` if given,
    unless `realtime` is set. `prepare` may add subscribers before the first tick. With a
    `runtime_directory`, the loop serves the stop socket there.
    """
    for key, error_message in find_conflicts(settings):
        raise HallservoError(f"{key} {error_message}")
    log = log or create_null_logger()
    with ExitStack() as exit_stack:
        session = AxisSession(
            settings,
            model,
            exit_stack,
            realtime,
            simulation,
            state_directory,
            runtime_directory,
            log,
        )
        try:
            if prepare:
                prepare(session)
            session.start_axis()
            yield session
        finally:
            session.close()
