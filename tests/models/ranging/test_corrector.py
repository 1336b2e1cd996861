import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.ranging.calibration import RangingCalibration
from models.ranging.methods import create_corrector
from models.ranging.reading_validator import RangingSensorHealth
from tests.models.ranging.scenes import (
    CALIBRATION_FRAMES,
    FLOOR_MM,
    RangingScene,
    calibrate_and_correct,
    calibrate_array,
    run_corrector,
)

parametrize_input_mode = pytest.mark.parametrize(
    "per_reading", [False, True], ids=["frames", "per_reading"]
)


def compute_corrected_errors_pct(scene, per_reading=False):
    corrected_mm, _ = calibrate_and_correct(scene.simulate_readings(), per_reading=per_reading)
    return scene.compute_errors_pct(corrected_mm)


def compute_mean_product_error(scene, corrected_mm):
    return np.nanmean(scene.compute_errors_pct(corrected_mm)[scene.covered])


@parametrize_input_mode
def test_products_are_measured_near_the_noise_floor(per_reading):
    scene = RangingScene()
    corrected_mm, _ = calibrate_and_correct(scene.simulate_readings(), per_reading=per_reading)
    assert compute_mean_product_error(scene, corrected_mm) < 1.3 * scene.noise_floor_pct
    assert np.isfinite(corrected_mm[scene.covered]).mean() > 0.99


def test_a_grid_longer_than_a_block_has_no_block_boundary_errors():
    scene = RangingScene(shape=(3, 130), frame_count=100)
    scene.height_mm[CALIBRATION_FRAMES:] = 400 * (scene.rng.random((100, 3, 130)) < 0.5)
    errors = compute_corrected_errors_pct(scene)
    assert np.nanmean(errors, axis=(0, 1)).max() < 1.3 * scene.noise_floor_pct


def test_gains_fall_in_still_air_and_rise_in_fast_air():
    still, fast = RangingScene(), RangingScene()
    still.temperature_offset_k *= 0
    fast.temperature_offset_k += 2 * np.sin(fast.frame_index / 20)
    gains = [
        calibrate_and_correct(scene.simulate_readings())[1].gains.field_gain
        for scene in (still, fast)
    ]
    assert gains[0] < 0.2
    assert gains[1] > 3


@parametrize_input_mode
@pytest.mark.parametrize("step_k", [8, -8])
def test_a_temperature_step_is_tracked_and_not_classified_as_products(step_k, per_reading):
    scene = RangingScene()
    hot_spot = np.exp(-((scene.row - 3) ** 2 + (scene.column - 4) ** 2) / 12)
    scene.temperature_offset_k += step_k * hot_spot * (scene.frame_index >= 100)
    errors = compute_corrected_errors_pct(scene, per_reading)
    assert errors[CALIBRATION_FRAMES + 115 :].max() < 0.4
    assert per_reading or np.nanmax(errors) < 0.4


@parametrize_input_mode
def test_a_thin_product_on_the_empty_floor_is_measured_and_not_compensated(per_reading):
    scene = RangingScene()
    scene.height_mm[:] = 0
    scene.height_mm[CALIBRATION_FRAMES + 20 :, 2, 3:5] = 10
    corrected_mm, _ = calibrate_and_correct(scene.simulate_readings(), per_reading=per_reading)
    assert abs(corrected_mm - scene.true_mm)[CALIBRATION_FRAMES + 25 :].max() < 2


@parametrize_input_mode
def test_an_occluded_array_is_invalid_after_air_drift_and_recovers_with_the_floor(per_reading):
    scene = RangingScene()
    scene.height_mm[CALIBRATION_FRAMES : CALIBRATION_FRAMES + 150] = 300
    scene.temperature_offset_k[:] = 0.1 * scene.frame_index.clip(0, 120)
    errors = compute_corrected_errors_pct(scene, per_reading)
    assert np.nanmax(errors[: CALIBRATION_FRAMES + 150]) < 0.7
    assert np.isnan(errors[CALIBRATION_FRAMES + 50 : CALIBRATION_FRAMES + 150]).all()
    assert errors[-20:].max() < 0.4


@parametrize_input_mode
def test_a_slowly_filling_bin_near_floor_nodes_is_not_classified_as_air_drift(per_reading):
    scene = RangingScene()
    scene.height_mm[:] = 0
    fill_height_mm = 300 + 0.2 * scene.frame_index[CALIBRATION_FRAMES:]
    scene.height_mm[CALIBRATION_FRAMES:, 2:4, 3:5] = fill_height_mm
    corrected_mm, _ = calibrate_and_correct(scene.simulate_readings(), per_reading=per_reading)
    assert abs(corrected_mm - scene.true_mm)[CALIBRATION_FRAMES:].max() < 1.6


def test_small_drift_is_compensated_while_the_floor_is_occluded():
    scene = RangingScene(noise_mm=0.03, frame_count=60)
    scene.height_mm[CALIBRATION_FRAMES:] = 300
    scene.temperature_offset_k[:] = 0.03 * scene.frame_index.clip(0)
    assert compute_corrected_errors_pct(scene)[CALIBRATION_FRAMES:].max() < 0.05


def test_long_occlusion_invalidates_even_constant_readings():
    scene = RangingScene(shape=(2, 2), frame_count=3500)
    scene.height_mm[CALIBRATION_FRAMES:] = 300
    scene.temperature_offset_k *= 0
    corrected_mm, _ = calibrate_and_correct(scene.simulate_readings())
    assert np.isfinite(corrected_mm[CALIBRATION_FRAMES + 50]).all()
    assert np.isnan(corrected_mm[-1]).all()


@parametrize_input_mode
@pytest.mark.parametrize("step_k", [-18, 18])
def test_a_restart_at_another_temperature_with_low_products_gives_no_wrong_distance(
    step_k, per_reading
):
    scene = RangingScene(frame_count=40)
    scene.height_mm[CALIBRATION_FRAMES:] = 55 * (scene.rng.random(scene.shape) < 0.5)
    scene.temperature_offset_k[CALIBRATION_FRAMES:] += step_k
    readings_mm = scene.simulate_readings()
    corrector = create_corrector("default", calibrate_array(readings_mm))
    corrected_mm = run_corrector(corrector, readings_mm[CALIBRATION_FRAMES:], per_reading)
    errors = 100 * abs(corrected_mm / scene.true_mm[CALIBRATION_FRAMES:] - 1)
    assert np.isnan(errors[0]).all()
    assert np.nanmax(errors) < 0.4
    assert np.isfinite(errors[15:]).all()


@parametrize_input_mode
@pytest.mark.parametrize("method_name", ["default", "paper"])
def test_dead_and_stuck_nodes_are_flagged_within_ten_frames_and_recover(method_name, per_reading):
    scene = RangingScene(frame_count=100)
    readings_mm = scene.simulate_readings()
    healthy_mm, _ = calibrate_and_correct(readings_mm, method_name, per_reading)
    readings_mm[CALIBRATION_FRAMES:-5, 1, 1] = np.nan
    readings_mm[CALIBRATION_FRAMES:-5, 3, 4] = readings_mm[CALIBRATION_FRAMES - 1, 3, 4]
    _, corrector = calibrate_and_correct(
        readings_mm[: CALIBRATION_FRAMES + 10], method_name, per_reading
    )
    assert [corrector.get_health(n) for n in (9, 28)] == [
        RangingSensorHealth.DEAD,
        RangingSensorHealth.STUCK,
    ]
    corrected_mm, corrector = calibrate_and_correct(readings_mm, method_name, per_reading)
    assert np.isnan(corrected_mm[CALIBRATION_FRAMES + 10 : -5, [1, 3], [1, 4]]).all()
    assert {corrector.get_health(n) for n in range(48)} == {RangingSensorHealth.OK}
    corrected_mm[:, 3, 4] = np.nan
    healthy_error_pct = compute_mean_product_error(scene, healthy_mm)
    assert compute_mean_product_error(scene, corrected_mm) < 1.1 * healthy_error_pct


@pytest.mark.parametrize(("noise_mm", "step_mm"), [(0, 0.001), (0, 1), (0.3, 1), (0.3, 10)])
@pytest.mark.parametrize("moving", [0, 1])
def test_noiseless_or_coarse_readings_repeat_without_being_stuck(noise_mm, step_mm, moving):
    scene = RangingScene(noise_mm=noise_mm)
    scene.temperature_offset_k *= moving
    readings_mm = np.round(scene.simulate_readings() / step_mm) * step_mm
    corrected_mm, _ = calibrate_and_correct(readings_mm, resolution_mm=step_mm)
    assert np.isfinite(corrected_mm[CALIBRATION_FRAMES:]).mean() > 0.995
    assert np.nanmean(abs(corrected_mm - scene.true_mm)) < 0.1 + noise_mm + 0.4 * step_mm


def test_a_single_sensor_with_realistic_noise_stays_valid():
    scene = RangingScene(shape=(1, 1), noise_mm=14)
    readings_mm = scene.simulate_readings() + scene.height_mm
    assert np.isfinite(calibrate_and_correct(readings_mm)[0]).mean() > 0.98


def test_a_cycle_slip_or_an_echo_beyond_the_floor_is_invalid_and_ignored():
    scene = RangingScene()
    scene.height_mm[:] = 0
    scene.height_mm[CALIBRATION_FRAMES:, 0] = 300
    readings_mm = scene.simulate_readings()
    readings_mm[100, :2, 2] += 4.29
    readings_mm[120:, 4, 4] *= 2
    readings_mm[120:, 2, 7] += 60
    corrected_mm, _ = calibrate_and_correct(readings_mm)
    assert np.isnan(corrected_mm[100, :2, 2]).all()
    assert np.isnan(corrected_mm[120:, [4, 2], [4, 7]]).all()
    assert np.nanmax(abs(corrected_mm - scene.true_mm)[CALIBRATION_FRAMES:]) < 2


@parametrize_input_mode
@pytest.mark.parametrize("method_name", ["default", "paper"])
def test_a_copied_state_produces_identical_output(method_name, per_reading):
    readings_mm = RangingScene(frame_count=40).simulate_readings()
    _, corrector = calibrate_and_correct(readings_mm[:80], method_name, per_reading)
    restored = create_corrector(
        method_name, RangingCalibration.create_uncalibrated((6, 8), FLOOR_MM)
    )
    restored.restore_state(copy.deepcopy(corrector.state))
    remaining_mm = readings_mm[80:]
    np.testing.assert_array_equal(
        run_corrector(corrector, remaining_mm, per_reading),
        run_corrector(restored, remaining_mm, per_reading),
    )


def test_a_state_of_another_method_is_rejected():
    calibration = RangingCalibration.create_uncalibrated((2, 2), FLOOR_MM)
    paper_state = create_corrector("paper", calibration).state
    with pytest.raises(TypeError, match="cannot restore a PaperCorrectorState"):
        create_corrector("default", calibration).restore_state(paper_state)


@settings(max_examples=30)
@given(
    st.tuples(st.integers(1, 5), st.integers(1, 5)),
    st.lists(st.floats() | st.floats(1100, 1300), min_size=1, max_size=6),
    st.sampled_from(["default", "paper"]),
    st.randoms(),
)
@pytest.mark.filterwarnings("error")
def test_no_reading_corrupts_the_corrector_state(shape, arbitrary_mm, method_name, random):
    count = shape[0] * shape[1]
    calibration = RangingCalibration(shape, FLOOR_MM, np.ones(count, bool), *np.zeros((2, count)))
    corrector = create_corrector(method_name, calibration, just_calibrated=True)
    generator = np.random.default_rng(random.getrandbits(32))
    for frame in generator.choice([*arbitrary_mm, FLOOR_MM], (20, count)):
        distance_mm, valid = corrector.correct_frame(frame)
        assert (abs(np.log(distance_mm[valid] / frame[valid])) < 0.5).all()
