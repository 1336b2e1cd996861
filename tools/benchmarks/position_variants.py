"""Calibrates variants of the reference rig, and scores them in motion at 90% of rated force."""

import tempfile
from collections.abc import Iterator
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

import numpy as np
import yaml

from controller.commissioning.calibration.automatic import run_calibration
from controller.commissioning.calibration.coordinate_frame import ZeroSource
from controller.commissioning.commissioning_session import CommissioningSession
from controller.config.loader import load_config
from controller.config.position_model import load_configured_position_model
from controller.config.settings import Settings
from controller.core.commands import UseEncoder
from controller.realtime.messages import TickRecord
from controller.service.axis_client import AxisClient
from controller.service.session import open_session
from controller.storage.paths import SIMULATOR_CONFIG_PATH
from models.position.error_metrics import compute_rms_um
from models.position.estimation.estimator import HallPositionEstimator
from models.position.model import PositionModel
from models.position.training.sweep import CalibrationSweep
from models.position.training.trainer import train_from_sweep
from tools.reports.calibration_report import write_calibration_report
from tools.tables.sweep_csv import read_sweep
from tools.terminal_operator import TerminalOperator

VARIANTS = {
    "Motor's field, 0.5 mT": {"motor_field_mt": 0.5},
    "Magnet track, 5 mT": {"track_field_mt": 5.0},
    "50 Hz pickup, 0.5 mT": {"mains_field_mt": 0.5},
}
_RATED_FORCE_N = 20.0
_LOAD_N = 18.0
_LOAD_RAMP_S = 0.5
_ENDS_MM = (1.0, 11.0)
_SPEED_MM_S = 10.0


def score_calibrated_variants(seed: int) -> Iterator[tuple[str, float, float, float]]:
    """Yield the name, the paper and default models' RMSE in µm, and the default's valid percent."""
    for name, variant in VARIANTS.items():
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "variant.yaml"
            values = yaml.safe_load(SIMULATOR_CONFIG_PATH.read_text(encoding="utf-8"))
            values["limits"] |= {"force_n": _RATED_FORCE_N, "rms_force_n": _RATED_FORCE_N}
            values["simulator"] |= {"seed": seed, "sensors": {"imperfect": True, **variant}}
            path.write_text(yaml.safe_dump(values), encoding="utf-8")
            config = load_config(path)
            with redirect_stderr(StringIO()):
                results = run_calibration(
                    config,
                    CommissioningSession(config.settings),
                    TerminalOperator(confirmed=True),
                    write_calibration_report,
                    ZeroSource.NEW,
                )
            settings = load_config(path).settings
            default_model = load_configured_position_model(settings)
            sweep = read_sweep(results["sweep"])
        paper_model = train_from_sweep(
            CalibrationSweep(sweep.positions_mm, sweep.fields_mt, simulated=True), paper=True
        )
        ticks = _record_loaded_moves(settings, default_model)
        # The simulated operator compresses both hard stops equally, so their midpoint aligns the
        # calibrated coordinate frame with the plant's.
        stage = settings.simulator.stage
        offset_mm = (sum(results["hard_stops_mm"]) - stage.low_stop_mm - stage.high_stop_mm) / 2
        paper_um, _ = _score_model(paper_model, ticks, offset_mm)
        default_um, valid_percent = _score_model(default_model, ticks, offset_mm)
        yield name, paper_um, default_um, valid_percent


def _record_loaded_moves(settings: Settings, model: PositionModel) -> list[TickRecord]:
    """Cross the stroke under each sign of load. Encoder feedback favours neither model."""
    with open_session(settings, model) as session:
        assert session.simulation is not None
        client, stage = AxisClient(session), session.simulation.stage
        session.connection.execute_command(UseEncoder(0.0))
        client.run_for(0.05)
        client.move_to(_ENDS_MM[0], _SPEED_MM_S)
        with client.capture_ticks() as ticks:
            for load_n, end_mm in zip((_LOAD_N, -_LOAD_N), _ENDS_MM[::-1], strict=True):
                for step_n in np.linspace(stage.disturbance_n, load_n, 100).tolist():
                    stage.advance_time()
                    stage.disturbance_n = step_n
                    client.run_for(_LOAD_RAMP_S / 100)
                client.move_to(end_mm, _SPEED_MM_S)
        stage.disturbance_n = 0.0
    return ticks


def _score_model(
    model: PositionModel, ticks: list[TickRecord], offset_mm: float
) -> tuple[float, float]:
    """Return the RMSE in µm and valid percent, from each tick's first scan, skew and force."""
    estimator = HallPositionEstimator(model)
    errors_mm = []
    for previous, tick, following in zip(ticks, ticks[1:], ticks[2:], strict=False):
        assert tick.true_mm is not None and following.true_mm is not None
        scan, now_ns = tick.inputs.scans[0], tick.inputs.time_ns
        skew_mm = previous.outputs.signals.velocity_mm_s * scan.interval_ns * 1e-9
        measurement = estimator.estimate_position(
            scan.fields_mt, 1, skew_mm, previous.outputs.drive.force_n
        )
        fraction = (scan.time_ns - now_ns) / (following.inputs.time_ns - now_ns)
        true_mm = tick.true_mm + fraction * (following.true_mm - tick.true_mm) + offset_mm
        if measurement.valid:
            errors_mm.append(measurement.position_mm - true_mm)
    return compute_rms_um(np.array(errors_mm)), 100 * len(errors_mm) / (len(ticks) - 2)
