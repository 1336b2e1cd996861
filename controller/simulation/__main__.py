"""The entry point of the loop's process on the simulated rig."""

from controller.realtime.process import run_loop_process
from controller.simulation.control_loop import SimulatedStartMessage, create_paced_loop

run_loop_process(SimulatedStartMessage, create_paced_loop)
