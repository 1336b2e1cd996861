"""The Hall paper's tracking test on the simulated rig: a 0.2 Hz sine of 6 ± 4 mm."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from controller.config.settings import Settings
from controller.core.commands import SineMove, UseEncoder
from controller.realtime.messages import TickRecord
from controller.scenarios.reference_rig import build_paper_settings
from controller.service.axis_client import AxisClient
from controller.service.session import AxisSession, open_session
from controller.service.tick_arrays import TickArrays
from models.arrays import FloatArray
from models.position.model import PositionModel, load_bundled_model

CENTRE_MM = 6.0
AMPLITUDE_MM = 4.0
FREQUENCY_HZ = 0.2
PUBLISHED_MEAN_UM = {"hall": 74, "encoder": 85}


@dataclass(frozen=True)
class TrackingTrace:
    """The signals of a run, with one value per tick."""

    time_s: FloatArray
    demand_mm: FloatArray
    true_mm: FloatArray
    reported_mm: FloatArray
    force_n: FloatArray

    @classmethod
    def from_ticks(cls, ticks: Sequence[TickRecord]) -> "TrackingTrace":
        arrays = TickArrays.from_ticks(
            ticks,
            "outputs.signals.demand_mm",
            "true_mm",
            "outputs.signals.position_mm",
            "outputs.drive.force_n",
        )
        return cls(arrays.time_s, *arrays.columns)

    @property
    def error_um(self) -> FloatArray:
        return 1e3 * (self.true_mm - self.demand_mm)

    @property
    def position_error_um(self) -> FloatArray:
        return 1e3 * (self.reported_mm - self.true_mm)

    def compute_metrics(self) -> dict[str, float]:
        return {
            "rate_hz": round(float((len(self.time_s) - 1) / self.time_s[-1]), 6),
            "tracking_mean_um": float(np.abs(self.error_um).mean()),
            "tracking_peak_um": float(np.abs(self.error_um).max()),
            "position_rmse_um": float(np.sqrt(np.mean(self.position_error_um**2))),
        }


def follow_sine(session: AxisSession) -> TrackingTrace:
    """Run two periods of the sine, and return the trace of the second."""
    client = AxisClient(session)
    client.move_to(CENTRE_MM - AMPLITUDE_MM)
    with client.capture_ticks() as ticks:
        client.execute_motion(SineMove(2 * AMPLITUDE_MM, FREQUENCY_HZ, cycle_count=2))
    period_tick_count = round(session.settings.loop.rate_hz / FREQUENCY_HZ)
    return TrackingTrace.from_ticks(ticks[-period_tick_count - 1 :])


def track_sine(
    settings: Settings,
    model: PositionModel,
    use_encoder: bool = False,
    prepare: Callable[[AxisSession], None] | None = None,
) -> TrackingTrace:
    with open_session(settings, model, prepare=prepare) as session:
        if use_encoder:
            session.connection.execute_command(UseEncoder(settings.simulator.drive.encoder_zero_mm))
        return follow_sine(session)


def track_paper_sine(use_encoder: bool = False) -> TrackingTrace:
    return track_sine(build_paper_settings(), load_bundled_model(paper=True), use_encoder)
