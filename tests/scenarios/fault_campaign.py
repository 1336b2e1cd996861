"""Injects one or two random faults, at random times and in every mode, and checks invariants.

The checks use only the two CAN bus logs and the simulator's state.
"""

import random
import struct
from contextlib import suppress

import canopen

from controller.core.faults import FAULTS_BY_CODE, FaultReaction
from controller.service.loop_connection import LoopStoppedError
from drivers.canopen_stack.cia402 import PowerState
from tests.scenarios.harness import NODE_ID, open_axis_fixture
from tests.scenarios.injections import INJECTIONS, pause_loop

MODES = {"disabled": None, "hold": 0, "position": 1, "velocity": 3, "homing": 6, "cyclic": 8}
MOVING_MODES = ("position", "velocity", "cyclic")
# These are detectable only during a move.
MOTION_DEPENDENT_FAULTS = ("jam", "high friction", "reversed motor")
# These move the stage by an external force, which would violate the motion invariants.
DISTURBANCE_FAULTS = ("impulse disturbance", "overtravel disturbance")
FAULT_POOL = [name for name in INJECTIONS if name not in DISTURBANCE_FAULTS]
MAX_COMMAND_AGE_NS = 20_000_000
SAMPLE_PERIOD_S = 0.001


def send_sdo_write(axis, index, struct_format, value):
    """Send an expedited SDO download without waiting for the reply, as a PLC's cyclic task does."""
    size = struct.calcsize(struct_format)
    command_byte = 0x23 | (4 - size) << 2
    data = struct.pack(f"<BHB{struct_format}{4 - size}x", command_byte, index, 0, value)
    axis.send_frame(0x600 + NODE_ID, data)


def start_mode(axis, mode, rng):
    """Start motion in `mode`, and return the minimum and maximum commanded positions."""
    start_mm = axis.stage.position_mm
    if mode == "disabled":
        return start_mm, start_mm
    axis.enable_operation(MODES[mode])
    speed_um_s = rng.randint(10_000, 20_000) * (1 if start_mm < 6 else -1)
    end_mm = 11.0 if speed_um_s > 0 else 1.0
    if mode == "position":
        axis.write_object(0x6081, abs(speed_um_s))
        axis.send_set_point(round(1e3 * end_mm))
    elif mode == "velocity":
        axis.write_object(0x60FF, speed_um_s)
        end_mm = 11.5 if speed_um_s > 0 else 0.5
    elif mode == "cyclic":
        start_ns = axis.now_ns

        def send_set_point():
            target_um = 1e3 * start_mm + speed_um_s * (axis.now_ns - start_ns) * 1e-9
            clamped_um = round(min(max(target_um, 1000), 11_000))
            axis.send_frame(0x300 + NODE_ID, struct.pack("<i", clamped_um))

        # The stream stops abruptly, and the stage needs its braking distance at 1,000 mm/s².
        end_mm += 1e-6 * speed_um_s * abs(speed_um_s) / 2000
        axis.send_frame(0, [1, NODE_ID])
        axis.schedule_periodic(rng.choice([0.001, 0.004, 0.01]), send_set_point)
    else:
        end_mm = start_mm
        axis.write_object(0x6040, 0x1F)
    return min(start_mm, end_mm), max(start_mm, end_mm)


def inject_fault(axis, name):
    # An earlier fault may have disconnected the master or stopped the loop.
    with suppress(canopen.SdoAbortedError, canopen.SdoCommunicationError, LoopStoppedError):
        INJECTIONS[name].inject(axis)


def run_past_loop_exit(axis, duration_s):
    end_ns = axis.now_ns + round(duration_s * 1e9)
    with suppress(LoopStoppedError):
        axis.connection.wait_until(lambda: False, duration_s)
    axis.simulation.clock.sleep_until(end_ns)


def find_violations(seed, disable_protection=None, injection_name=None):
    """Run one seeded case, and return a message for each violated invariant."""
    rng = random.Random(seed)
    mode = rng.choice(list(MODES))
    pool = [
        name for name in FAULT_POOL if mode in MOVING_MODES or name not in MOTION_DEPENDENT_FAULTS
    ]
    names = rng.sample(pool, rng.choice([1, 2]))
    if injection_name:
        mode, names = "position", [injection_name]
    overrides = {
        "simulator.seed": seed,
        "simulator.stage.start_mm": rng.choice([rng.uniform(2, 4), rng.uniform(8, 10)]),
        "simulator.drive.personality": rng.choice(["copley", "heartbeat"]),
        "simulator.drive.deadman_action": rng.choice(["coast", "brake"]),
    }
    for name in names:
        overrides |= INJECTIONS[name].overrides or {}
    with open_axis_fixture(overrides) as axis:
        if disable_protection:
            disable_protection(axis)
        samples = []

        def record_sample():
            stage = axis.stage
            stage.advance_time()
            samples.append((axis.now_ns, stage.position_mm, stage.motor_n, axis.drive.state))

        axis.schedule_periodic(SAMPLE_PERIOD_S, record_sample)
        commanded_range_mm = start_mode(axis, mode, rng)
        axis.run_for(rng.uniform(0.0, 0.1))
        injected_ns = []
        for name in names:
            injected_ns.append(axis.now_ns)
            inject_fault(axis, name)
            run_past_loop_exit(axis, rng.choice([0.0, rng.uniform(0, 0.02), rng.uniform(0, 0.15)]))
        run_past_loop_exit(axis, max(INJECTIONS[name].timeout_s for name in names))
        # The master reconnects with Enable Operation still set, and also sends a fault reset.
        for controlword in (0x0F, 0x8F, 0x0F, 0x1F):
            send_sdo_write(axis, 0x6040, "H", controlword)
            run_past_loop_exit(axis, 0.03)
        pause_loop(axis, 0.001)
        messages = [
            *check_power_invariants(axis, mode, samples),
            *check_motion_invariants(axis, names, samples, commanded_range_mm),
            *(check_reported_cause(axis, names, injected_ns) if mode != "disabled" else []),
        ]
    return [f"seed {seed}, {mode}, {names}: {text}" for text in messages]


def check_power_invariants(axis, mode, samples):
    commands = axis.get_drive_commands()
    enables = "".join("E" if controlword & 0x0F == 0x0F else "-" for _, controlword, _ in commands)
    if "-E" in enables.lstrip("-") or (mode == "disabled" and "E" in enables):
        yield "unrequested enable"
    limit_n = axis.session.settings.limits.force_n
    if max(abs(torque) for _, _, torque in commands) > 1000 * limit_n / 20:
        yield "a command past the force limit"
    if any(torque and controlword & 0x0F != 0x0F for _, controlword, torque in commands):
        yield "force without enable"
    times_ns, latest_index = [time_ns for time_ns, _, _ in commands], 0
    for time_ns, _, force_n, state in samples:
        while latest_index + 1 < len(times_ns) and times_ns[latest_index + 1] <= time_ns:
            latest_index += 1
        is_stale = time_ns - times_ns[latest_index] > MAX_COMMAND_AGE_NS
        if state is PowerState.OPERATION_ENABLED and force_n and is_stale:
            yield "a stale command"
            break
    if samples[-1][3] in (PowerState.OPERATION_ENABLED, PowerState.QUICK_STOP_ACTIVE):
        yield "still powered"


def check_motion_invariants(axis, names, samples, commanded_range_mm):
    positions_mm = [position_mm for _, position_mm, _, _ in samples]
    # A reversed motor is detected only by the following error, and the drive must then brake.
    tolerance_mm = 1.2 if "reversed motor" in names else 0.1
    is_drive_unreachable = any(INJECTIONS[name].stop_method == "coasts" for name in names)
    # An unreachable drive applies its last force command until its watchdog expires.
    tolerance_mm += 3.0 * is_drive_unreachable
    if (
        min(positions_mm) < commanded_range_mm[0] - tolerance_mm
        or max(positions_mm) > commanded_range_mm[1] + tolerance_mm
    ):
        yield "unrequested motion"
    if axis.stage.hit_hard_stop and not is_drive_unreachable:
        yield "a hard stop was hit"


def check_reported_cause(axis, names, injected_ns):
    reported_faults = [
        (time_ns, FAULTS_BY_CODE[data[3]])
        for time_ns, can_id, data in axis.master_log
        if can_id == 0x80 + NODE_ID
        and data[3]
        and FAULTS_BY_CODE[data[3]].reaction is not FaultReaction.WARN
    ]
    if {"NMT stop", "master link down"} & set(names):
        return  # No EMCY can be sent in NMT Stopped or on a link that is down.
    if not reported_faults:
        yield "no fault was reported"
        return
    time_ns, fault = reported_faults[0]
    causes = {
        INJECTIONS[name].fault
        for name, at_ns in zip(names, injected_ns, strict=True)
        if at_ns <= time_ns
    }
    # An injection's lowered limit applies from the start, so the other injection can trip it.
    causes |= {INJECTIONS[name].fault for name in names if INJECTIONS[name].overrides}
    if fault not in causes:
        yield f"{fault.name} was reported first"
