"""Builds the control loop on a simulated rig."""

from contextlib import ExitStack
from dataclasses import dataclass

from controller.realtime.backend import create_hardware_backend
from controller.realtime.control_loop import ControlLoop
from controller.realtime.loop_hooks import LoopHooks
from controller.realtime.messages import StartMessage
from controller.realtime.service_connection import LoopChannel
from controller.realtime.tick_timer import TickTimer
from controller.simulation.backend import create_simulated_backend
from controller.simulation.gateway_bridge import GatewayBridge
from controller.simulation.rig_settings import RigSettings
from controller.simulation.simulation import Simulation, create_simulation
from controller.simulation.tick_timer import SimulatedTickTimer


@dataclass(frozen=True, slots=True)
class SimulatedStartMessage(StartMessage):
    """Starts a loop process that builds its own simulation from `rig`."""

    rig: RigSettings


def create_simulated_loop(
    start_message: StartMessage,
    channel: LoopChannel,
    exit_stack: ExitStack,
    simulation: Simulation,
    pacing_timer: TickTimer | None = None,
) -> ControlLoop:
    """Without a `pacing_timer` the loop never sleeps, and does not serve the slcan gateway."""
    timer = SimulatedTickTimer(simulation, start_message.loop.period_ns, pacing_timer)
    clock, bridge = simulation.clock, GatewayBridge(channel)
    hooks = LoopHooks(
        clock.read_net_counter_ns, clock.pop_overhead_ns, timer.get_true_mm, bridge.send_to_bus
    )
    if pacing_timer is None:
        hooks = hooks._replace(get_service_time_ns=clock.get_time_ns)
    backend = create_simulated_backend(simulation)
    loop = ControlLoop(start_message, channel, exit_stack, backend, timer, hooks)
    if pacing_timer and (master_interface := start_message.hardware.master_interface):
        bridge.connect_bus(simulation.can_buses[master_interface])
    return loop


def create_paced_loop(
    start_message: SimulatedStartMessage, channel: LoopChannel, exit_stack: ExitStack
) -> ControlLoop:
    """Build a simulation, and a loop that runs it in real time."""
    settings = start_message.loop
    pacing_timer = TickTimer(create_hardware_backend(settings).clock, settings.period_ns)
    simulation = create_simulation(start_message.rig)
    return create_simulated_loop(start_message, channel, exit_stack, simulation, pacing_timer)
