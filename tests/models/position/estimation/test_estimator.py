"""Accuracy, drift rejection and fault handling of HallPositionEstimator."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.plant.hall_array import REFERENCE_DRIFT, FieldDrift, HallArraySettings
from models.position.estimation import field_map_estimator, permutation_detector
from models.position.estimation.estimator import HallPositionEstimator
from models.position.model import load_bundled_model
from models.position.training.assessment import evaluate_model
from tools.benchmarks.position_rigs import SENSOR_FAILURES
from tools.benchmarks.reference_model import create_reference_array

MODEL = load_bundled_model()
RANDOM_MM = np.random.default_rng(0).uniform(0, 12, 400)
RAMP_MM = np.linspace(0.1, 11.9, 100)
ROUND_TRIP_MM = 6 - 5.9 * np.cos(np.linspace(0, 2 * np.pi, 400))


def simulate_scans(positions, drift=REFERENCE_DRIFT, **settings):
    array = create_reference_array(5, HallArraySettings(**settings))
    return array.simulate_sweep_mt(positions, drift)


def estimate_positions(fields):
    return list(map(HallPositionEstimator(MODEL).estimate_position, fields.tolist()))


def assert_healthy(result, rmse_um):
    assert result.valid.all()
    assert not any(result.failed_masks)
    assert result.rmse_um < rmse_um


def test_drift_degrades_the_paper_method_tenfold_but_not_the_default():
    default = evaluate_model(MODEL, RANDOM_MM, simulate_scans(RANDOM_MM))
    assert_healthy(default, 2.4)
    assert default.reported_sigma_um == pytest.approx(default.rmse_um, rel=0.2)
    paper = evaluate_model(load_bundled_model(paper=True), RANDOM_MM, simulate_scans(RANDOM_MM))
    assert paper.rmse_um > 10 * default.rmse_um


def test_the_first_scan_of_a_drifted_rig_is_valid_and_accurate():
    estimator = HallPositionEstimator(MODEL)
    start = copy.deepcopy(estimator.state)
    for position, scan in zip(RANDOM_MM, simulate_scans(RANDOM_MM), strict=True):
        estimator.state = copy.deepcopy(start)
        measurement = estimator.estimate_position(scan.tolist())
        assert measurement.valid
        assert abs(measurement.position_mm - position) < 0.012


def test_a_drift_step_is_tracked_immediately():
    undrifted = simulate_scans(RANDOM_MM[:200], FieldDrift())
    drifted = simulate_scans(RANDOM_MM[200:])
    result = evaluate_model(MODEL, RANDOM_MM, np.vstack([undrifted, drifted]))
    assert_healthy(result, 2.4)
    assert result.max_error_um < 12


@pytest.mark.parametrize("supply", [-0.03, 0.03])
def test_a_supply_change_shifts_saturation_but_not_the_position(supply):
    fields = (1 + supply) * (simulate_scans(ROUND_TRIP_MM) + 100) - 100
    assert_healthy(evaluate_model(MODEL, ROUND_TRIP_MM, fields), 3)


def test_mains_pickup_is_rejected():
    pickup = np.sin(0.1 * np.pi * np.arange(400))[:, None]
    fields = simulate_scans(ROUND_TRIP_MM) + pickup
    assert_healthy(evaluate_model(MODEL, ROUND_TRIP_MM, fields), 2.6)


def test_the_drift_warning_precedes_accuracy_loss_and_excessive_drift_is_invalid():
    assert evaluate_model(MODEL, RANDOM_MM, simulate_scans(RANDOM_MM)).drift_fractions.max() < 1
    drifted = simulate_scans(RANDOM_MM, FieldDrift(-0.07, 0.3, 1.5))
    warned = evaluate_model(MODEL, RANDOM_MM, drifted)
    assert_healthy(warned, 3.2)
    assert warned.drift_fractions[-1] > 1
    excessively_drifted = simulate_scans(RANDOM_MM[:100], FieldDrift(-0.3, 1, 5))
    assert not any(measurement.valid for measurement in estimate_positions(excessively_drifted))


def test_a_small_bias_on_all_sensors_warns_and_stays_valid():
    fields = simulate_scans(ROUND_TRIP_MM)
    fields[100:] += 0.5 * np.cos(np.linspace(0, np.pi, 9))
    result = evaluate_model(MODEL, ROUND_TRIP_MM, fields)
    assert result.valid_percent > 97
    assert result.drift_fractions[-1] >= 1


def test_the_reported_sigma_tracks_increased_noise():
    fields = simulate_scans(RANDOM_MM, noise_mt=0.12)
    result = evaluate_model(MODEL, RANDOM_MM, fields).drop_first_rows(200)
    assert_healthy(result, 6)
    assert result.reported_sigma_um == pytest.approx(result.rmse_um, rel=0.25)


@pytest.mark.parametrize("sensor_index", [0, 2, 5, 8])
@pytest.mark.parametrize("fault_type", SENSOR_FAILURES)
def test_a_failed_sensor_is_isolated_and_the_position_stays_valid(fault_type, sensor_index):
    fields = simulate_scans(ROUND_TRIP_MM)
    inject_fault = SENSOR_FAILURES[fault_type]
    fields[150:, sensor_index] = inject_fault(fields[150:, sensor_index], np.random.default_rng(1))
    result = evaluate_model(MODEL, ROUND_TRIP_MM, fields).drop_first_rows(150)
    assert result.valid_percent >= 95
    assert result.max_error_um < 50
    assert result.rmse_um < 2.5 * 2.25
    assert set(result.failed_masks) - {0} == {1 << sensor_index}


def test_a_sensor_stuck_during_a_slow_move_is_not_classified_as_drift():
    positions = np.append(ROUND_TRIP_MM, 0.1 + 0.004 * np.arange(400))
    fields = simulate_scans(positions)
    inject_fault = SENSOR_FAILURES["stuck, with noise"]
    fields[420:, 4] = inject_fault(fields[420:, 4], np.random.default_rng(1))
    result = evaluate_model(MODEL, positions, fields)
    assert result.max_error_um < 50
    assert result.valid.all()
    assert result.failed_masks[-1] == 1 << 4


@pytest.mark.parametrize("sensor_index", range(9))
def test_a_sensor_that_failed_before_startup_is_isolated(sensor_index):
    fields = simulate_scans(RANDOM_MM[:100])
    fields[:, sensor_index] = 0
    result = evaluate_model(MODEL, RANDOM_MM[:100], fields)
    assert result.valid_percent >= 95
    assert result.drop_first_rows(5).max_error_um < 50
    assert result.failed_masks[-1] == 1 << sensor_index


def test_a_failed_sensor_in_a_weak_field_does_not_exclude_its_neighbour():
    positions = 0.1 + 0.04 * np.arange(15)
    for fields in simulate_scans(np.tile(positions, 8)).reshape(8, 15, 9):
        fields[:, 5] = 0
        assert evaluate_model(MODEL, positions, fields).max_error_um < 50


def test_a_stuck_sensor_is_detected_at_standstill_and_readmitted_on_recovery():
    fields = simulate_scans(np.full(500, 6.0))
    fields[50:150, 1] = fields[50, 1]
    failed = [measurement.failed_mask for measurement in estimate_positions(fields)]
    assert (failed[49], failed[149], failed[-1]) == (0, 0b10, 0)


def test_one_outlier_excludes_its_sensor_for_up_to_ten_scans():
    fields = simulate_scans(ROUND_TRIP_MM)
    fields[100, 6] = np.nan
    result = evaluate_model(MODEL, ROUND_TRIP_MM, fields)
    assert result.valid.all()
    assert 0 < np.count_nonzero(result.failed_masks) <= 10


def test_a_missing_magnet_is_reported_and_the_position_recovers():
    without_magnet = simulate_scans(RANDOM_MM[:40], FieldDrift(strength=-1))
    measurements = estimate_positions(np.vstack([without_magnet, simulate_scans(RANDOM_MM[:1])]))
    error_messages = {measurement.error_message for measurement in measurements[:-1]}
    assert error_messages == {field_map_estimator.NO_MAGNET}
    assert measurements[-1].position_mm == pytest.approx(RANDOM_MM[0], abs=0.012)


@pytest.mark.parametrize("pair", [(0, 1), (2, 3), (4, 5), (7, 8), (1, 6)])
def test_swapped_channels_are_not_classified_as_two_failed_sensors(pair):
    fields = simulate_scans(RANDOM_MM[:50])
    fields[:, pair] = fields[:, pair[::-1]]
    measurements = estimate_positions(fields)
    assert sum(measurement.valid for measurement in measurements) <= 1
    error_messages = {measurement.error_message for measurement in measurements}
    assert permutation_detector.SWAPPED in error_messages


@pytest.mark.parametrize(
    ("order", "error_message"),
    [
        ([4, 1, 2, 3, 0, 5, 6, 7, 8], permutation_detector.SWAPPED),
        ([5, 1, 2, 3, 4, 0, 6, 7, 8], permutation_detector.SWAPPED),
        ([8, 7, 6, 5, 4, 3, 2, 1, 0], permutation_detector.REVERSED),
        ([8, 0, 1, 2, 3, 4, 5, 6, 7], permutation_detector.SHIFTED),
    ],
)
def test_permuted_channels_are_invalid_until_fixed_even_at_an_alias(order, error_message):
    permuted = simulate_scans(RAMP_MM[::2])[:, order]
    measurements = estimate_positions(np.vstack([permuted, simulate_scans(RAMP_MM[:15])]))
    assert {measurement.error_message for measurement in measurements[:50]} == {error_message}
    assert measurements[-1].valid
    assert measurements[-1].position_mm == pytest.approx(RAMP_MM[14], abs=0.015)


def test_a_start_out_of_range_is_not_classified_as_a_permutation():
    positions = np.linspace(16.9, 7.1, 50)
    valid = [measurement.valid for measurement in estimate_positions(simulate_scans(positions))]
    assert valid == (positions < 12).tolist()


@pytest.mark.parametrize(("sensor_index", "offset_mt"), [(0, 1), (4, 1), (0, 3)])
def test_a_constant_sensor_bias_is_isolated_once_the_stage_has_moved(sensor_index, offset_mt):
    fields = simulate_scans(RAMP_MM)
    fields[:, sensor_index] += offset_mt
    result = evaluate_model(MODEL, RAMP_MM, fields)
    assert result.drop_first_rows(20).max_error_um < 50
    assert result.drop_first_rows(55).valid.all()
    assert result.failed_masks[-1] == 1 << sensor_index


def test_a_position_out_of_range_is_invalid_at_any_distance():
    overtravel_mm = np.geomspace(0.06, 30, 100)
    measurements = estimate_positions(simulate_scans(np.append(12 + overtravel_mm, -overtravel_mm)))
    assert not any(measurement.valid for measurement in measurements)
    assert measurements[0].error_message == field_map_estimator.OUT_OF_RANGE


def test_too_many_failed_sensors_are_invalid():
    fields = simulate_scans(RANDOM_MM[:100])
    fields[:, [0, 2, 4, 6]] = -100
    assert not any(measurement.valid for measurement in estimate_positions(fields))


@pytest.mark.parametrize("speed_mm_s", [-500, 500])
def test_speed_neither_biases_the_position_nor_fails_a_sensor(speed_mm_s):
    skew = speed_mm_s * 22e-6
    estimator, array = HallPositionEstimator(MODEL), create_reference_array(5)
    errors = []
    for position in ROUND_TRIP_MM:
        scan_pair = [
            array.simulate_sweep_mt(position + skew * (np.arange(9) - 4 + offset))
            for offset in (-5, 5)
        ]
        mean_scan = np.mean(scan_pair, axis=0).diagonal().tolist()
        measurement = estimator.estimate_position(mean_scan, 2, skew)
        assert (measurement.valid, measurement.failed_mask) == (True, 0)
        errors.append(measurement.position_mm - position)
    assert abs(np.mean(errors)) < 0.0004
    assert np.std(errors) < 0.0018


def test_the_motors_field_is_subtracted():
    coupling = 0.025 * np.cos(np.linspace(0, np.pi, 9))
    estimator = HallPositionEstimator(replace(MODEL, coupling_mt_per_n=coupling))
    array = create_reference_array(5)
    rng = np.random.default_rng(2)
    for position, force in zip(ROUND_TRIP_MM, rng.uniform(-20, 20, 400), strict=True):
        magnet_mt = array.compute_unclipped_mt(np.array([position]))[0]
        scan_mt = rng.normal(np.clip(magnet_mt + force * coupling, -100, 100), 0.051)
        measurement = estimator.estimate_position(scan_mt.tolist(), force_n=force)
        assert (measurement.valid, measurement.failed_mask) == (True, 0)
        assert abs(measurement.position_mm - position) < 0.01


def test_a_restored_state_gives_identical_measurements():
    fields = simulate_scans(ROUND_TRIP_MM)
    fields[100:, 5] = 0
    fields[250:, 7] += 3
    first, second = HallPositionEstimator(MODEL), HallPositionEstimator(MODEL)
    for scan in fields[:150].tolist():
        first.estimate_position(scan)
    second.state = pickle.loads(pickle.dumps(first.state))
    remaining = fields[150:].tolist()
    expected = list(map(first.estimate_position, remaining))
    assert list(map(second.estimate_position, remaining)) == expected


ESTIMATORS = [HallPositionEstimator(MODEL), HallPositionEstimator(load_bundled_model(paper=True))]


@pytest.mark.filterwarnings("error")
@given(
    st.lists(st.floats() | st.floats(-110, 110), min_size=9, max_size=9), st.floats(), st.floats()
)
def test_any_input_gives_finite_values_of_builtin_types(fields, skew, force):
    for estimator in ESTIMATORS:
        measurement = estimator.estimate_position(fields, 2, skew, force)
        assert [type(value) for value in measurement] == [float, bool, float, str, int, float]
        values = [measurement.position_mm, measurement.sigma_mm, measurement.drift_fraction]
        assert np.isfinite(values).all()
        assert measurement.valid != bool(measurement.error_message)


@pytest.mark.slow
@pytest.mark.parametrize("amplitude_mm", [0, 5])
def test_a_healthy_rig_stays_valid_and_excludes_no_sensor(amplitude_mm):
    positions = 6.5 + amplitude_mm * np.sin(np.arange(500_000) / 800)
    quantised = np.round(simulate_scans(positions) * 320) / 320
    assert_healthy(evaluate_model(MODEL, positions, quantised), 2.5)
