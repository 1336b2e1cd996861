"""One tick: wait, read, compute, write, record."""

from contextlib import ExitStack

from controller.core.machine import Machine
from controller.realtime.backend import Backend, create_hardware_backend
from controller.realtime.hardware_interface import HardwareInterface
from controller.realtime.loop_hooks import HARDWARE_HOOKS, LoopHooks
from controller.realtime.messages import StartMessage
from controller.realtime.service_connection import LoopChannel, ServiceConnection
from controller.realtime.stage_timer import StageTimer
from controller.realtime.stop_port import StopPort
from controller.realtime.tick_timer import TickTimer


class ControlLoop:
    def __init__(
        self,
        start_message: StartMessage,
        channel: LoopChannel,
        exit_stack: ExitStack,
        backend: Backend,
        timer: TickTimer,
        hooks: LoopHooks = HARDWARE_HOOKS,
    ) -> None:
        """Build the machine, and open the devices on `backend`. `exit_stack` closes them."""
        settings, stage_timer = start_message.loop, StageTimer(hooks)
        self.machine = Machine([start_message.axis_config])
        self._timer = timer
        self._hardware = HardwareInterface(
            start_message.hardware, settings, backend, stage_timer, exit_stack
        )
        self._connection = ServiceConnection(
            channel,
            StopPort(start_message.stop_socket_fd, exit_stack),
            self._hardware,
            stage_timer,
            hooks,
            self.machine.get_snapshot,
            settings.rate_hz,
        )

    def run_tick(self) -> None:
        timing = self._timer.wait_for_deadline()
        inputs = self._hardware.read_inputs(timing, self._connection.receive_commands(timing))
        self._hardware.write_drive_commands(self.machine.compute_commands(inputs))
        inputs = self._hardware.read_auxiliary_inputs(inputs)
        outputs = self.machine.run_auxiliary_tasks(inputs)
        self._hardware.write_outputs(outputs)
        self._connection.send_record(inputs, outputs)

    def request_stop(self) -> None:
        """Start a controlled shutdown in the next tick. A signal handler may call this."""
        self._connection.request_stop()


def create_hardware_loop(
    start_message: StartMessage, channel: LoopChannel, exit_stack: ExitStack
) -> ControlLoop:
    backend = create_hardware_backend(start_message.loop)
    timer = TickTimer(backend.clock, start_message.loop.period_ns)
    return ControlLoop(start_message, channel, exit_stack, backend, timer)
