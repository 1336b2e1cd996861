"""The entry point of the loop's process on real hardware."""

from controller.realtime.control_loop import create_hardware_loop
from controller.realtime.messages import StartMessage
from controller.realtime.process import run_loop_process

run_loop_process(StartMessage, create_hardware_loop)
