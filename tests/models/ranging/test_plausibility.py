"""A calibration is accepted only where the air and the sensors' tolerance explain it."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from models.ranging.calibration import RangingCalibration
from models.ranging.calibrator import ArrayCalibrator
from models.ranging.plausibility import exclude_outlier_nodes, get_plausibility_error
from tools.benchmarks.ultrasonic import scenarios

FLOOR_MM = 1000.0


def calibrate_scene(true_mm, common_gain=1.0, gauge_mm=None):
    """Return the mask of calibrated nodes and the error message."""
    rng, shape = np.random.default_rng(2), true_mm.shape[1:]
    gains = common_gain * rng.lognormal(0, 0.005, shape)
    calibrator = ArrayCalibrator(shape, FLOOR_MM, gauge_mm)
    for frame in true_mm * gains + rng.normal(0, 0.3, true_mm.shape):
        calibrator.add_frame(frame.ravel())
    calibration = calibrator.compute_calibration()
    return calibration.calibrated.reshape(shape), calibrator.get_error_message(calibration)


def build_floor(floor_mm=FLOOR_MM, shape=(4, 4), gauge_mm=None):
    true_mm = np.full((40, *shape), float(floor_mm))
    true_mm[np.arange(40) // 5 % 2 == 1] -= gauge_mm or 0
    return true_mm


@pytest.mark.parametrize("gauge_mm", [None, 500])
@pytest.mark.parametrize("shape", [(1, 1), (4, 4)])
@pytest.mark.parametrize("floor_mm", [760, 900, 920, 1100, 1300])
def test_a_wrong_floor_distance_is_rejected_with_the_measured_one(floor_mm, shape, gauge_mm):
    _, message = calibrate_scene(build_floor(floor_mm, shape, gauge_mm), gauge_mm=gauge_mm)
    measured_mm = float(re.search(r"the floor measures (\d+) mm", message)[1])
    assert measured_mm == pytest.approx(floor_mm, rel=0.01)


@pytest.mark.parametrize("celsius", [-10, 20, 45])
def test_cold_and_hot_air_are_plausible(celsius):
    calibrated, message = calibrate_scene(build_floor(), np.sqrt(293 / (273 + celsius)))
    assert (calibrated.all(), message) == (True, None)


def test_a_gauge_confirms_a_large_gain_and_reveals_its_own_wrong_height():
    assert calibrate_scene(build_floor(gauge_mm=500), 1.12, gauge_mm=500)[1] is None
    assert "--gauge-mm" in calibrate_scene(build_floor(gauge_mm=450), gauge_mm=500)[1]


@pytest.mark.parametrize("seed", [21, 22, 23])
def test_the_wide_tolerance_of_the_paper_scenario_is_plausible(seed):
    environment = scenarios.PAPER.environment
    scenario = scenarios.RangingScenario(
        environment, learning_frame_count=5, frame_count=1, gauge=False
    )
    calibrator = ArrayCalibrator(scenario.shape, FLOOR_MM)
    for frame in scenarios.simulate_log(scenario, seed).learning_mm:
        calibrator.add_frame(frame)
    calibration = calibrator.compute_calibration()
    assert (calibration.calibrated.all(), calibrator.get_error_message(calibration)) == (True, None)


@pytest.mark.parametrize("gauge_mm", [None, 500])
@pytest.mark.parametrize(
    ("shape", "index", "height_mm"),
    [
        ((4, 4), np.s_[:, 1, 2], 40),
        ((4, 4), np.s_[:, 0, 0], 30),
        ((4, 4), np.s_[:, 3, 1], -40),
        ((4, 4), np.s_[:, :2], 40),
        ((2, 2), np.s_[:, 0, 1], 40),
        ((1, 6), np.s_[:, 0, 2], 40),
        ((12, 12), np.s_[:, 2:9, 2:9], 40),
        ((4, 4), np.s_[:22, 1, 2], 20),
        ((4, 4), np.s_[12:24, 1, 2], 40),
    ],
)
def test_only_the_nodes_over_an_object_stay_uncalibrated(shape, index, height_mm, gauge_mm):
    true_mm = build_floor(shape=shape, gauge_mm=gauge_mm)
    true_mm[index] -= height_mm
    expected = np.ones(shape, dtype=bool)
    expected[index[1:]] = False
    calibrated, message = calibrate_scene(true_mm, gauge_mm=gauge_mm)
    assert (calibrated.tolist(), message) == (expected.tolist(), None)


def test_an_object_under_most_nodes_is_not_the_floor():
    true_mm = build_floor()
    true_mm[:, 1:] -= 40
    assert "only 4 of 16 nodes" in calibrate_scene(true_mm)[1]


@settings(max_examples=40)
@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 2**32))
@pytest.mark.filterwarnings("error")
def test_holes_never_exclude_a_level_node_or_retain_a_raised_one(row_count, column_count, seed):
    rng, shape = np.random.default_rng(seed), (row_count, column_count)
    present = rng.random(shape) < 0.7
    raised = np.zeros(shape, dtype=bool)
    if ndimage.sum_labels(present, ndimage.label(present)[0], 1) > 4:
        raised.flat[present.argmax()] = True
    log_gain = (rng.uniform(-0.005, 0.005, shape) - 0.04 * raised).ravel()
    calibration = exclude_outlier_nodes(
        RangingCalibration(shape, FLOOR_MM, present.ravel(), log_gain, np.zeros(present.size))
    )
    np.testing.assert_array_equal(calibration.calibrated, (present & ~raised).ravel())
    assert (get_plausibility_error(calibration) is None) == present.any()


@pytest.mark.parametrize(
    ("floor_mm", "common_gain", "expected_error"),
    [(900, 1.0, "sensor offset"), (1000, 1.12, "gain error"), (1000, 1.0, None)],
)
def test_a_gauge_under_half_of_the_nodes_skips_no_check(floor_mm, common_gain, expected_error):
    true_mm = build_floor(floor_mm, gauge_mm=500)
    true_mm[:, 2:] = floor_mm
    _, message = calibrate_scene(true_mm, common_gain, gauge_mm=500)
    assert expected_error in message if expected_error else message is None
