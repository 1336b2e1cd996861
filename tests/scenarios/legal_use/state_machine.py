"""Legal commands from a master and the command line, in any order, as the manual defines them.

A rule never inspects the core. It tells the oracle what its command requests or cancels.
"""

import math
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from controller.core import commands
from controller.service.axis_client import build_move_command
from tests.scenarios.harness import open_axis_fixture
from tests.scenarios.legal_use.observed_axis import (
    NMT_RESET_NODE,
    NMT_START,
    NMT_STOP,
    ObservedAxis,
)
from tests.scenarios.legal_use.oracle import FAULT, REMOTE, is_operation_enabled

CONFIGURED_LIMITS_MM = (3.0, 9.0)
STOP_MM_S2 = 2000.0
SERVICE_TIMEOUT_TICKS = 500
SHUTDOWN, SWITCH_ON, ENABLE, QUICK_STOP, DISABLE_VOLTAGE = 0x06, 0x07, 0x0F, 0x02, 0x00
NEW_SET_POINT, IMMEDIATELY, RELATIVE, FAULT_RESET, HALT = 0x10, 0x20, 0x40, 0x80, 0x100
SET_POINT_ACKNOWLEDGE = HOMING_ATTAINED = 0x1000
PROFILE_POSITION, PROFILE_VELOCITY, HOMING, CYCLIC_POSITION = 1, 3, 6, 8
ACCELERATION, DECELERATION, QUICK_STOP_DECELERATION = 0x6083, 0x6084, 0x6085
QUICK_STOP_OPTION, PROFILE_SPEED = 0x605A, 0x6081

FRACTIONS = st.sampled_from([0.0, 1.0, 0.1, 0.3, 0.45, 0.5, 0.7, 0.9])
VELOCITIES_MM_S = st.sampled_from([25, -25, 10, -10, 50, -50, 0])
RAMPS_MM_S2 = st.sampled_from([20, 100, 1000])
STOP_CONTROLWORDS = st.sampled_from([SWITCH_ON, SHUTDOWN, DISABLE_VOLTAGE, QUICK_STOP])
QUICK_STOP_OPTIONS = st.sampled_from([1, 2, 5, 6])
LIMIT_INSETS_MM = st.sampled_from([1.0, 2.0, -1.0])
MOVING_MODES = st.sampled_from([PROFILE_VELOCITY, PROFILE_POSITION])
DELAY_TICKS = st.sampled_from([0, 2, 10, 40])


class LegalUse(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self._exit_stack = ExitStack()
        state_directory = Path(self._exit_stack.enter_context(tempfile.TemporaryDirectory()))
        overrides = dict(zip(("limits.min_mm", "limits.max_mm"), CONFIGURED_LIMITS_MM, strict=True))
        fixture = open_axis_fixture(overrides, state_directory=state_directory)
        self.axis = ObservedAxis(self._exit_stack.enter_context(fixture), CONFIGURED_LIMITS_MM)
        self.oracle = self.axis.oracle
        self.configured_limits_mm = CONFIGURED_LIMITS_MM
        self.object_limits_mm = self.stored_limits_mm = (-math.inf, math.inf)
        self._read_initial_values()

    def teardown(self):
        self._exit_stack.close()

    @property
    def master_in_control(self):
        return bool(self.axis.statusword & REMOTE)

    @property
    def master_enabled(self):
        return self.master_in_control and self.enable_requested

    @property
    def deceleration_mm_s2(self):
        return self.objects[DECELERATION] / 1e3

    def _read_initial_values(self):
        indices = (ACCELERATION, DECELERATION, QUICK_STOP_DECELERATION, QUICK_STOP_OPTION)
        self.objects = {index: self.axis.read_object(index) for index in indices}
        self.zero_mm = self.axis.read_object(0x2001) / 1e3
        self.mode, self.controlword, self.enable_requested = 0, 0, False
        self.oracle.set_halt(False, self.deceleration_mm_s2)

    def _finish_command(self, delay_ticks=0):
        self.axis.run_ticks(2 + delay_ticks)
        # A cause that has raised no fault by now does not excuse a later one.
        self.oracle.fault_allowed &= bool(self.axis.statusword & FAULT)

    def _update_limits(self):
        configured_mm, object_mm = self.configured_limits_mm, self.object_limits_mm
        limits_mm = max(configured_mm[0], object_mm[0]), min(configured_mm[1], object_mm[1])
        self.oracle.set_limits(limits_mm, STOP_MM_S2)

    def _get_position_mm(self, fraction):
        low_mm, high_mm = self.oracle.limits_mm
        return round(low_mm + fraction * (high_mm - low_mm), 3)

    def _convert_to_user_um(self, position_mm):
        return round(1e3 * (position_mm - self.zero_mm))

    def _send_value(self, index, value, by_pdo):
        if by_pdo:
            self.axis.send_rpdo(index, value)
        else:
            self.axis.write_object(index, value)

    def _send_controlword(self, controlword, by_pdo=True):
        if self.master_in_control:
            self.oracle.set_halt(bool(controlword & HALT), self.deceleration_mm_s2)
            self.controlword = controlword
        self._send_value(0x6040, controlword, by_pdo)

    def _expect_stop(self, deceleration_mm_s2=STOP_MM_S2):
        self.oracle.request_stop(deceleration_mm_s2)
        self.enable_requested = False

    def _send_stop_controlword(self, controlword, by_pdo):
        slow_ramp = self.objects[QUICK_STOP_OPTION] in (1, 5)
        ramp_index = DECELERATION if slow_ramp else QUICK_STOP_DECELERATION
        quick_stop_mm_s2 = self.objects[ramp_index] / 1e3
        quick_stop_active = self.axis.statusword & 0x6F == 0x07
        if not self.master_in_control:
            # Local motion ends on a change to Quick Stop. Other changes may end it.
            if controlword == QUICK_STOP and self.controlword != QUICK_STOP:
                self._expect_stop(quick_stop_mm_s2)
            self.oracle.final_target_mm, self.controlword = None, controlword
        elif controlword == QUICK_STOP:
            if self.enable_requested:
                self._expect_stop(quick_stop_mm_s2)
        elif controlword == DISABLE_VOLTAGE or not quick_stop_active:
            self._expect_stop()
        self._send_controlword(controlword, by_pdo)

    @initialize(
        acceleration_mm_s2=RAMPS_MM_S2,
        deceleration_mm_s2=RAMPS_MM_S2,
        option=QUICK_STOP_OPTIONS,
        inset_mm=LIMIT_INSETS_MM,
    )
    def configure_axis(self, acceleration_mm_s2, deceleration_mm_s2, option, inset_mm):
        self.write_ramp(ACCELERATION, max(acceleration_mm_s2, 100))
        self.write_ramp(DECELERATION, deceleration_mm_s2)
        self.write_quick_stop_option(option)
        self.write_position_limit(True, inset_mm)

    def _start_motion(self, mode, upward):
        """Recover from any state and start moving, so that later commands meet a moving stage."""
        if not self.master_in_control or self.axis.statusword & FAULT:
            self.stop_locally(0)
            self.axis.wait_until(lambda: self.axis.statusword & 0x4F in (0x40, 0x08), 0.1)
            self.axis.run_ticks(10)
        if self.axis.statusword & FAULT:
            self.reset_fault(by_master=True)
        self.select_mode(mode, 0)
        self.enable_operation(halt=False, by_pdo=True, delay_ticks=0)
        if mode == PROFILE_VELOCITY:
            self.write_target_velocity(25 if upward else -25, by_pdo=True, delay_ticks=40)
        elif self.master_enabled and self.mode == mode:
            self.send_set_point(float(upward), IMMEDIATELY, "target first", delay_ticks=40)

    @rule(mode=MOVING_MODES, upward=st.booleans(), ramp_mm_s2=RAMPS_MM_S2, delay_ticks=DELAY_TICKS)
    def reverse_motion(self, mode, upward, ramp_mm_s2, delay_ticks):
        self.write_ramp(ACCELERATION, 1000)
        self._start_motion(mode, upward)
        self.axis.run_ticks(delay_ticks)
        self.write_ramp(ACCELERATION, ramp_mm_s2)
        self._start_motion(mode, not upward)

    @rule(
        mode=MOVING_MODES,
        upward=st.booleans(),
        controlwords=st.lists(STOP_CONTROLWORDS | st.just(ENABLE | HALT), min_size=1, max_size=2),
        delay_ticks=DELAY_TICKS,
    )
    def interrupt_motion(self, mode, upward, controlwords, delay_ticks):
        self._start_motion(mode, upward)
        for controlword in controlwords:
            if controlword & HALT:
                self.enable_operation(halt=True, by_pdo=True, delay_ticks=delay_ticks)
            else:
                self.send_stop(controlword, by_pdo=True, delay_ticks=delay_ticks)

    @rule(halt=st.booleans(), by_pdo=st.booleans(), delay_ticks=DELAY_TICKS)
    def enable_operation(self, halt, by_pdo, delay_ticks):
        """Use the shortest legal sequence from the present state."""
        if self.master_in_control and not self.axis.statusword & FAULT:
            if self.axis.statusword & 0x6F == 0x07:
                self._send_stop_controlword(DISABLE_VOLTAGE, by_pdo)
            if not self.enable_requested and self.controlword != SWITCH_ON:
                self._send_stop_controlword(SHUTDOWN, by_pdo)
            self._send_controlword(ENABLE | HALT * halt, by_pdo)
            self.enable_requested = self.axis.wait_until(self._is_enabled, 0.03)
            if not self.enable_requested:
                self._send_stop_controlword(DISABLE_VOLTAGE, by_pdo)
        self._finish_command(delay_ticks)

    def _is_enabled(self):
        self.axis.run_ticks(2)
        return is_operation_enabled(self.axis.statusword)

    @rule(controlword=STOP_CONTROLWORDS, by_pdo=st.booleans(), delay_ticks=DELAY_TICKS)
    def send_stop(self, controlword, by_pdo, delay_ticks):
        self._send_stop_controlword(controlword, by_pdo)
        self._finish_command(delay_ticks)

    @precondition(lambda self: self.master_enabled)
    @rule(by_pdo=st.booleans(), delay_ticks=DELAY_TICKS)
    def toggle_halt(self, by_pdo, delay_ticks):
        self._send_controlword(ENABLE | (~self.controlword & HALT), by_pdo)
        self._finish_command(delay_ticks)

    @rule(
        mode=st.sampled_from([PROFILE_POSITION, PROFILE_VELOCITY, CYCLIC_POSITION, 0]),
        delay_ticks=DELAY_TICKS,
    )
    def select_mode(self, mode, delay_ticks):
        if self.master_enabled and mode != self.mode:
            self.oracle.cancel_requests(self.deceleration_mm_s2)
        if self.axis.write_object(0x6060, mode):
            self.mode = mode
        self._finish_command(delay_ticks)

    @rule(
        index=st.sampled_from([ACCELERATION, DECELERATION, QUICK_STOP_DECELERATION]),
        ramp_mm_s2=RAMPS_MM_S2,
    )
    def write_ramp(self, index, ramp_mm_s2):
        self._write_parameter(index, 1000 * ramp_mm_s2)

    @rule(speed_mm_s=st.sampled_from([5, 25, 50]))
    def write_profile_speed(self, speed_mm_s):
        self._write_parameter(PROFILE_SPEED, 1000 * speed_mm_s)

    @rule(option=QUICK_STOP_OPTIONS)
    def write_quick_stop_option(self, option):
        self._write_parameter(QUICK_STOP_OPTION, option)

    def _write_parameter(self, index, value):
        if self.axis.write_object(index, value):
            self.objects[index] = value
        self._finish_command()

    @rule(upper=st.booleans(), inset_mm=LIMIT_INSETS_MM)
    def write_position_limit(self, upper, inset_mm):
        limits_mm = list(self.object_limits_mm)
        limits_mm[upper] = CONFIGURED_LIMITS_MM[upper] + (-inset_mm if upper else inset_mm)
        if self.axis.write_object(0x607D, self._convert_to_user_um(limits_mm[upper]), 1 + upper):
            self.object_limits_mm = tuple(limits_mm)
            self.oracle.final_target_mm = None
            self._update_limits()
        self._finish_command()

    @rule(velocity_mm_s=VELOCITIES_MM_S, by_pdo=st.booleans(), delay_ticks=DELAY_TICKS)
    def write_target_velocity(self, velocity_mm_s, by_pdo, delay_ticks):
        """It requests motion only in profile velocity mode, where it may precede the enable."""
        if self.mode != PROFILE_VELOCITY:
            self._send_value(0x60FF, 1000 * velocity_mm_s, by_pdo)
        elif self.master_enabled:
            if velocity_mm_s:
                target_mm = math.copysign(math.inf, velocity_mm_s)
                self.oracle.request_motion(target_mm, self.deceleration_mm_s2)
            else:
                self.oracle.cancel_requests(self.deceleration_mm_s2)
            self._send_value(0x60FF, 1000 * velocity_mm_s, by_pdo)
        else:
            self._send_value(0x60FF, 0, by_pdo)
        self._finish_command(delay_ticks)

    @precondition(lambda self: self.mode != CYCLIC_POSITION and self.master_enabled)
    @rule(
        fraction=FRACTIONS,
        bits=st.sampled_from([IMMEDIATELY, 0, IMMEDIATELY | RELATIVE]),
        order=st.sampled_from(["SDO", "target first", "controlword first"]),
        delay_ticks=DELAY_TICKS,
    )
    def send_set_point(self, fraction, bits, order, delay_ticks):
        target_mm, previous_mm = self._get_position_mm(fraction), self.oracle.final_target_mm
        if self.axis.statusword & SET_POINT_ACKNOWLEDGE:
            bits |= IMMEDIATELY  # The set-point buffer is full.
        if previous_mm is None:
            bits &= ~RELATIVE
        target_um = self._convert_to_user_um(target_mm)
        if bits & RELATIVE:
            target_um -= self._convert_to_user_um(previous_mm)
        if self.mode == PROFILE_POSITION:
            self.oracle.request_motion(target_mm, self.deceleration_mm_s2)
        idle_controlword = ENABLE | self.controlword & HALT
        writes = [(0x607A, target_um), (0x6040, idle_controlword | NEW_SET_POINT | bits)]
        for index, value in reversed(writes) if order == "controlword first" else writes:
            self._send_value(index, value, by_pdo=order != "SDO")
        self.axis.run_ticks(2)
        if self.mode == PROFILE_POSITION:
            acknowledged = self.axis.wait_until(
                lambda: self.axis.statusword & SET_POINT_ACKNOWLEDGE, 0.05
            )
            assert acknowledged, f"no acknowledge: statusword {self.axis.statusword:#06x}"
            self.oracle.request_motion(target_mm, self.deceleration_mm_s2, is_final=True)
        self._send_controlword(idle_controlword)
        self._finish_command(delay_ticks)

    @precondition(lambda self: self.mode == CYCLIC_POSITION and self.master_enabled)
    @rule(
        fraction=FRACTIONS,
        repeated_cycle=st.integers(0, 24),
        interruption=st.none() | STOP_CONTROLWORDS,
    )
    def stream_set_points(self, fraction, repeated_cycle, interruption):
        """Follow half a cosine of up to 1 mm in 100 ms, from standstill at the actual position."""
        self._send_controlword(ENABLE)
        self.axis.wait_until(lambda: self.oracle.standstill_s > 0.02, 3.0)
        if self.axis.read_object(0x606B) == 0:
            start_mm = self.axis.read_object(0x6064) / 1e3 + self.zero_mm
            distance_mm = max(-1.0, min(1.0, self._get_position_mm(fraction) - start_mm))
            if self.oracle.limits_mm[0] <= start_mm <= self.oracle.limits_mm[1]:
                self.oracle.request_motion(start_mm + distance_mm, STOP_MM_S2)
                self._stream_path(start_mm, distance_mm, repeated_cycle, interruption)
        self._finish_command()

    def _stream_path(self, start_mm, distance_mm, repeated_cycle, interruption):
        for cycle in range(13):
            if interruption is not None and cycle == 6:
                self._send_stop_controlword(interruption, by_pdo=True)
                return
            phase = min(max(cycle - (cycle == repeated_cycle), 0) / 10, 1)
            position_mm = start_mm + distance_mm * (1 - math.cos(math.pi * phase)) / 2
            self.axis.send_cyclic_set_point(self._convert_to_user_um(position_mm))
            self.axis.run_ticks(10)

    @precondition(lambda self: self.master_enabled)
    @rule(offset_um=st.sampled_from([0, 2500, -1000]))
    def run_homing(self, offset_um):
        self.select_mode(HOMING, 0)
        assert self.axis.write_object(0x6098, 37) and self.axis.write_object(0x607C, offset_um)
        self._send_controlword(ENABLE | NEW_SET_POINT, by_pdo=False)
        self.axis.run_ticks(2)
        assert self.axis.wait_until(lambda: self.axis.statusword & HOMING_ATTAINED, 3.0)
        self._send_controlword(ENABLE)
        self.zero_mm = self.axis.read_object(0x2001) / 1e3
        assert abs(self.oracle.position_mm - self.zero_mm - offset_um / 1e3) < 0.04
        self.select_mode(PROFILE_POSITION, 0)

    @rule()
    def store_parameters(self):
        assert self.axis.write_object(0x1010, 0x65766173, 1)
        self.stored_limits_mm = self.object_limits_mm
        self._finish_command()

    @rule(command=st.sampled_from([NMT_STOP, NMT_RESET_NODE]), delay_ticks=DELAY_TICKS)
    def send_nmt_command(self, command, delay_ticks):
        powered = self.axis.statusword & 0x4F == 0x07
        self.oracle.fault_allowed |= powered or not self.master_in_control
        self._expect_stop()
        self.axis.send_nmt(command)
        self.axis.send_nmt(NMT_START)
        self.axis.run_ticks(2)
        if command == NMT_RESET_NODE:
            self.object_limits_mm = self.stored_limits_mm
            self._update_limits()
            self._read_initial_values()
        self._finish_command(delay_ticks)

    @precondition(lambda self: self.axis.statusword & FAULT)
    @rule(by_master=st.booleans())
    def reset_fault(self, by_master):
        if by_master:
            self._send_controlword(DISABLE_VOLTAGE)
            self._send_controlword(FAULT_RESET)
        else:
            self.axis.execute_local_command(commands.ResetFault())
        self._finish_command(1)
        self.oracle.fault_allowed = bool(self.axis.statusword & FAULT)

    @rule(
        fraction=FRACTIONS,
        speed_mm_s=st.sampled_from([2, 25, 50]),
        concurrent_target=st.booleans(),
        delay_ticks=DELAY_TICKS,
    )
    def move_locally(self, fraction, speed_mm_s, concurrent_target, delay_ticks):
        if concurrent_target and self.mode != CYCLIC_POSITION:
            self.axis.send_rpdo(0x607A, self._convert_to_user_um(self._get_position_mm(0.5)))
        target_mm = self._get_position_mm(fraction)
        command = build_move_command(target_mm - self.zero_mm, speed_mm_s)
        if self.axis.execute_local_command(command):
            self.enable_requested = False
            self.oracle.set_halt(False, self.deceleration_mm_s2)
            self.oracle.request_motion(target_mm, self.deceleration_mm_s2, is_final=True)
        self._finish_command(delay_ticks)

    @rule(delay_ticks=DELAY_TICKS)
    def stop_locally(self, delay_ticks):
        self._expect_stop()
        if self.controlword == SWITCH_ON:
            self.controlword = DISABLE_VOLTAGE  # The next enable must begin with Shutdown.
        assert self.axis.execute_local_command(commands.StopAxis())
        self._finish_command(delay_ticks)

    @rule(gain_factor=st.sampled_from([0.9, 1.0]), inset_mm=st.sampled_from([0.0, 0.5]))
    def reload_configuration(self, gain_factor, inset_mm):
        settings = self.axis.settings
        min_mm, max_mm = CONFIGURED_LIMITS_MM[0] + inset_mm, CONFIGURED_LIMITS_MM[1] - inset_mm
        control = replace(settings.control, kp_n_per_mm=gain_factor * settings.control.kp_n_per_mm)
        limits = replace(settings.limits, min_mm=min_mm, max_mm=max_mm)
        accepted = self.axis.execute_local_command(commands.ConfigureAxis(control, limits))
        if accepted and (min_mm, max_mm) != self.configured_limits_mm:
            self.configured_limits_mm = min_mm, max_mm
            self._update_limits()
        self._finish_command()

    @rule(tick_count=st.sampled_from([20, 60, 150]))
    def poll_status(self, tick_count):
        self.axis.read_object(0x6041)
        self._finish_command(tick_count)

    @rule(tick_count=st.sampled_from([5, 10, 20, 30, 60, 100, 550]))
    def stall_service(self, tick_count):
        """A stall may end local motion with a fault. It must not affect the master's."""
        if not self.master_in_control and tick_count >= SERVICE_TIMEOUT_TICKS:
            self.oracle.fault_allowed, self.oracle.final_target_mm = True, None
        self.axis.run_ticks(tick_count, service_stalled=True)
        self.axis.read_object(0x6041)
        self._finish_command()
