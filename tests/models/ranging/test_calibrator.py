import numpy as np
import pytest

from models.ranging.calibrator import ArrayCalibrator

SHAPE, FLOOR_MM = (3, 4), 1000.0
GAIN = np.linspace(0.95, 1.15, 12)
OFFSET_MM = np.linspace(-3, 3, 12)


def simulate_readings(true_mm, offset_mm=0.0, drift=0.0):
    true_mm = np.asarray(true_mm, dtype=float)[:, None]
    air = 1 + drift * np.linspace(-1, 1, len(true_mm))[:, None]
    noise_mm = np.random.default_rng(1).normal(0, 0.3, (len(true_mm), 12))
    return GAIN * air * true_mm + offset_mm + noise_mm


def build_calibrator(frames, gauge_mm=None):
    calibrator = ArrayCalibrator(SHAPE, FLOOR_MM, gauge_mm)
    for frame in frames:
        calibrator.add_frame(frame)
    return calibrator


@pytest.mark.parametrize("run_length", [3, 10, 100])
def test_a_gauge_identifies_offsets_at_any_alternation_period_with_air_drift(run_length):
    true_mm = np.where(np.arange(400) // run_length % 2, 1000, 500)
    frames = simulate_readings(true_mm, OFFSET_MM, drift=0.003)
    calibration = build_calibrator(frames, 500).compute_calibration()
    np.testing.assert_allclose(calibration.offset_mm, OFFSET_MM, atol=0.4)


def test_missed_echoes_and_outliers_do_not_bias_the_gains():
    frames = simulate_readings([1000] * 100)
    frames[5::17], frames[7::23], frames[9::29] = np.nan, 2000, 800
    calibration = build_calibrator(frames).compute_calibration()
    np.testing.assert_allclose(np.exp(calibration.log_gain), GAIN, atol=1.5e-4)
    assert calibration.noise_mm == pytest.approx(0.3, rel=0.2)


def test_single_readings_and_frames_give_the_same_calibration():
    frames = simulate_readings([500] * 10 + [1000] * 10, OFFSET_MM)
    calibrator = ArrayCalibrator(SHAPE, FLOOR_MM, 500)
    for frame in frames.tolist():
        for node_index, reading_mm in enumerate(frame):
            calibrator.add_reading(node_index, reading_mm)
    expected = build_calibrator(frames, 500).compute_calibration()
    assert calibrator.compute_calibration().is_equivalent(expected)


def test_one_frame_is_sufficient_for_calibration():
    calibration = build_calibrator(simulate_readings([1000])).compute_calibration()
    np.testing.assert_allclose(np.exp(calibration.log_gain), GAIN, atol=2e-3)


def test_a_node_without_echoes_or_occluded_by_a_product_is_not_calibrated():
    frames = simulate_readings([1000] * 100)
    frames[:, 0] = np.nan
    frames[:, 1] -= 400
    frames[40:60, 2] -= 100
    frames[3:, 3] -= 500
    calibrator = build_calibrator(frames)
    assert calibrator.compute_calibration().calibrated.tolist() == [False] * 4 + [True] * 8
    assert calibrator.get_error_message(calibrator.compute_calibration()) is None


def test_a_low_stationary_product_is_not_calibrated_as_the_floor():
    frames = simulate_readings([1000] * 20) / GAIN
    frames[:, 5] -= 60
    calibration = build_calibrator(frames).compute_calibration()
    assert np.flatnonzero(~calibration.calibrated).tolist() == [5]


@pytest.mark.parametrize(
    ("true_mm", "gauge_mm", "expected_message"),
    [
        (100, None, "its unit"),
        (np.nan, None, "no node had an echo"),
        (1000, 500, "measured a gauge"),
    ],
)
def test_an_implausible_calibration_has_an_error_message(true_mm, gauge_mm, expected_message):
    calibrator = build_calibrator(simulate_readings([true_mm] * 20), gauge_mm)
    assert expected_message in calibrator.get_error_message(calibrator.compute_calibration())


def test_coarser_readings_must_repeat_more_often_to_count_as_stuck():
    frames = simulate_readings([1000] * 200)
    repeat_counts = []
    for resolution_mm in (1e-3, 0.1, 0.5, 10):
        calibrator = build_calibrator(np.round(frames / resolution_mm) * resolution_mm)
        repeat_counts.append(calibrator.compute_calibration(resolution_mm).stuck_repeat_count)
    assert 3 == repeat_counts[0] < repeat_counts[1] <= 10 < repeat_counts[2]
    assert repeat_counts[3] is None
