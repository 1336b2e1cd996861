"""Starts the loop in a separate process."""

import os
import subprocess
import sys
from contextlib import ExitStack

from controller.config.hardware_config import build_hardware_config
from controller.config.settings import Settings
from controller.core.axis_config import AxisConfig
from controller.realtime import messages
from controller.realtime.channel import PipeChannel, create_pipe
from controller.service.instance_lock import acquire_drive_lock
from controller.simulation.control_loop import SimulatedStartMessage

_READ_BUFFER_BYTES = 1 << 18
# Longer than any braking ramp or quick stop, so a loop that is still running has hung.
_EXIT_TIMEOUT_S = 10.0

ServiceChannel = PipeChannel[messages.MessageToLoop, messages.MessageToService]


def start_loop_process(
    settings: Settings, axis_config: AxisConfig, stop_socket_fd: int | None, exit_stack: ExitStack
) -> tuple[ServiceChannel, int]:
    """Return the channel to the new process, and its id. `exit_stack` stops the process."""
    loop_inputs = (settings.loop, build_hardware_config(settings), axis_config)
    start_message: messages.StartMessage
    if settings.simulated:
        module_name, lock_fds = "controller.simulation", []
        start_message = SimulatedStartMessage(*loop_inputs, settings, stop_socket_fd=stop_socket_fd)
    else:
        # The loop inherits the lock, so that it is held until the loop has stopped the stage.
        module_name, lock_fds = "controller.realtime", [acquire_drive_lock(settings, exit_stack)]
        start_message = messages.StartMessage(*loop_inputs, stop_socket_fd=stop_socket_fd)
    socket_fds = [] if stop_socket_fd is None else [stop_socket_fd]
    loop_reader, writer = create_pipe()
    reader, loop_writer = create_pipe()
    process = subprocess.Popen(
        # -P prevents a `models` or `tools` in the working directory from shadowing the packages.
        [sys.executable, "-P", "-m", module_name, str(loop_reader), str(loop_writer)],
        pass_fds=(loop_reader, loop_writer, *lock_fds, *socket_fds),
        stdin=subprocess.DEVNULL,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        # Ctrl-Z must not suspend the loop. It stops on a command, or when its pipe closes.
        start_new_session=True,
    )
    os.close(loop_reader)
    os.close(loop_writer)
    channel: ServiceChannel = PipeChannel(reader, writer, _READ_BUFFER_BYTES)

    def stop_process() -> None:
        channel.close()
        try:
            process.wait(_EXIT_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()

    exit_stack.callback(stop_process)
    channel.send_message(start_message)
    return channel, process.pid
