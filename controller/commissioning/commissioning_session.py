"""Opens the axis for commissioning: no master, no stored parameters, and a clean stop on Ctrl-C."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from controller.commissioning.deferred_signals import defer_signals
from controller.config.dotted_keys import apply_overrides
from controller.config.settings import Settings
from controller.core.commands import ConfigureAxis, UseEncoder
from controller.core.control_settings import ControlSettings
from controller.errors import HallservoError
from controller.realtime.messages import TickRecord
from controller.service.axis_client import AxisClient
from controller.service.session import AxisSession, open_session
from controller.simulation.simulation import Simulation, create_simulation
from models.position.model import PositionModel

RAW_POLARITY = {"drive.reversed": False, "drive.encoder_reversed": False}
"""Forces and counts with the drive's own signs, regardless of any previous calibration."""
ZERO_GAINS = ControlSettings(
    kp_n_per_mm=0,
    ki_n_per_mm_s=0,
    kd_n_s_per_mm=0,
    mass_kg=0,
    viscous_n_s_per_m=0,
    friction_n=0,
    cable_n_per_m=0,
    load_n=0,
    disturbance_hz=0,
    notch1_depth=0,
    notch2_depth=0,
)
"""No feedback and no feed-forward, which is safe while the motor's polarity is unknown."""
# A drive that is in the fault state is reset within this time of being configured.
_STARTUP_S = 0.05
_FEEDBACK_SWITCH_S = 0.02
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class CommissioningSession:
    def __init__(self, settings: Settings) -> None:
        # Auxiliary tasks stay off: the collision detector would trigger on a force pulse.
        self.settings = Settings(
            rig=settings.rig,
            loop=settings.loop,
            hall=settings.hall,
            drive=settings.drive,
            master=replace(settings.master, interface=None),
            limits=settings.limits,
            simulator=settings.simulator,
        )
        self.simulation: Simulation | None = (
            create_simulation(self.settings) if settings.simulated else None
        )

    @property
    def encoder_resolution_mm(self) -> float:
        scale = self.settings.drive.encoder_um_per_count
        if scale is None:
            raise HallservoError(
                "drive.encoder_um_per_count is not set. Set it to the resolution of the drive's "
                "encoder or, without an encoder, use `hallservo calibrate --manual`."
            )
        return abs(scale) * 1e-3

    @contextmanager
    def open_axis(
        self, overrides: dict[str, Any], model: PositionModel | None = None
    ) -> Iterator[AxisSession]:
        """Yield a disabled axis. A signal, or the loss of the drive, ends the block."""
        drive_lost = False

        def check_drive_online(tick: TickRecord) -> None:
            nonlocal drive_lost
            if not tick.inputs.drive.online and not pending_signals:
                drive_lost = True

        def raise_pending_error() -> None:
            if drive_lost:
                raise HallservoError(
                    "The drive timed out or restarted. Check its power and CAN cable, and retry."
                )
            if pending_signals:
                raise KeyboardInterrupt

        # KeyboardInterrupt is raised between messages, so that none is left partly transferred.
        with defer_signals(_STOP_SIGNALS) as pending_signals, ExitStack() as exit_stack:
            settings = apply_overrides(self.settings, overrides)
            session = exit_stack.enter_context(
                open_session(settings, model, simulation=self.simulation)
            )
            session.connection.add_subscriber(TickRecord, check_drive_online)
            session.connection.periodic_callbacks.append(raise_pending_error)
            exit_stack.callback(session.connection.periodic_callbacks.remove, raise_pending_error)
            AxisClient(session).run_for(_STARTUP_S)
            yield session


def get_encoder_mm(session: AxisSession) -> float:
    position_mm = session.connection.latest_record.inputs.drive.encoder_mm
    if position_mm is None:
        raise HallservoError(
            "The drive sends no encoder position. Check it with `hallservo probe`."
        )
    return position_mm


def select_feedback(session: AxisSession, encoder_offset_mm: float | None) -> None:
    """Use the encoder plus `encoder_offset_mm` as feedback, or the Hall sensors if it is None."""
    session.connection.execute_command(UseEncoder(encoder_offset_mm))
    AxisClient(session).run_for(_FEEDBACK_SWITCH_S)


def configure_motion(
    session: AxisSession,
    control: ControlSettings,
    travel_mm: tuple[float, float],
    following_error_mm: float,
) -> None:
    """Set the gains, travel and following error limit. The force and speed limits are unchanged."""
    limits = replace(
        session.settings.limits,
        min_mm=travel_mm[0],
        max_mm=travel_mm[1],
        following_error_mm=following_error_mm,
        encoder_mismatch_mm=following_error_mm / 2,
    )
    session.connection.execute_command(ConfigureAxis(control, limits))
