"""Tests that the drive watchdog disables the power stage, with a force below friction."""

import math
import signal
from contextlib import suppress
from dataclasses import dataclass

from controller.commissioning.commissioning_session import (
    ZERO_GAINS,
    CommissioningSession,
    configure_motion,
    get_encoder_mm,
    select_feedback,
)
from controller.commissioning.deferred_signals import defer_signals
from controller.commissioning.operator_interface import OperatorInterface
from controller.config import budget
from controller.config.position_model import load_configured_position_model
from controller.config.settings import Settings
from controller.core.commands import ApplyTestForce
from controller.core.signals import TickInputs
from controller.errors import HallservoError
from controller.realtime.messages import AttachDrive, TickRecord
from controller.service.axis_client import AxisClient
from controller.service.session import AxisSession, open_session
from controller.simulation.simulation import Simulation
from drivers.canopen_stack import cia402
from drivers.canopen_stack.cia402 import PowerState
from drivers.cia402_drive.sdo_client import SdoAbortError
from drivers.errors import DeviceError

_DEFAULT_FORCE_N = 0.05
_FRICTION_FRACTION = 0.25
_STEPS_PER_RATED_FORCE = 1000
_STARTUP_S = 0.05
_HOLD_S = 0.3
_BRAKING_S = 0.5
# Much longer than _HOLD_S, so that the force is still applied if this process is delayed.
_FORCE_DURATION_S = 2.0
_TIMING_MARGIN_S = 0.02
_STANDSTILL_TOLERANCE_MM = 0.03
_TRAVEL_LIMIT_MM = 0.1
_FOLLOWING_ERROR_MM = 0.3
_STOPPING_STATES = (PowerState.QUICK_STOP_ACTIVE, PowerState.FAULT_REACTION_ACTIVE)
_DEFERRED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGTSTP, signal.SIGQUIT)


@dataclass(frozen=True)
class WatchdogTestResult:
    """The field names are the keys of `deadman --json`."""

    let_go: bool
    """Whether the drive disabled its power stage."""
    state: str
    """The drive's CiA 402 state after communication was suspended."""
    force_n: float
    deadman_ms: float
    """The watchdog timeout."""
    silence_ms: float
    """The duration of the suspension."""
    emergency_ms: float | None
    """The time from the start of the suspension to the drive's EMCY message, if it sent one."""
    error_code: int | None
    simulated: bool


def run_watchdog_test(
    settings: Settings,
    force_n: float | None,
    operator: OperatorInterface,
    simulation: Simulation | None = None,
) -> WatchdogTestResult:
    """Run the test. The drive is enabled only after `operator` has confirmed the plan."""
    calibrated = settings.hall.model is None or settings.hall.model.exists()
    if not calibrated and settings.drive.encoder_um_per_count is None:
        raise HallservoError(
            "The stage's position cannot be monitored: there is no model and no encoder. "
            "Set drive.encoder_um_per_count, or run `hallservo calibrate --manual` first."
        )
    model = load_configured_position_model(settings) if calibrated else None
    commissioning_settings = CommissioningSession(settings).settings
    with open_session(commissioning_settings, model, simulation=simulation) as session:
        AxisClient(session).run_for(_STARTUP_S)
        force_n, plan_description = _plan_test_force(session, force_n, settings.control.friction_n)
        operator.show_note(plan_description)
        if not operator.request_confirmation(session, "Enable the drive? [y/N]"):
            raise HallservoError("The drive was not enabled.")
        if model is None:
            select_feedback(session, -get_encoder_mm(session))
            travel_mm = (-_TRAVEL_LIMIT_MM, _TRAVEL_LIMIT_MM)
            configure_motion(session, ZERO_GAINS, travel_mm, _FOLLOWING_ERROR_MM)
        _apply_test_force(session, force_n)
        return _suspend_communication(session, force_n)


def _plan_test_force(
    session: AxisSession, requested_n: float | None, friction_n: float
) -> tuple[float, str]:
    """Return the test force, rounded down to the drive's resolution, and the plan's description."""
    link, limit_n = session.drive_manager.link, session.settings.limits.force_n
    if link is None:
        raise HallservoError(
            "The drive is not configured. Set drive.connect_timeout_s, and switch the drive on."
        )
    instructions = (
        "and then receive no messages. The stage must stay at rest unpowered: support a vertical "
        "load. Keep a hand on the emergency stop."
    )
    if link.mode.is_velocity_mode or not link.rated_force_n:
        # The drive's own loop overcomes friction, so the smallest force would move the stage.
        if requested_n:
            raise HallservoError("In a velocity mode any force moves the stage. Omit --force.")
        return 0.0, f"The drive will be enabled at zero speed, {instructions}"
    step_n = link.rated_force_n / _STEPS_PER_RATED_FORCE
    if requested_n is None:
        requested_n = min(_FRICTION_FRACTION * friction_n or _DEFAULT_FORCE_N, limit_n)
    if requested_n > limit_n or 0 < friction_n <= requested_n:
        raise HallservoError(
            f"{requested_n:g} N is not below the friction and limits.force_n. Use a --force under "
            f"{min(friction_n or limit_n, limit_n):g}."
        )
    # Between two steps the target torque would be dithered, and the last value sent could be zero.
    force_n = math.floor(requested_n / step_n + 1e-9) * step_n
    if requested_n and not force_n:
        raise HallservoError(
            f"The drive's smallest force is {step_n:g} N. If the stage's friction is well above "
            f"that, use --force {step_n:g}; otherwise --force 0."
        )
    description = (
        f"The drive will be enabled, apply {force_n:g} N for {_HOLD_S:g} s, {instructions}"
    )
    return force_n, description


def _apply_test_force(session: AxisSession, force_n: float) -> None:
    axis_client, connection = AxisClient(session), session.connection
    axis_client.enable_axis()
    start_mm = connection.status.position_mm
    tick_count = round(_FORCE_DURATION_S * session.settings.loop.rate_hz)
    connection.execute_command(ApplyTestForce((force_n,) * tick_count, closed_loop=False))
    has_moved = axis_client.wait_until(
        lambda status: abs(status.position_mm - start_mm) > _STANDSTILL_TOLERANCE_MM, _HOLD_S
    )
    if has_moved:
        raise HallservoError(
            f"The stage moved under {force_n:g} N, so the test ended before communication was "
            "suspended. Use a smaller --force, or 0, and support any load."
        )
    if not connection.status.moving:
        raise HallservoError(
            f"The {_FORCE_DURATION_S:g} s test force ended before communication was suspended, "
            "because the CPU was overloaded. Run the test again."
        )


def _read_power_state(session: AxisSession) -> PowerState:
    return cia402.decode_power_state(session.drive_manager.client.read_integer(cia402.STATUSWORD))


def _wait_for_stop_ramp(session: AxisSession) -> PowerState:
    """Return the power state once it is not one of _STOPPING_STATES, or after _BRAKING_S."""
    clock = session.connection.clock
    deadline_ns = clock.get_time_ns() + 1e9 * _BRAKING_S
    while True:
        power_state = _read_power_state(session)
        if power_state not in _STOPPING_STATES or clock.get_time_ns() >= deadline_ns:
            return power_state
        session.connection.process_events()


def _suspend_communication(session: AxisSession, force_n: float) -> WatchdogTestResult:
    connection = session.connection
    watchdog_timeout_s = budget.compute_watchdog_timeout_ns(session.settings) * 1e-9
    suspension_s = 2 * watchdog_timeout_s + _TIMING_MARGIN_S
    previous_emcy_code = connection.latest_record.inputs.drive.emcy_code
    offline_inputs: list[TickInputs] = []

    def record_offline_inputs(tick: TickRecord) -> None:
        if not tick.inputs.drive.online:
            offline_inputs.append(tick.inputs)

    # If the watchdog fails, only this process can disable the drive, so no signal may end it.
    with defer_signals(_DEFERRED_SIGNALS) as pending_signals:
        try:
            connection.add_subscriber(TickRecord, record_offline_inputs)
            # Once detached, the loop sends the drive no command, no SYNC and no heartbeat.
            connection.send_message(AttachDrive(None, connection.latest_record.drive_boots))
            if not connection.wait_until(lambda: offline_inputs, _FORCE_DURATION_S):
                raise HallservoError(
                    f"The control loop did not respond within {_FORCE_DURATION_S:g} s. Run the "
                    "test again."
                )
            start_ns = offline_inputs[0].time_ns
            end_ns = start_ns + 1e9 * suspension_s
            connection.wait_until(
                lambda: offline_inputs[-1].time_ns >= end_ns, suspension_s + _FORCE_DURATION_S
            )
            emcy_inputs = [
                inputs
                for inputs in offline_inputs
                if inputs.drive.emcy_code not in (previous_emcy_code, 0)
            ]
            power_state = _wait_for_stop_ramp(session)
        finally:
            _disable_drive(session)
    if pending_signals:
        signal.raise_signal(pending_signals[0])
    return WatchdogTestResult(
        let_go=power_state not in (PowerState.OPERATION_ENABLED, *_STOPPING_STATES),
        state=power_state.name.lower().replace("_", " "),
        force_n=force_n,
        deadman_ms=1e3 * watchdog_timeout_s,
        silence_ms=1e3 * suspension_s,
        emergency_ms=(emcy_inputs[0].time_ns - start_ns) / 1e6 if emcy_inputs else None,
        error_code=emcy_inputs[0].drive.emcy_code if emcy_inputs else None,
        simulated=session.settings.simulated,
    )


def _disable_drive(session: AxisSession) -> None:
    connection, drive_manager = session.connection, session.drive_manager
    try:
        # A drive in the fault state may abort the write, so the statusword is checked instead.
        with suppress(SdoAbortError):
            drive_manager.client.write_integer(cia402.CONTROLWORD, cia402.DISABLE_VOLTAGE)
        if _read_power_state(session) is not PowerState.OPERATION_ENABLED:
            return
        # Some drives accept the controlword only by PDO, so reattach the loop to send it.
        drive_boots = connection.latest_record.drive_boots
        connection.send_message(AttachDrive(drive_manager.link, drive_boots))
        connection.wait_until(lambda: False, _BRAKING_S)
        if _read_power_state(session) is PowerState.OPERATION_ENABLED:
            raise DeviceError("Its state is still operation enabled.")
    except DeviceError as error:
        raise HallservoError(
            f"Press the emergency stop: the drive may still apply force. {error}"
        ) from None
