"""Recordings shared by the tests of the recorder, the fault report and the scope.

pytest instantiates a fixture once per conftest.py that imports it, so the recordings are cached.
"""

from functools import cache

import numpy as np
import pytest

from controller.scenarios import collision as collision_scenario
from controller.scenarios.ranging import calibrate_array
from controller.service.axis_client import build_move_command
from controller.simulation.interventions import get_ultrasonic_array
from models.collision.model_file import TrainedCollisionModel, encode_model
from models.collision.training import train_model
from tests.controller.recording.support import (
    LOW_RATE_OVERRIDES,
    list_saved_recordings,
    open_recorded_axis,
)
from tests.scenarios.injections import inject_jam
from tests.scenarios.test_ranging import SMALL_ARRAY_OVERRIDES


@pytest.fixture(scope="session")
def full_run_recording(tmp_path_factory):
    """The path of a whole run of 5 s at 200 Hz: two moves, and a third that ends in a jam."""
    return record_full_run(tmp_path_factory.getbasetemp() / "full-run-recording")


@pytest.fixture(scope="session")
def collision_recording(tmp_path_factory):
    """The path of a recording that a collision triggered mid-run, with ranging enabled."""
    return record_collision(tmp_path_factory.getbasetemp() / "collision-recording")


@cache
def record_full_run(directory):
    directory.mkdir()
    with open_recorded_axis(None, LOW_RATE_OVERRIDES, directory / "run.mcap") as axis:
        axis.client.move_to(3, 3)
        axis.client.move_to(9, 3)
        axis.connection.execute_command(build_move_command(2, 5))
        axis.run_for(0.5)
        inject_jam(axis)
        axis.run_for(1.2)
    return directory / "run.mcap"


def train_collision_model():
    overrides = {**LOW_RATE_OVERRIDES, "collision.listen": True}
    with collision_scenario.open_simulated_session(7, overrides) as session:
        capture = collision_scenario.run_random_moves(session, 7, np.random.default_rng(0))
        segments = collision_scenario.extract_segments(capture)
    return TrainedCollisionModel(train_model({"normal": segments})[0])


@cache
def record_collision(directory):
    directory.mkdir()
    (directory / "collision.json").write_bytes(encode_model(train_collision_model()))
    overrides = {
        **SMALL_ARRAY_OVERRIDES,
        "collision.model": directory / "collision.json",
        "recorder.before_s": 1.0,
        "recorder.after_s": 0.3,
    }
    with open_recorded_axis(directory, overrides) as axis:
        calibrate_array(axis.session, frame_count=8)
        get_ultrasonic_array(axis.session.simulation).environment.height_mm = np.diag([300.0, 0, 0])
        axis.client.move_to(2, 10)
        axis.client.move_to(10, 10)
        axis.client.move_to(2, 10)
        axis.connection.execute_command(build_move_command(10, 10))
        axis.run_for(0.4)
        vibration_source = axis.simulation.vibration_source
        vibration_source.vibration.add_ring_down(vibration_source.time_s + 0.001, 0, 10)
        axis.run_for(0.5)
    return list_saved_recordings(directory)[0]
