"""Runs the tuning experiment in its own session, and retries once with the opposite polarity."""

from collections.abc import Callable
from dataclasses import dataclass

from controller.commissioning.tuning.excitation import ReversedPolarityError
from controller.commissioning.tuning.experiment import IdentificationResult, TuningExperiment
from controller.commissioning.tuning.experiment_runner import ExperimentRunner
from controller.commissioning.tuning.plan import TuningPlan
from controller.config.dotted_keys import apply_overrides
from controller.config.settings import Settings
from controller.errors import HallservoError
from controller.service.axis_client import AxisClient
from controller.service.session import AxisSession, open_session
from models.position.model import PositionModel

_OBSERVATION_S = 0.3
# Friction allows creep within the presliding distance. More drift means that the stage is falling.
_MAX_UNPOWERED_DRIFT_MM = 0.2
_LOAD_HINT = (
    "If a constant load such as its weight moves it, counterbalance the load, or fit a brake that "
    "the drive engages when it disables and set control.holding_brake: true."
)


@dataclass(frozen=True)
class TuningResult:
    identification: IdentificationResult
    reversed: bool
    """The identified value of drive.reversed."""
    stage_time_s: float


def _check_ready(session: AxisSession) -> None:
    link = session.drive_manager.link
    if link and link.mode.is_velocity_mode:
        raise HallservoError(
            "The drive runs in a velocity mode, where its own loop hides the stage's mass and "
            "friction, and tune needs a torque mode. Change drive.mode, or set the gains manually."
        )
    initial_status = session.connection.status
    AxisClient(session).run_for(_OBSERVATION_S)
    status = session.connection.status
    if not status.valid:
        raise HallservoError(
            f"There is no valid position ({status.problem}). Move the stage into the calibrated "
            f"range. {_LOAD_HINT}"
        )
    moved_mm = abs(status.position_mm - initial_status.position_mm)
    if initial_status.valid and moved_mm > _MAX_UNPOWERED_DRIFT_MM:
        raise HallservoError(f"The stage moved {moved_mm:.1f} mm with the motor off. {_LOAD_HINT}")


def tune_axis(
    settings: Settings,
    model: PositionModel,
    plan: TuningPlan,
    report_progress: Callable[[float], None] = lambda _: None,
    realtime: bool = False,
    prepare: Callable[[AxisSession], None] | None = None,
) -> TuningResult:
    """Identify the stage and design its gains. A simulation runs in lockstep unless `realtime`."""
    stage_time_s = 0.0
    tuning_settings = plan.apply_to_settings(settings)
    for is_reversed in (settings.drive.reversed, not settings.drive.reversed):
        trial_settings = apply_overrides(tuning_settings, {"drive.reversed": is_reversed})
        with open_session(trial_settings, model, realtime=realtime, prepare=prepare) as session:
            start_ns = session.connection.clock.get_time_ns()
            _check_ready(session)
            experiment = TuningExperiment(ExperimentRunner(session), plan, report_progress)
            try:
                identification = experiment.run_experiment()
            except ReversedPolarityError:
                identification = None
            stage_time_s += (session.connection.clock.get_time_ns() - start_ns) * 1e-9
        if identification:
            return TuningResult(identification, is_reversed, stage_time_s)
    raise HallservoError(
        "The stage moves against the force with either value of drive.reversed. Check that the "
        "magnet and the sensors are fixed firmly, and that the drive commutates the motor."
    )
