"""The life cycle of the loop's process, for real and for simulated hardware."""

import gc
import select
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import TypeVar

from controller.errors import USER_ERRORS
from controller.realtime import messages
from controller.realtime.channel import PipeChannel
from controller.realtime.control_loop import ControlLoop
from controller.realtime.scheduling import enable_realtime_scheduling
from controller.realtime.service_connection import LoopChannel
from controller.realtime.settings import LoopSettings
from controller.realtime.stop_signals import handle_signals

# Limits the time that one tick spends on messages from the service.
_MAX_READ_BYTES = 16_384
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)

_Start = TypeVar("_Start", bound=messages.StartMessage)
_LoopPipes = PipeChannel[messages.MessageToService, messages.MessageToLoop]


def run_loop_process(
    start_type: type[_Start], create_loop: Callable[[_Start, LoopChannel, ExitStack], ControlLoop]
) -> None:
    """Wait for a message of `start_type`, and run the loop built from it until it has closed.

    The command line holds the file descriptors of the pipes from and to the service.
    """
    channel: _LoopPipes = PipeChannel(int(sys.argv[1]), int(sys.argv[2]), _MAX_READ_BYTES)
    start_message = _wait_for_start_message(channel, start_type)
    if start_message is None:
        return
    # The handlers outlast the devices, so that a repeated signal cannot prevent the ClosedMessage.
    with ExitStack() as signal_stack:
        try:
            with ExitStack() as device_stack:
                loop = create_loop(start_message, channel, device_stack)
                signal_stack.enter_context(
                    handle_signals(_STOP_SIGNALS, lambda _: loop.request_stop())
                )
                _run_until_closed(loop, start_message.loop, channel)
        except USER_ERRORS as error:
            channel.send_message(messages.ClosedMessage(str(error)))
        else:
            channel.send_message(messages.ClosedMessage())


def _wait_for_start_message(channel: _LoopPipes, start_type: type[_Start]) -> _Start | None:
    """Return None if the service closes its pipe first."""
    while not channel.peer_closed:
        select.select([channel.read_fd], [], [])
        for message in channel.receive_messages():
            if isinstance(message, start_type):
                return message
    return None


def _run_until_closed(loop: ControlLoop, settings: LoopSettings, channel: LoopChannel) -> None:
    for warning in enable_realtime_scheduling(settings):
        channel.send_message(messages.NoticeMessage(warning))
    while not loop.machine.closed:
        loop.run_tick()
    # ruckig reports frozen objects as leaks at exit.
    gc.unfreeze()
