import csv
import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.models.ranging.scenes import CALIBRATION_FRAMES, FLOOR_MM, RangingScene
from tools.benchmarks.ultrasonic import accuracy, driver_accuracy, scenarios

HEADER = "frame,row,col,distance_mm"
CALIBRATION_OPTIONS = ("--floor-mm", FLOOR_MM, "--learn-frames", CALIBRATION_FRAMES)
SCENE = RangingScene(shape=(4, 5), frame_count=60)
READINGS_MM = SCENE.simulate_readings().round(3)
ROWS = [(*position, mm) for position, mm in np.ndenumerate(READINGS_MM)]


def write_log(rows=ROWS, header=HEADER, name="log.csv", separator=","):
    lines = [header, *(separator.join(map(str, row)) for row in rows)]
    Path(name).write_text("\n".join(lines) + "\n")
    return name


def parse_rows(result):
    assert result.exit_code == 0, result.stderr
    return list(csv.DictReader(io.StringIO(result.stdout)))


def get_column(rows, name="corrected_mm"):
    return np.array([float(row[name]) for row in rows])


@pytest.fixture
def run_correct(cli):
    return lambda log, *options: cli(
        "ultrasonic", "correct", log, *(options or CALIBRATION_OPTIONS)
    )


@pytest.mark.parametrize(("options", "noise_floor_factor"), [((), 1.3), (("--paper",), 3)])
def test_correct_prints_the_same_rows_with_their_corrections(
    run_correct, options, noise_floor_factor
):
    rows = parse_rows(run_correct(write_log(), *CALIBRATION_OPTIONS, *options))
    assert list(rows[0]) == [*HEADER.split(","), "corrected_mm", "valid"]
    np.testing.assert_array_equal(get_column(rows, "distance_mm"), READINGS_MM.ravel())
    assert get_column(rows, "valid").mean() > 0.99
    errors = SCENE.compute_errors_pct(get_column(rows).reshape(READINGS_MM.shape))[SCENE.covered]
    assert np.nanmean(errors) < noise_floor_factor * SCENE.noise_floor_pct


def test_row_order_numbering_and_spreadsheet_format_do_not_change_the_result(run_correct):
    expected = get_column(parse_rows(run_correct(write_log())))
    order = np.random.default_rng(0).permutation(len(ROWS))
    rows = [
        (str(mm).replace(".", ","), column + 1, "=1+1", row + 1, 7 + 10 * frame)
        for frame, row, column, mm in (ROWS[index] for index in order)
    ]
    header = "Line 3\n\nDistance (mm);Column;Note;Row;Frame"
    actual = parse_rows(run_correct(write_log(rows, header, separator=";")))
    np.testing.assert_array_equal(get_column(actual), expected[order])
    np.testing.assert_array_equal(get_column(actual, "distance_mm"), READINGS_MM.ravel()[order])
    assert actual[0]["Note"] == "'=1+1"


def test_missed_echoes_are_invalid_and_missing_and_dead_nodes_are_tolerated(run_correct):
    missed = ["", "0", "NaN", "-1", "inf"]
    rows = [
        (frame, row, column, missed[frame % 5] if (row, column) == (2, 2) and frame > 80 else mm)
        for frame, row, column, mm in ROWS
        if (row, column) != (1, 1)
    ]
    result = run_correct(write_log(rows))
    actual = parse_rows(result)
    assert [row["valid"] == "0" for row in actual] == [isinstance(row[3], str) for row in rows]
    np.testing.assert_array_equal(np.isnan(get_column(actual)), get_column(actual, "valid") == 0)
    assert "Dead nodes, as (row, col): (2, 2)." in result.stderr


def test_a_log_with_one_reading_in_each_frame_is_corrected_too(run_correct):
    log = write_log([(index, *row[1:]) for index, row in enumerate(ROWS)])
    options = ("--floor-mm", FLOOR_MM, "--learn-frames", 20 * CALIBRATION_FRAMES)
    rows = parse_rows(run_correct(log, *options))
    errors = SCENE.compute_errors_pct(get_column(rows).reshape(READINGS_MM.shape))[SCENE.covered]
    assert errors.mean() < 1.5 * SCENE.noise_floor_pct


def test_correcting_its_own_output_replaces_the_columns(run_correct):
    first = run_correct(write_log())
    Path("again.csv").write_text(first.stdout)
    assert run_correct("again.csv").stdout == first.stdout


def test_a_calibration_from_one_log_corrects_another(cli, run_correct):
    empty = write_log(ROWS[: 20 * CALIBRATION_FRAMES], name="empty.csv")
    learn_result = cli(
        "ultrasonic", "learn", empty, "--floor-mm", FLOOR_MM, "-o", "a.json", "--json"
    )
    assert learn_result.json["nodes_learned"] == 20
    log = write_log(ROWS[20 * CALIBRATION_FRAMES :])
    rows = parse_rows(run_correct(log, "--learned", "a.json"))
    errors = 100 * abs(get_column(rows) / SCENE.true_mm[CALIBRATION_FRAMES:].ravel() - 1)
    assert errors[SCENE.covered[CALIBRATION_FRAMES:].ravel()].mean() < 1.3 * SCENE.noise_floor_pct
    result = run_correct(write_log([(0, 4, 0, 900)]), "--learned", "a.json")
    assert "outside the 4 × 5 grid" in result.stderr

    document = json.loads(Path("a.json").read_text())
    for change, expected_message in [
        ({"version": 3}, "has version 3"),
        ({"offset_mm": [0]}, "a value for each node"),
        ({"floor_mm": "far"}, "floor_mm"),
    ]:
        Path("b.json").write_text(json.dumps(document | change))
        result = run_correct(empty, "--learned", "b.json")
        assert (result.exit_code, expected_message in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [
        ([], "no rows"),
        (ROWS[:100], "fewer than the 60"),
        ([*ROWS, ROWS[3]], "log.csv:2402: this frame, row and col are a duplicate"),
        ([(0, 0.5, 0, 900)], "log.csv:2: row and col must be whole"),
        ([("", 0, 0, 900)], "log.csv:2: frame is not a number"),
        ([(0, 0, 0, 900), (0, 10**6, 0, 900)], "over the limit"),
        ([(*row[:3], row[3] / 10) for row in ROWS], "its unit"),
    ],
)
def test_an_invalid_log_is_rejected_with_its_cause(run_correct, rows, expected_message):
    result = run_correct(write_log(rows))
    assert (result.exit_code, result.stdout) == (1, "")
    assert expected_message in result.stderr


@pytest.mark.parametrize(
    "options",
    [
        ("--floor-mm", 1200),
        ("--floor-mm", "nan", "--learn-frames", 5),
        (*CALIBRATION_OPTIONS, "--gauge-mm", 50),
        (*CALIBRATION_OPTIONS, "--learned", "a.json"),
    ],
)
def test_inconsistent_options_are_a_usage_error(run_correct, options):
    assert run_correct(write_log(ROWS[:1]), *options).exit_code == 2


def test_the_heat_map_is_saved_but_never_overwrites_the_log(run_correct):
    result = run_correct(write_log(), *CALIBRATION_OPTIONS, "--heat-map", "log.csv")
    assert "would overwrite" in result.stderr
    assert parse_rows(run_correct("log.csv", *CALIBRATION_OPTIONS, "--heat-map", "map.png"))
    assert Path("map.png").read_bytes().startswith(b"\x89PNG")


def test_air_recovers_the_model_slope_despite_temperature_dependent_cycle_slips(cli):
    celsius = np.linspace(10, 30, 200)
    slipped_cycles = np.random.default_rng(0).poisson((30 - celsius) / 8)
    echo_us = 1e6 / (331.5 + 0.6 * celsius) + 25 * slipped_cycles
    log = write_log(zip(celsius, [0] * 200, echo_us, strict=True), "temperature,humidity,time")
    metrics = cli("ultrasonic", "air", log, "--json").json
    assert metrics["within_cycles_pct_per_k"] == pytest.approx(metrics["model_pct_per_k"], abs=0.01)
    assert metrics["measured_pct_per_k"] < metrics["model_pct_per_k"] - 0.05


def test_a_real_sensor_reads_shorter_in_warm_air_and_is_not_flagged_as_stuck(
    cli, run_correct, third_party_directory
):
    real = third_party_directory / "recordings" / "ultrasonic" / "echo_vs_temperature.csv"
    metrics = cli("ultrasonic", "air", real, "--json").json
    assert metrics["measured_pct_per_k"] < metrics["model_pct_per_k"] < 0
    assert metrics["compensated_spread_pct"] < metrics["raw_spread_pct"]
    distance_mm = 0.1717 * np.loadtxt(real, delimiter=",", skiprows=1)[:, 2]
    log = write_log([(frame, 0, 0, mm) for frame, mm in enumerate(distance_mm)])
    rows = parse_rows(run_correct(log, "--floor-mm", 500, "--learn-frames", 100))
    assert get_column(rows, "valid").mean() > 0.95


def test_a_short_paper_scenario_falls_from_eleven_percent_to_its_target():
    scenario = replace(scenarios.PAPER, learning_frame_count=200, frame_count=400)
    scores = accuracy.score_methods(scenario, [11], ["default", "paper"])
    assert scores["raw"].mape_pct > 9
    assert scores["noise_floor"].mape_pct < scores["default"].mape_pct < 0.006
    assert scores["paper"].mape_pct < 0.05


def test_the_default_method_outperforms_the_paper_method_through_the_driver():
    scores = driver_accuracy.score_methods([11], learning_frame_count=40, frame_count=80)
    assert scores["default"].mape_pct < scores["paper"].mape_pct < scores["raw"].mape_pct / 5


@pytest.mark.slow
def test_the_benchmark_meets_its_targets_for_accuracy(cli):
    targets = cli("bench", "ultrasonic", "--json").json["targets"]
    untimed = [t for t in targets if "ms" not in t["what"] and "× time" not in t["what"]]
    assert [target["what"] for target in untimed if not target["met"]] == []
