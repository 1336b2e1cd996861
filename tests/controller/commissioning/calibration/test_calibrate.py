"""End-to-end tests of `hallservo calibrate` on simulated rigs."""

import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from controller.commissioning import commissioning_session
from controller.commissioning.calibration import installation, manual
from controller.commissioning.calibration.automatic import run_calibration
from controller.commissioning.calibration.coordinate_frame import ZeroSource
from controller.commissioning.calibration.mechanics import MechanicsEstimate
from controller.config.dotted_keys import apply_overrides
from controller.config.loader import load_config
from controller.config.position_model import load_configured_position_model
from controller.service.axis_client import AxisClient
from controller.service.session import open_session
from drivers.canopen_stack.cia402 import POWERED_STATES
from models.errors import DataError
from tests.controller.commissioning.calibration.rig_configs import (
    FAST_OVERRIDES,
    measure_zero_error_um,
    write_rig_config,
)
from tools.reports.calibration_report import write_calibration_report
from tools.tables.sweep_csv import read_sweep
from tools.terminal_operator import TerminalOperator

WORST_CASE_OVERRIDES = FAST_OVERRIDES | {
    "drive.encoder_um_per_count": 0.5,
    "limits.force_n": 8,
    "simulator.drive.reversed": True,
    "simulator.drive.encoder_um_per_count": -0.5,
    # The counter wraps in the middle of the stroke.
    "simulator.drive.encoder_zero_mm": 5.0 - 2**31 * 0.0005,
    "simulator.sensors.imperfect": True,
    "simulator.sensors.motor_field_mt": 0.5,
}


@pytest.fixture(scope="module")
def initial_calibration(tmp_path_factory):
    path = write_rig_config(tmp_path_factory.mktemp("rig") / "rig.yaml", WORST_CASE_OVERRIDES)
    config = load_config(path)
    commissioning = commissioning_session.CommissioningSession(config.settings)
    operator = TerminalOperator(confirmed=True)
    results = run_calibration(
        config, commissioning, operator, write_calibration_report, ZeroSource.KEEP
    )
    return results, commissioning.simulation


@pytest.fixture
def calibrated_config(initial_calibration, tmp_path):
    shutil.copytree(initial_calibration[0]["config"].parent, tmp_path, dirs_exist_ok=True)
    return tmp_path / "rig.yaml"


@pytest.fixture
def simulation_hooks():
    """Callbacks that the `simulations` fixture calls with each new simulation."""
    return []


@pytest.fixture
def simulations(monkeypatch, simulation_hooks):
    """The simulations that commands have created, in order."""
    created, create_original = [], commissioning_session.create_simulation

    def create_and_record(settings):
        simulation = create_original(settings)
        created.append(simulation)
        for hook in simulation_hooks:
            hook(simulation)
        return simulation

    monkeypatch.setattr(commissioning_session, "create_simulation", create_and_record)
    return created


def read_calibration_files(path):
    return [path.with_suffix(suffix).read_bytes() for suffix in (".onnx", ".calibration.yaml")]


def test_an_unknown_rig_with_reversed_signs_is_calibrated_clear_of_its_stops(initial_calibration):
    results, simulation = initial_calibration
    assert results["verdict"] == "good" and results["rmse_um"] < 2.4 and results["simulated"]
    assert results["motor_reversed"] and results["encoder_reversed"]
    assert results["mass_kg"] == pytest.approx(2.0, rel=0.15)
    assert results["range_mm"] == pytest.approx((0, 12), abs=0.1)
    assert results["limits_mm"] == pytest.approx((0.5, 11.5), abs=0.02)
    assert results["noise_mt"] == pytest.approx(np.full(9, 0.051), rel=0.15)
    assert results["coupling_mt_per_n"] == pytest.approx(simulation.array.motor_mt / 20, abs=0.004)
    assert not simulation.stage.hit_hard_stop and simulation.drive.state not in POWERED_STATES
    assert "Verdict: good" in results["report"].read_text()


def test_the_sweep_speed_does_not_bias_its_readings(initial_calibration):
    results, simulation = initial_calibration
    sweep = read_sweep(results["sweep"].with_name("rig.validation.csv"))
    true_mt = simulation.array.compute_unclipped_mt(sweep.positions_mm)
    unsaturated = abs(true_mt) < 95
    shifted_mt = simulation.array.compute_unclipped_mt(sweep.positions_mm + 1e-3)
    slopes = (shifted_mt - true_mt) * unsaturated
    weighted_errors = (sweep.fields_mt - true_mt) * slopes
    rising = np.gradient(sweep.positions_mm) > 0
    rising_um, falling_um = (
        np.sum(weighted_errors[rows], 0) / np.sum(slopes[rows] ** 2, 0)
        for rows in (rising, ~rising)
    )
    steep = np.sqrt(np.mean(slopes**2, axis=0)) > 0.008
    # Uncompensated, the encoder's lag alone would cause a difference of 1.8 µm.
    assert steep.sum() >= 3 and abs(rising_um - falling_um)[steep].max() < 0.6


def test_the_service_moves_in_the_correct_direction_after_calibration(calibrated_config):
    gains = MechanicsEstimate(1, 2.0, 0.4, 0.002).compute_gains(0.002)
    settings = apply_overrides(load_config(calibrated_config).settings, {"control": gains})
    with open_session(settings, load_configured_position_model(settings)) as session:
        session.run_for(0.05)
        AxisClient(session).move_to(8.0, 10.0)
        session.run_for(0.3)
        assert session.simulation.stage.position_mm == pytest.approx(8.0, abs=0.02)


def test_recalibration_keeps_the_zero_though_the_encoder_and_a_stop_have_changed(
    cli, calibrated_config
):
    before_um = measure_zero_error_um(calibrated_config)
    old_contents = read_calibration_files(calibrated_config)
    overrides = {
        "simulator.drive.encoder_zero_mm": 321.0,
        "simulator.drive.encoder_um_per_count": 0.5,
        "simulator.stage.low_stop_mm": 0.4,
        "simulator.sensors.drift.strength": -0.03,
    }
    write_rig_config(calibrated_config, WORST_CASE_OVERRIDES | overrides)
    results = cli("calibrate", calibrated_config, "--yes", "--json").json
    assert results["zero"] == "model" and not results["encoder_reversed"]
    assert results["limits_mm"] == pytest.approx([1.9, 11.5], abs=0.02)
    assert measure_zero_error_um(calibrated_config) == pytest.approx(before_um, abs=0.7)
    assert read_calibration_files(Path("rig.previous/rig.yaml")) == old_contents


@pytest.mark.slow
def test_after_the_sensors_have_moved_the_stops_give_the_zero(cli, calibrated_config):
    before_um = measure_zero_error_um(calibrated_config)
    write_rig_config(calibrated_config, WORST_CASE_OVERRIDES | {"simulator.sensors.first_mm": -6.3})
    assert "put the zero 0.4" in cli("calibrate", calibrated_config, "--yes").stderr
    assert cli("calibrate", calibrated_config, "--yes", "--zero", "stops").exit_code == 0
    assert measure_zero_error_um(calibrated_config) == pytest.approx(before_um, abs=5)


@pytest.mark.slow
def test_a_failed_training_leaves_the_sweep_and_the_old_model(cli, calibrated_config, monkeypatch):
    def raise_data_error(*_, **__):
        raise DataError("the layout is ambiguous.")

    monkeypatch.setattr(installation, "train_from_sweep", raise_data_error)
    old_contents = read_calibration_files(calibrated_config)
    result = cli("calibrate", calibrated_config, "--yes")
    assert result.exit_code == 1 and "rig.attempt.sweep.csv" in result.stderr
    assert read_calibration_files(calibrated_config) == old_contents
    assert cli("train", "rig.attempt.sweep.csv", "-o", "other.onnx").exit_code == 0


def test_verify_passes_a_healthy_rig_and_changes_nothing(cli, calibrated_config):
    old_contents = read_calibration_files(calibrated_config)
    results = cli("calibrate", calibrated_config, "--verify", "--yes", "--json").json
    assert results["passed"] and results["rmse_um"] < 2.6
    assert read_calibration_files(calibrated_config) == old_contents


@pytest.mark.parametrize(
    ("override", "message"),
    [
        pytest.param(
            {"simulator.drive.encoder_um_per_count": -0.503},
            "scale differs",
            marks=pytest.mark.slow,
        ),
        ({"simulator.drive.encoder_um_per_count": -2.0}, "The model measures 4."),
        ({"simulator.drive.reversed": False}, "polarity does not match drive.reversed"),
        ({"simulator.sensors.drift.strength": -1}, "no magnet"),
        pytest.param(
            {"simulator.sensors.drift.strength": -0.08}, "drifted", marks=pytest.mark.slow
        ),
    ],
)
def test_verify_reports_what_has_changed(cli, calibrated_config, simulations, override, message):
    write_rig_config(calibrated_config, WORST_CASE_OVERRIDES | override)
    result = cli("calibrate", calibrated_config, "--verify", "--yes")
    assert result.exit_code == 1 and message in result.stderr
    assert not simulations[-1].stage.hit_hard_stop


def test_a_failed_verification_has_one_verdict(cli, calibrated_config):
    scale_error = {"simulator.drive.encoder_um_per_count": -0.501}
    write_rig_config(calibrated_config, WORST_CASE_OVERRIDES | scale_error)
    result = cli("calibrate", calibrated_config, "--verify", "--yes")
    page = Path("rig.verify.html").read_text()
    assert result.exit_code == 1 and "Verdict (simulated): unusable" in result.stdout
    assert "Verdict: unusable" in page and "scale differs" in page


def test_verify_rejects_an_unwritable_report_before_it_moves(cli, calibrated_config):
    Path("rig.verify.html").mkdir()
    result = cli("calibrate", calibrated_config, "--verify", "--yes")
    assert result.exit_code == 1 and "is a directory" in result.stderr
    assert "force pulses" not in result.stderr + result.stdout


@pytest.mark.parametrize("lines", [["n"], ["", "no"], []])
def test_the_motor_is_never_enabled_without_confirmation(
    cli, tmp_path, simulations, simulation_hooks, feed_stdin, lines
):
    states = set()

    def record_drive_states(simulation):
        simulation.can_buses["can0"].listeners.append(lambda _: states.add(simulation.drive.state))

    simulation_hooks.append(record_drive_states)
    feed_stdin(*lines)
    assert cli("calibrate", write_rig_config(tmp_path / "rig.yaml", FAST_OVERRIDES)).exit_code == 1
    assert states and not states & set(POWERED_STATES)
    assert [path.name for path in tmp_path.iterdir()] == ["rig.yaml"]


@pytest.mark.parametrize("fault_case", ["Interrupted", "drive"])
def test_an_interrupted_sweep_stops_and_retains_the_model(
    cli, calibrated_config, simulations, simulation_hooks, fault_case
):
    trigger_positions_mm = []

    def inject_fault(simulation):
        def check_trigger(_):
            is_powered = simulation.drive.state in POWERED_STATES
            if is_powered and simulation.stage.position_mm < 4 and not trigger_positions_mm:
                trigger_positions_mm.append(simulation.stage.position_mm)
                if fault_case == "drive":
                    simulation.drive.disconnect_power()
                else:
                    signal.raise_signal(signal.SIGINT)

        simulation.can_buses["can0"].listeners.append(check_trigger)

    simulation_hooks.append(inject_fault)
    old_contents = read_calibration_files(calibrated_config)
    result = cli("calibrate", calibrated_config, "--yes")
    assert result.exit_code == 1 and fault_case in result.stderr
    assert read_calibration_files(calibrated_config) == old_contents
    assert simulations[-1].drive.state not in POWERED_STATES
    assert simulations[-1].stage.position_mm == pytest.approx(trigger_positions_mm[0], abs=0.2)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ({"drive.encoder_um_per_count": None}, "--manual"),
        ({"drive.encoder_um_per_count": 0.01}, "a travel of 0.14"),
        ({"simulator.sensors.drift.strength": -1}, "did not change"),
        ({"simulator.stage.load_n": 3.0}, "Mount the axis horizontally"),
        ({"limits.max_mm": 12.8}, "no further out than 12.4"),
        ({"drive.reversed": True}, "drive.reversed is true, but the measured value"),
        ({"drive.encoder_reversed": True}, "Remove that line"),
    ],
)
def test_a_rig_that_cannot_be_calibrated_is_rejected_with_the_cause(
    cli, tmp_path, override, message
):
    path = write_rig_config(tmp_path / "rig.yaml", FAST_OVERRIDES | override)
    result = cli("calibrate", path, "--yes")
    assert result.exit_code == 1 and message in result.stderr
    assert not Path("rig.onnx").exists()


def test_the_simulator_never_replaces_a_real_rigs_model(cli, tmp_path):
    Path("rig.onnx").write_bytes(b"a real model")
    path = write_rig_config(tmp_path / "rig.yaml", {"rig": "hardware"})
    result = cli("calibrate", path, "--sim", "-y")
    assert result.exit_code == 1 and "the real rig's calibration" in result.stderr


@pytest.mark.slow
def test_the_bundled_simulator_is_calibrated_in_a_separate_directory(cli):
    results = cli("calibrate", "--sim", "--yes", "--json").json
    assert results["model"] == "calibration-sim/simulator.onnx" and results["rmse_um"] < 2.4
    assert not any(results["coupling_mt_per_n"])
    assert abs(measure_zero_error_um(Path(results["config"]))) < 3


def test_manual_calibration_resumes_and_gives_a_model_and_the_polarity(
    cli, tmp_path, feed_stdin, monkeypatch
):
    confirm_motion = manual.confirm_motion

    def delete_attempt_files_and_confirm(*arguments):
        for attempt_path in tmp_path.glob("rig.attempt.*"):
            attempt_path.unlink()
        confirm_motion(*arguments)

    monkeypatch.setattr(manual, "confirm_motion", delete_attempt_files_and_confirm)
    overrides = {"drive.encoder_um_per_count": None, "simulator.drive.reversed": True}
    path = write_rig_config(tmp_path / "rig.yaml", FAST_OVERRIDES | overrides)
    positions_mm = np.linspace(0, 12, 31).round(2)
    entries = [f"{position_mm} mm".replace(".", ",") for position_mm in positions_mm[:12]]
    feed_stdin(*entries, "done", "nan", "3.3", "undo")
    result = cli("calibrate", path, "--manual")
    assert result.exit_code == 1
    assert "Add at least 18" in result.stderr and "Invalid position" in result.stderr
    assert "holds 12 points" in cli("calibrate", path, "--manual").stderr
    feed_stdin("5.55", *positions_mm[12:], "undo 5,55", "DONE", "y")
    results = cli("calibrate", path, "--manual", "--resume", "--json").json
    assert results["verdict"] == "good" and results["rmse_um"] < 3
    assert load_config(path).settings.drive.reversed
    assert abs(measure_zero_error_um(path)) < 1.5
