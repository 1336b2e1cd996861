import numpy as np
import pytest

from models.ranging.calibration import RangingCalibration
from models.ranging.neighbours import build_grid_links, discover_neighbours
from models.ranging.paper import PaperCorrector, compute_fiducial_distance, compute_support
from tests.models.ranging.scenes import RangingScene, calibrate_and_correct


def create_ideal_calibration(shape):
    node_count = shape[0] * shape[1]
    return RangingCalibration(
        shape, 1000.0, np.ones(node_count, bool), np.zeros(node_count), np.zeros(node_count)
    )


def test_support_falls_from_one_to_zero_as_readings_diverge():
    assert compute_fiducial_distance(-2.0, 2.0) == pytest.approx(0.6827, abs=1e-4)
    distances = [0, 0.68, 0.815, 0.95, 0.9735, 0.997, 1]
    np.testing.assert_allclose(compute_support(distances), [1, 1, 0.75, 0.5, 0.25, 0, 0])


def test_neighbours_are_grouped_by_return_path_length():
    links = {0: {1, 2, 3, 4}, 1: {0}, 2: {1}, 3: {2}, 4: {3}}
    assert discover_neighbours(links, 0) == ({1}, {2}, {3})
    assert discover_neighbours(build_grid_links((3, 3)), 0).all == {1, 3, 4}


@pytest.mark.parametrize("iterations", [1, 3])
def test_each_iteration_propagates_the_error_by_one_node(iterations):
    corrector = PaperCorrector(create_ideal_calibration((1, 6)), iterations=iterations)
    distance_mm, valid = corrector.correct_frame(1.01 * np.array([1000.0, 500, 500, 500, 500, 500]))
    assert valid.sum() == 1 + iterations
    np.testing.assert_allclose(distance_mm[1 : 1 + iterations], 500)


def test_an_unsupported_floor_reading_is_excluded_from_the_fusion_set():
    frame = np.full(9, 1000.0)
    frame[4], frame[0] = 500, 1015
    distance_mm, _ = PaperCorrector(create_ideal_calibration((3, 3))).correct_frame(frame)
    assert distance_mm[4] == pytest.approx(500, abs=0.01)


def test_the_running_matrix_is_pearsons_and_drops_negative_weights():
    rng = np.random.default_rng(0)
    shared, independent = rng.normal(size=(2, 300))
    errors = 2e-4 * np.column_stack([shared + independent + 2, shared, -shared])
    corrector = PaperCorrector(create_ideal_calibration((1, 3)))
    for frame in 1000 * np.exp(errors):
        corrector.correct_frame(frame)
    expected = [np.corrcoef(errors.T)[0, 1], 0]
    assert corrector.state.pearson[:, 1] == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("per_reading", [False, True])
def test_multiplicative_correction_removes_the_error_and_additive_does_not(per_reading):
    scene = RangingScene(frame_count=80)
    scene.gain *= 1.11
    readings_mm = scene.simulate_readings()
    errors = {}
    for method_name in ("paper", "paper_additive"):
        corrected_mm, _ = calibrate_and_correct(readings_mm, method_name, per_reading)
        errors[method_name] = np.nanmean(scene.compute_errors_pct(corrected_mm)[scene.covered])
    assert errors["paper"] < 0.1
    assert errors["paper_additive"] > 3
