"""`ultrasonic learn` and `correct` reject what they cannot calibrate, with one verdict."""

import json
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from tests.tools.commands.test_ultrasonic import get_column, parse_rows, write_log
from tools.benchmarks.ultrasonic import disturbances
from tools.commands.ultrasonic import _live_array

LEARN_COMMAND = ("ultrasonic", "learn", "log.csv", "--floor-mm", 1000, "-o", "a.json")
CORRECT_COMMAND = ("ultrasonic", "correct", "log.csv")


def write_floor_log(true_mm):
    readings_mm = true_mm + np.random.default_rng(0).normal(0, 0.3, (20, 4, 4))
    write_log([(*position, mm) for position, mm in np.ndenumerate(readings_mm.round(3))])


def test_a_wrong_floor_distance_is_an_error_and_writes_nothing(cli):
    write_floor_log(900)
    for command in (LEARN_COMMAND, (*CORRECT_COMMAND, "--floor-mm", 1000, "--learn-frames", 10)):
        result = cli(*command)
        assert (result.exit_code, result.stdout) == (1, "")
        assert "the floor measures 900 mm" in result.stderr
    assert not Path("a.json").exists()


def test_a_stored_calibration_is_checked_like_a_new_one(cli):
    write_floor_log(1000)
    assert cli(*LEARN_COMMAND, "--json").json["verdict"] == "good"
    document = json.loads(Path("a.json").read_text())
    Path("a.json").write_text(json.dumps(document | {"log_gain": [np.log(0.76)] * 16}))
    result = cli(*CORRECT_COMMAND, "--learned", "a.json")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "a.json: the floor measures 760 mm" in result.stderr

    document["log_gain"][6] -= 0.04
    Path("a.json").write_text(json.dumps(document))
    result = cli(*CORRECT_COMMAND, "--learned", "a.json")
    assert not get_column(parse_rows(result), "valid")[6::16].any()
    assert "Unlearned nodes, as (row, col): (1, 2)." in result.stderr


def assert_incomplete_verdict(cli, command):
    text, as_json = cli(*command), cli(*command, "--json")
    results = json.loads(as_json.stdout)
    assert (text.exit_code, as_json.exit_code) == (1, 1)
    assert (results["verdict"], results["nodes_learned"], results["nodes"]) == (
        "incomplete",
        10,
        16,
    )
    assert results["unlearned_nodes"] == [[row, column] for row in (0, 1) for column in range(3)]
    assert "incomplete" in text.stdout
    assert "6 of 16 nodes are unlearned, as (row, col): (0, 0), (0, 1)" in text.stderr


@pytest.mark.parametrize("reading_mm", [np.nan, 700, 960])
def test_learning_ten_of_sixteen_nodes_from_a_log_is_incomplete(cli, reading_mm):
    true_mm = np.full((4, 4), 1000.0)
    true_mm[:2, :3] = reading_mm
    write_floor_log(true_mm)
    assert_incomplete_verdict(cli, LEARN_COMMAND)
    assert json.loads(Path("a.json").read_text())["log_gain"].count(None) == 6


def test_learning_ten_of_sixteen_nodes_on_a_running_axis_is_incomplete(cli, monkeypatch):
    nodes = [
        {"row": row, "col": column, "health": "unlearned" if row < 2 and column < 3 else "ok"}
        for row, column in np.ndindex(4, 4)
    ]
    finished = {"lessons": 1, "problem": None, "file": "ranging.json", "nodes": nodes}
    client = Mock(send_request=Mock(side_effect=[{"lessons": 0}, {}, finished] * 2))
    monkeypatch.setattr(_live_array, "connect_running_axis", lambda _: client)
    assert_incomplete_verdict(cli, ("ultrasonic", "learn"))


@pytest.mark.parametrize("learn_frame_count", [20, 100, 1455])
def test_the_ghost_echoes_of_a_real_sensor_are_invalid(
    cli, third_party_directory, learn_frame_count
):
    path = third_party_directory / "recordings" / "ultrasonic" / "echo_vs_temperature.csv"
    distance_mm = 0.1717 * np.loadtxt(path, delimiter=",", skiprows=1)[:, 2]
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(distance_mm, 10, "reflect"), 21)
    is_ghost = abs(distance_mm - np.median(windows, axis=1)) > 25
    write_log([(frame, 0, 0, mm) for frame, mm in enumerate(distance_mm)])
    options = ("--floor-mm", 500, "--learn-frames", learn_frame_count)
    valid = get_column(parse_rows(cli(*CORRECT_COMMAND, *options)), "valid")
    assert (is_ghost.sum(), valid[is_ghost].sum()) == (11, 0)
    assert valid.mean() > 0.85


def test_the_disturbance_scenarios_meet_their_targets():
    scores = {
        name: disturbances.score_scenario(scenario, [11])
        for name, scenario in disturbances.SCENARIOS.items()
    }
    assert [target for target in disturbances.evaluate_targets(scores) if not target.met] == []
