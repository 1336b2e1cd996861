"""The `train`, `locate` and `design` commands."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

from controller.storage.sweep_file import write_sweep
from models.plant.hall_array import REFERENCE_DRIFT, FieldDrift
from models.position.model import load_bundled_model, load_position_model
from models.position.training.assessment import assess_model
from models.position.training.sweep import CalibrationSweep
from tools.benchmarks.reference_model import SWEEP_MM, create_reference_array

ARRAY = create_reference_array(4)


def save_sweep(name, positions=SWEEP_MM, drift=REFERENCE_DRIFT):
    fields_mt = ARRAY.simulate_sweep_mt(positions, drift)
    write_sweep(Path(name), CalibrationSweep(positions, fields_mt, simulated=True))


def test_a_model_trained_on_volts_locates_millitesla(cli):
    header = ",".join(["position_mm", *(f"hall{i}_v" for i in range(1, 10))])
    rows = np.column_stack([SWEEP_MM, 2.5 + ARRAY.simulate_sweep_mt(SWEEP_MM) / 40])
    np.savetxt("volts.csv", rows, "%.6f", ",", header=header, comments="")
    save_sweep("later.csv")
    trained = cli("train", "volts.csv", "-o", "m.onnx", "--json").json
    assert (trained["verdict"], trained["simulated"]) == ("good", False)
    output_rows = list(csv.DictReader(cli("locate", "m.onnx", "later.csv").stdout.splitlines()))
    assert {row["valid"] for row in output_rows} == {"1"}
    assert np.std([float(row["position_mm"]) for row in output_rows] - SWEEP_MM) < 0.003


def test_the_report_evaluates_the_validation_sweep(cli):
    save_sweep("sweep.csv", drift=FieldDrift())
    save_sweep("check.csv", drift=FieldDrift(strength=-0.08))
    result = cli(
        "train", "sweep.csv", "-o", "m.onnx", "--validate", "check.csv", "--report", "r.html"
    )
    page = Path("r.html").read_text()
    assert result.exit_code == 0
    assert all(text in page for text in ("Verdict: usable", "Recalibrate", "hall9", "<img"))
    assert load_position_model(Path("m.onnx").read_bytes(), "m.onnx").simulated


@pytest.mark.parametrize("noise_mt", [0.0, 0.05])
def test_a_model_with_disconnected_sensors_is_not_good(cli, noise_mt):
    fields_mt = ARRAY.simulate_sweep_mt(SWEEP_MM)
    fields_mt[:, [1, 4, 7]] = np.random.default_rng(0).normal(0, noise_mt, (len(SWEEP_MM), 3))
    write_sweep(Path("sweep.csv"), CalibrationSweep(SWEEP_MM, fields_mt))
    result = cli("train", "sweep.csv", "-o", "m.onnx", "--nodes", 12)
    assert result.exit_code == 0
    assert "Verdict: usable" in result.stdout and "hall2, hall5, hall8" in result.stdout


def test_an_unusable_baseline_is_written_but_fails(cli):
    save_sweep("sweep.csv")
    write_sweep(
        Path("other.csv"), CalibrationSweep(SWEEP_MM, ARRAY.simulate_sweep_mt(SWEEP_MM[::-1]))
    )
    options = ("--paper", "--nodes", 8, "--validate", "other.csv", "--json")
    result = cli("train", "sweep.csv", "-o", "m.onnx", *options)
    assert (result.exit_code, json.loads(result.stdout)["verdict"]) == (1, "unusable")
    assert Path("m.onnx").exists()


def test_an_error_leaves_the_previous_model_and_the_sweep_unchanged(cli):
    save_sweep("few.csv", SWEEP_MM[::100])
    save_sweep("sweep.csv")
    reversed_mt = ARRAY.simulate_sweep_mt(SWEEP_MM[::-1])
    write_sweep(Path("other.csv"), CalibrationSweep(SWEEP_MM, reversed_mt))
    Path("m.onnx").write_text("previous")
    before = Path("sweep.csv").read_bytes()
    for arguments, cause in [
        (["few.csv", "-o", "m.onnx"], "few.csv: too few points"),
        (["sweep.csv", "-o", "./sweep.csv"], "would overwrite"),
        (["sweep.csv", "-o", "m.onnx", "--validate", "other.csv"], "unusable"),
    ]:
        result = cli("train", *arguments)
        assert result.exit_code == 1
        assert cause in result.stderr
    assert (Path("m.onnx").read_text(), Path("sweep.csv").read_bytes()) == ("previous", before)


def test_an_invalid_row_is_nan_and_does_not_change_the_exit_status(cli):
    Path("m.onnx").write_bytes(load_bundled_model().content)
    save_sweep("rows.csv", np.array([3, 12.5, 4]))
    result = cli("locate", "m.onnx", "rows.csv")
    _, out_of_range, last = csv.DictReader(result.stdout.splitlines())
    assert result.exit_code == 0
    assert (out_of_range["position_mm"], out_of_range["valid"], last["valid"]) == ("nan", "0", "1")
    assert out_of_range["problem"] == "outside the calibrated range"


def test_readings_of_another_rig_are_rejected(cli):
    Path("m.onnx").write_bytes(load_bundled_model().content)
    Path("rows.csv").write_text("hall1_mt,hall2_mt\n1,2\n")
    result = cli("locate", "m.onnx", "rows.csv")
    assert "has 2 sensors, and the model was trained on 9" in result.stderr
    assert "not a hallservo position model" in cli("locate", "rows.csv", "rows.csv").stderr


def test_backlash_in_the_reference_is_reported():
    round_trip_mm = np.append(SWEEP_MM, SWEEP_MM[::-1])
    true_mm = round_trip_mm + np.repeat([-0.004, 0.004], len(SWEEP_MM))
    sweep = CalibrationSweep(round_trip_mm, ARRAY.simulate_sweep_mt(true_mm))
    assessment = assess_model(load_bundled_model(), sweep)
    assert any("directions differ by 8 µm" in line for line in assessment.advice)


def test_design_gives_the_reference_rigs_bound_and_proposes_a_lower_one(cli):
    metrics = cli("design", "--first-mm", "-6.733", "--json").json
    assert metrics["bound_rms_um"] == pytest.approx(1.97, abs=0.02)
    assert metrics["drift_bound_rms_um"] == pytest.approx(2.25, abs=0.03)
    assert metrics["proposed"]["drift_bound_worst_um"] < metrics["drift_bound_worst_um"]
    assert Path("design.png").stat().st_size > 10_000


@pytest.mark.slow
def test_design_reports_when_no_layout_is_feasible(cli):
    result = cli("design", "--sensors", "2", "--stroke-mm", "300", "--json")
    assert (result.json["unique"], result.json["proposed"]) == (False, None)
    assert cli("design", "--gap-mm", "nan").exit_code == 2
