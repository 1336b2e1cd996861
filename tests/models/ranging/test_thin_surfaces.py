"""Thin products and ghost echoes are never taken for the floor or the air."""

import numpy as np
import pytest

from models.ranging.calibration import RangingCalibration
from models.ranging.methods import create_corrector
from models.ranging.reading_validator import RangingSensorHealth
from tests.models.ranging.scenes import (
    CALIBRATION_FRAMES,
    FLOOR_MM,
    RangingScene,
    calibrate_array,
    run_corrector,
)

pytestmark = pytest.mark.parametrize("per_reading", [False, True], ids=["frames", "per_reading"])


def build_scene(*objects, shape=(4, 4), frame_count=60, **options):
    """`objects` are pairs of an index, in frames after the calibration, and a height in mm."""
    scene = RangingScene(shape=shape, frame_count=frame_count, **options)
    scene.height_mm[:] = 0
    scene.temperature_offset_k *= 0.2
    for index, height_mm in objects:
        scene.height_mm[CALIBRATION_FRAMES:][index] = height_mm
    return scene


def compute_errors_mm(scene, per_reading, readings_mm=None, restart=False):
    """Return the errors after the calibration, with NaN for invalid readings, and the corrector."""
    readings_mm = scene.simulate_readings() if readings_mm is None else readings_mm
    calibration = calibrate_array(readings_mm)
    corrector = create_corrector("default", calibration, just_calibrated=not restart)
    corrected_mm = run_corrector(corrector, readings_mm[CALIBRATION_FRAMES:], per_reading)
    return abs(corrected_mm - scene.true_mm[CALIBRATION_FRAMES:]), corrector


def convert_height_to_kelvin(height_mm):
    """Return the warming that shortens the floor's reading by `height_mm`."""
    return 293 * ((1 - height_mm / FLOOR_MM) ** -2 - 1)


@pytest.mark.parametrize("height_mm", [10, 20, 25])
def test_a_plate_directly_after_a_box_is_measured(height_mm, per_reading):
    scene = build_scene((np.s_[10:20, 1], 300), (np.s_[20:50, 1], height_mm))
    errors_mm, _ = compute_errors_mm(scene, per_reading)
    assert np.nanmax(errors_mm) < 2
    assert np.isfinite(errors_mm[22:]).mean() > 0.99


@pytest.mark.parametrize(
    "objects",
    [
        [(np.s_[10:50], 10)],
        [(np.s_[10:50], 20)],
        [(np.s_[10:20], 300), (np.s_[20:50], 20)],
        [(np.s_[10:50], 12), (np.s_[20:30, 1], 300)],
        [(np.s_[10:50], 15), (np.s_[10:50, :2], 22)],
        [(np.s_[5:, 0], 400), (np.s_[10:50], 12), (np.s_[10:50, 0], 412)],
        [(np.s_[10:50], 20), (np.s_[5:, 1, 1], 480), (np.s_[10:50, 1, 1], 492)],
    ],
    ids=["10_mm", "20_mm", "after_box", "under_box", "two_sheets", "lifting_box", "one_tall_node"],
)
def test_a_sheet_over_the_array_gives_no_wrong_distance(objects, per_reading):
    errors_mm, _ = compute_errors_mm(build_scene(*objects), per_reading)
    assert np.nanmax(errors_mm) < 2.5
    assert np.isfinite(errors_mm[53:]).all()


def test_a_sheet_remains_a_product_after_the_gate_has_widened(per_reading):
    scene = build_scene((np.s_[10:900], 10), shape=(1, 2), frame_count=950)
    errors_mm, _ = compute_errors_mm(scene, per_reading)
    assert np.nanmax(errors_mm) < 3
    assert np.isfinite(errors_mm[-10:]).all()


def test_a_plate_that_is_present_at_a_restart_is_measured(per_reading):
    scene = build_scene((np.s_[:, 1, 1:3], 15))
    errors_mm, _ = compute_errors_mm(scene, per_reading, restart=True)
    assert np.nanmax(errors_mm) < 2
    assert np.isfinite(errors_mm[10:]).all()


def test_a_sheet_equals_a_step_of_the_air_unless_a_product_shifts_with_it(per_reading):
    sheet, warm = build_scene((np.s_[10:], 20)), build_scene()
    for scene in (sheet, warm):
        scene.temperature_offset_k *= 0
    warm.temperature_offset_k[CALIBRATION_FRAMES + 10 :] = convert_height_to_kelvin(20)
    readings_mm = warm.simulate_readings()
    np.testing.assert_allclose(sheet.simulate_readings(), readings_mm)
    assert np.isnan(compute_errors_mm(warm, per_reading, readings_mm)[0][11:]).all()

    warm.height_mm[CALIBRATION_FRAMES:, 0] = 500
    errors_mm, _ = compute_errors_mm(warm, per_reading)
    assert errors_mm[25:].max() < 5
    assert errors_mm[25:, 1:].max() < 2


def test_a_sheet_at_a_restart_equals_warm_air_until_it_is_removed(per_reading):
    sheet, warm = build_scene((np.s_[:30], 20)), build_scene()
    for scene in (sheet, warm):
        scene.temperature_offset_k *= 0
    warm.temperature_offset_k[CALIBRATION_FRAMES:] = convert_height_to_kelvin(20)
    readings_mm = sheet.simulate_readings()
    np.testing.assert_allclose(readings_mm[:-30], warm.simulate_readings()[:-30])
    errors_mm, _ = compute_errors_mm(sheet, per_reading, readings_mm, restart=True)
    assert np.isnan(errors_mm[30]).mean() > 0.7
    assert errors_mm[45:].max() < 2


def test_a_thin_object_while_learning_equals_a_gain_until_it_is_removed(per_reading):
    scene, other = (build_scene((np.s_[2:20, 1], 300)) for _ in range(2))
    scene.height_mm[:CALIBRATION_FRAMES, 1, 2] = 15
    other.gain[1, 2] *= 1 - 15 / FLOOR_MM
    readings_mm = scene.simulate_readings()
    learning = np.s_[:CALIBRATION_FRAMES]
    np.testing.assert_allclose(readings_mm[learning], other.simulate_readings()[learning])
    errors_mm, corrector = compute_errors_mm(scene, per_reading, readings_mm)
    assert corrector.calibration.calibrated.all()
    assert np.nanmax(errors_mm) < 2
    assert np.isnan(errors_mm[:, 1, 2]).all()
    assert corrector.get_health(6) is RangingSensorHealth.UNLEARNED


def test_two_cycle_slips_on_a_near_floor_do_not_invalidate_the_next_product(per_reading):
    calibration = RangingCalibration((3, 3), 500.0, np.ones(9, bool), np.zeros(9), np.zeros(9))
    readings_mm = np.random.default_rng(0).normal(500, 0.3, (30, 3, 3))
    readings_mm[20:22, 1, 1] += 4.29
    readings_mm[22:, 1, 1] -= 200
    corrector = create_corrector("default", calibration, just_calibrated=True)
    corrected_mm = run_corrector(corrector, readings_mm, per_reading)
    np.testing.assert_allclose(corrected_mm[22:, 1, 1], 300, atol=1.5)


def test_a_ghost_within_five_sigma_of_a_noisy_floor_is_invalid(per_reading):
    scene = build_scene(shape=(1, 1), noise_mm=6.5)
    readings_mm = scene.simulate_readings()
    floor_reading_mm = readings_mm.mean()
    for frame_index in CALIBRATION_FRAMES + np.array([10, 25, 40]):
        readings_mm[frame_index - 1 : frame_index + 1, 0, 0] = floor_reading_mm + np.array([0, 28])
    errors_mm, _ = compute_errors_mm(scene, per_reading, readings_mm)
    assert np.flatnonzero(np.isnan(errors_mm)).tolist() == [10, 25, 40]


@pytest.mark.parametrize("extra_path_mm", [10, 60, 250, 700])
def test_a_ghost_on_a_product_is_invalid_and_a_lower_product_is_confirmed(
    extra_path_mm, per_reading
):
    scene = build_scene((np.s_[10:, 1, 2], 500), (np.s_[40:, 1, 2], 400))
    readings_mm = scene.simulate_readings()
    readings_mm[CALIBRATION_FRAMES + 20, 1, 2] += extra_path_mm
    errors_mm, _ = compute_errors_mm(scene, per_reading, readings_mm)
    assert np.argwhere(np.isnan(errors_mm)).tolist() == [[20, 1, 2], [40, 1, 2]]
    assert np.nanmax(errors_mm) < 2


def test_a_short_ghost_equals_a_product_in_one_frame_and_leaves_no_error(per_reading):
    product, empty = build_scene((np.s_[20, 1, 2], 300)), build_scene()
    for scene in (product, empty):
        scene.temperature_offset_k *= 0
    readings_mm = empty.simulate_readings()
    readings_mm[CALIBRATION_FRAMES + 20, 1, 2] -= 300 * empty.gain[1, 2]
    np.testing.assert_allclose(readings_mm, product.simulate_readings())
    assert compute_errors_mm(product, per_reading, readings_mm)[0].max() < 2
