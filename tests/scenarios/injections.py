"""Fault injections for each servo fault, on an axis that a master has enabled."""

import errno
import math
import struct
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from controller.core.commands import ShutdownAxis
from controller.core.faults import Fault
from models.plant.hall_array import FieldDrift
from models.plant.stage import Obstacle
from tests.scenarios.harness import NODE_ID


class FaultInjection(NamedTuple):
    fault: Fault
    inject: Callable
    overrides: dict | None = None
    """Overrides of the reference rig's settings."""
    timeout_s: float = 0.1
    """The fault is latched within this time."""
    stop_method: str = "brakes"
    """`brakes`: closed-loop stop. `drive`: quick stop. `coasts`: no command takes effect."""


def pause_loop(axis, duration_s):
    """Advance the simulation by `duration_s` without running any tick."""
    axis.simulation.clock.sleep_until(axis.now_ns + round(duration_s * 1e9))


def get_adc_spi_device(axis):
    return axis.simulation.spi[axis.session.settings.hall.chips[0].device]


def make_attribute_setter(get_target, name, value):
    return lambda axis: setattr(get_target(axis), name, value)


def get_drive_adapter(axis):
    return axis.drive_adapter


def get_master_adapter(axis):
    return axis.simulation.adapters[axis.session.settings.master.interface]


def drop_all_frames(axis):
    axis.simulation.can_buses[axis.session.settings.drive.interface].loss_probability = 1.0


def restart_drive(axis):
    axis.drive.disconnect_power()
    axis.drive.connect_power()


def disable_drive(axis):
    axis.drive.node.dictionary[0x604000] = 0
    axis.drive.handle_write([0x604000], by_pdo=False)
    # Ignore later controlwords, as a drive does while its enable input is off.
    axis.drive.handle_write = lambda keys, by_pdo: None


def make_controller_fault(compute_force):
    def inject_fault(axis):
        position_controller = axis.core_axis.motion_control._position_controller
        position_controller.compute_force = lambda *_: compute_force()

    return inject_fault


def inject_jam(axis):
    axis.connection.wait_until(lambda: abs(axis.connection.status.demand_mm_s) > 1, 0.03)
    direction = 1 if axis.connection.status.demand_mm_s >= 0 else -1
    axis.stage.obstacle = Obstacle(axis.stage.motor_mm + 0.05 * direction, direction, 2e5)


def make_disturbance(force_n, duration_s):
    def inject_fault(axis):
        axis.stage.advance_time()
        axis.stage.disturbance_n = force_n

        def release_force():
            axis.stage.advance_time()
            axis.stage.disturbance_n = 0.0

        axis.simulation.clock.schedule_at(axis.now_ns + round(duration_s * 1e9), release_force)

    return inject_fault


def inject_high_friction(axis):
    axis.stage.advance_time()
    axis.stage.settings = replace(axis.stage.settings, friction_n=1.6)


def inject_overtravel(axis):
    axis.wait_until(lambda: axis.stage.position_mm > 10.99, 0.5)
    axis.run_for(0.05)
    make_disturbance(4.2, 0.02)(axis)


def make_drive_override(**overrides):
    def inject_fault(axis):
        axis.drive.settings = replace(axis.drive.settings, **overrides)

    return inject_fault


def swap_wires(axis):
    wiring = axis.simulation.sensors.wiring
    wiring[1], wiring[4] = wiring[4], wiring[1]


def stop_heartbeat(axis):
    axis.write_object(0x1016, 127 << 16 | 30, subindex=1)
    axis.send_frame(0x700 + 127, [5])


def stop_guarding(axis):
    axis.write_object(0x100C, 10)
    axis.write_object(0x100D, 3)
    axis.master.send_message(0x700 + NODE_ID, b"", remote=True)


def stop_rpdo(axis):
    axis.write_object(0x1400, 20, subindex=5)
    axis.send_frame(0, [1, NODE_ID])
    axis.send_frame(0x200 + NODE_ID, struct.pack("<H", 0x0F))


def make_nmt_command(command, node_id):
    return lambda axis: axis.send_frame(0, [command, node_id])


INJECTIONS = {
    "controller exception": FaultInjection(
        Fault.SOFTWARE, make_controller_fault(lambda: 1 / 0), stop_method="drive"
    ),
    "NaN force": FaultInjection(
        Fault.SOFTWARE, make_controller_fault(lambda: math.nan), stop_method="drive"
    ),
    "loop pause": FaultInjection(
        Fault.LOOP_PAUSED, lambda axis: pause_loop(axis, 0.05), stop_method="coasts"
    ),
    "SPI stall": FaultInjection(
        Fault.LOOP_PAUSED,
        make_attribute_setter(get_adc_spi_device, "stall_ns", 8_000_000),
        stop_method="coasts",
    ),
    "loop overload": FaultInjection(
        Fault.LOOP_OVERLOADED,
        make_attribute_setter(get_adc_spi_device, "stall_ns", 450_000),
        timeout_s=0.3,
    ),
    "service exit": FaultInjection(
        Fault.HOST_LOST, lambda axis: axis.connection.send_command(ShutdownAxis(host_lost=True))
    ),
    "link down": FaultInjection(
        Fault.DRIVE_BUS_DOWN,
        make_attribute_setter(get_drive_adapter, "errno", errno.ENETDOWN),
        stop_method="coasts",
    ),
    "adapter unplugged": FaultInjection(
        Fault.DRIVE_BUS_DOWN,
        make_attribute_setter(get_drive_adapter, "errno", errno.ENXIO),
        stop_method="coasts",
    ),
    "transmit queue full": FaultInjection(
        Fault.DRIVE_BUS_DOWN,
        make_attribute_setter(get_drive_adapter, "errno", errno.ENOBUFS),
        stop_method="coasts",
    ),
    "cable disconnected": FaultInjection(
        Fault.DRIVE_BUS_DOWN,
        lambda axis: axis.drive_adapter.disconnect_cable(),
        stop_method="coasts",
    ),
    "bus-off": FaultInjection(
        Fault.DRIVE_BUS_OFF, lambda axis: axis.drive_adapter.enter_bus_off(), stop_method="coasts"
    ),
    "frame loss": FaultInjection(Fault.DRIVE_LOST, drop_all_frames, stop_method="coasts"),
    "drive restart": FaultInjection(Fault.DRIVE_LOST, restart_drive, stop_method="coasts"),
    "drive fault": FaultInjection(
        Fault.DRIVE_FAULT, lambda axis: axis.drive.trigger_fault(0x4210), stop_method="coasts"
    ),
    "drive disabled": FaultInjection(Fault.DRIVE_DISABLED, disable_drive, stop_method="coasts"),
    "limit switch": FaultInjection(
        Fault.LIMIT_SWITCH,
        make_attribute_setter(lambda axis: axis.drive, "limit_switch", True),
        stop_method="drive",
    ),
    "SPI error": FaultInjection(
        Fault.SCAN_FAILED,
        make_attribute_setter(get_adc_spi_device, "errno", errno.EIO),
        stop_method="drive",
    ),
    "all zeros on SPI": FaultInjection(
        Fault.SCAN_FAILED,
        make_attribute_setter(get_adc_spi_device, "stuck_byte", 0),
        stop_method="drive",
    ),
    "all ones on SPI": FaultInjection(
        Fault.SCAN_FAILED,
        make_attribute_setter(get_adc_spi_device, "stuck_byte", 255),
        stop_method="drive",
    ),
    "no sensor supply": FaultInjection(
        Fault.SCAN_FAILED,
        make_attribute_setter(lambda axis: axis.simulation.sensors, "supply_v", 0.0),
        stop_method="drive",
    ),
    "no magnet": FaultInjection(
        Fault.POSITION_INVALID,
        lambda axis: axis.simulation.sensors.set_drift(FieldDrift(strength=-1)),
        stop_method="drive",
    ),
    "swapped wires": FaultInjection(Fault.POSITION_INVALID, swap_wires, stop_method="drive"),
    "encoder slip": FaultInjection(
        Fault.ENCODER_MISMATCH, make_drive_override(encoder_zero_mm=0.5), stop_method="drive"
    ),
    "jam": FaultInjection(Fault.FOLLOWING_ERROR, inject_jam),
    "reversed motor": FaultInjection(
        Fault.RUNAWAY, make_drive_override(reversed=True), timeout_s=0.3, stop_method="drive"
    ),
    "impulse disturbance": FaultInjection(
        Fault.OVERSPEED,
        make_disturbance(40, 0.001),
        {"limits.speed_mm_s": 20, "limits.following_error_mm": 1},
    ),
    "overtravel disturbance": FaultInjection(
        Fault.OVERTRAVEL, inject_overtravel, {"limits.max_mm": 11, "limits.following_error_mm": 1}
    ),
    "high friction": FaultInjection(
        Fault.MOTOR_OVERLOAD,
        inject_high_friction,
        {"limits.rms_force_n": 1.2, "limits.rms_time_s": 0.03},
    ),
    "heartbeat timeout": FaultInjection(Fault.MASTER_LOST, stop_heartbeat),
    "node guarding timeout": FaultInjection(Fault.MASTER_LOST, stop_guarding),
    "RPDO timeout": FaultInjection(Fault.SET_POINTS_LOST, stop_rpdo),
    "NMT stop": FaultInjection(Fault.NMT_COMMAND, make_nmt_command(0x02, NODE_ID)),
    "NMT reset, broadcast": FaultInjection(Fault.NMT_COMMAND, make_nmt_command(0x81, 0)),
    "NMT reset of communication": FaultInjection(
        Fault.NMT_COMMAND, make_nmt_command(0x82, NODE_ID)
    ),
    "master link down": FaultInjection(
        Fault.MASTER_BUS_DOWN, make_attribute_setter(get_master_adapter, "errno", errno.ENETDOWN)
    ),
}
