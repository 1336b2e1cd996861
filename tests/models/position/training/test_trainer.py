"""Training a position model on simulated sweeps."""

import numpy as np
import pytest

from models.errors import DataError
from models.plant.hall_array import NO_DRIFT, REFERENCE_DRIFT, HallArraySettings
from models.position.training.assessment import evaluate_model
from models.position.training.field_mapping import _compute_saturation_correction
from models.position.training.sweep_statistics import analyze_sweep
from models.position.training.trainer import train_position_model
from tools.benchmarks.position_rigs import BenchmarkRig, generate_random_rig, sample_drift
from tools.benchmarks.reference_model import SWEEP_MM, create_reference_array

RANDOM_MM = np.random.default_rng(0).uniform(0, 12, 400)


def create_imperfect_array(**settings):
    return create_reference_array(2, HallArraySettings(imperfect=True, **settings))


def test_the_same_rows_in_any_order_give_the_same_bytes():
    fields = create_imperfect_array().simulate_sweep_mt(SWEEP_MM)
    order = np.random.default_rng(0).permutation(len(fields))
    expected = train_position_model(SWEEP_MM, fields).content
    assert train_position_model(SWEEP_MM[order], fields[order]).content == expected


def test_the_published_method_gives_the_published_error():
    array = create_reference_array(2)
    sweep = array.simulate_sweep_mt(SWEEP_MM)
    model = train_position_model(SWEEP_MM, sweep, paper=True, node_count=10)
    assert (model.component_count, model.node_count) == (3, 10)
    result = evaluate_model(model, SWEEP_MM, array.simulate_sweep_mt(SWEEP_MM))
    assert result.rmse_um == pytest.approx(2.4, abs=0.2)


@pytest.mark.parametrize("shape", ["cuboid", "cuboid", "neighbour"])
def test_the_error_on_a_random_rig_is_near_its_cramer_rao_bound(shape, request):
    rng = np.random.default_rng(list(request.node.callspec.id.encode()))
    rig = generate_random_rig(rng, shape)
    model, positions = rig.train_model(point_count=1000), rng.uniform(0, rig.stroke_mm, 400)
    drift = sample_drift(rng) if shape == "cuboid" else NO_DRIFT
    result = evaluate_model(model, positions, rig.array.simulate_sweep_mt(positions, drift))
    assert result.valid.all()
    assert result.rmse_um < 1.5 * rig.compute_bound_um(drift)


def test_a_swap_with_an_unused_sensor_is_not_classified_as_one_failed_sensor():
    array, positions = create_imperfect_array(), RANDOM_MM[:30]
    sweep, fields = array.simulate_sweep_mt(SWEEP_MM[::6]), array.simulate_sweep_mt(positions)
    sweep[:, 3] = fields[:, 3] = 100
    model = train_position_model(SWEEP_MM[::6], sweep)
    assert model.unused_sensors == (4,)
    assert evaluate_model(model, positions, fields).valid.all()
    swapped = fields[:, [0, 1, 2, 6, 4, 5, 3, 7, 8]]
    assert not evaluate_model(model, positions, swapped).valid[1:].any()


def test_the_map_saturates_wherever_the_sweep_did_regardless_of_the_fit():
    sweep = analyze_sweep(SWEEP_MM, create_imperfect_array().simulate_sweep_mt(SWEEP_MM))
    fitted = sweep.fields_mt.copy()
    assert not _compute_saturation_correction(sweep, fitted, SWEEP_MM).any()
    fitted[200:400, 3] = 80
    corrected = fitted + _compute_saturation_correction(sweep, fitted, SWEEP_MM)
    assert np.abs(corrected - sweep.fields_mt).max() < 1.3


READING_TRANSFORMS = {
    "south pole": lambda mt: -mt,
    "two sensors inverted": lambda mt: mt * [1, -1, 1, 1, 1, -1, 1, 1, 1],
    "permuted columns": lambda mt: mt[:, [3, 1, 8, 0, 2, 5, 4, 7, 6]],
    "counts of a 12-bit ADC": lambda mt: np.round((mt + 100) * 20.48) / 320 - 100,
    "quantised to 0.2 mT": lambda mt: np.round(mt * 5) / 5,
    "noiseless saturation at 90 mT": lambda mt: np.minimum(mt, 90),
}


@pytest.mark.parametrize("transform_name", READING_TRANSFORMS)
def test_drift_is_rejected_under_each_reading_transform(transform_name):
    transform, array = READING_TRANSFORMS[transform_name], create_imperfect_array()
    model = train_position_model(SWEEP_MM, transform(array.simulate_sweep_mt(SWEEP_MM)))
    drifted = transform(array.simulate_sweep_mt(RANDOM_MM, REFERENCE_DRIFT))
    result = evaluate_model(model, RANDOM_MM, drifted)
    assert result.valid.all()
    assert result.rmse_um < 4


@pytest.mark.parametrize(
    "positions",
    [np.linspace(0, 12, 49), np.repeat(np.linspace(0, 12, 25), 500), np.append(RANDOM_MM, [0, 12])],
    ids=["sparse", "repeated", "uneven"],
)
def test_a_sweep_may_be_sparse_repeated_or_uneven(positions):
    array = create_imperfect_array()
    model = train_position_model(positions, array.simulate_sweep_mt(positions))
    result = evaluate_model(model, RANDOM_MM, array.simulate_sweep_mt(RANDOM_MM))
    assert result.valid.all()
    assert result.rmse_um < 3


def test_spikes_and_backlash_in_the_sweep_do_not_degrade_the_model():
    array, rng = create_imperfect_array(), np.random.default_rng(1)
    fields = array.simulate_sweep_mt(np.append(SWEEP_MM + 0.005, SWEEP_MM - 0.005))
    fields[rng.integers(2400, size=20), rng.integers(9, size=20)] = rng.uniform(-100, 100, 20)
    model = train_position_model(np.tile(SWEEP_MM, 2), fields)
    result = evaluate_model(model, RANDOM_MM, array.simulate_sweep_mt(RANDOM_MM))
    assert result.rmse_um < 2.4
    assert result.reported_sigma_um < 2.4


def test_a_model_from_averaged_rows_accepts_single_scans():
    averaged = create_imperfect_array(noise_mt=0.005).simulate_sweep_mt(SWEEP_MM)
    for noise_mt in (None, np.full(9, 0.051)):
        model = train_position_model(SWEEP_MM, averaged, noise_mt=noise_mt)
        single_scans = create_imperfect_array().simulate_sweep_mt(RANDOM_MM)
        result = evaluate_model(model, RANDOM_MM, single_scans)
        assert result.valid.all()
        reported_sigma_um = result.drop_first_rows(200).reported_sigma_um
        assert reported_sigma_um == pytest.approx(result.rmse_um, rel=0.25)


def test_the_papers_saturated_sensor_is_reported_and_excluded():
    array = create_reference_array(2, HallArraySettings(gap_mm=1.905))
    model = train_position_model(SWEEP_MM, array.simulate_sweep_mt(SWEEP_MM))
    fields = array.simulate_sweep_mt(RANDOM_MM)
    fields[:, 3] = np.nan
    result = evaluate_model(model, RANDOM_MM, fields)
    assert model.unused_sensors == (4,)
    assert result.valid.all()
    assert result.rmse_um < 2.4


def test_two_sensors_are_enough():
    settings = HallArraySettings(count=2, first_mm=-4, pitch_mm=16, gap_mm=6)
    array = create_reference_array(2, settings)
    positions = RANDOM_MM * 8 / 12
    model = BenchmarkRig(array, 8).train_model(point_count=600)
    result = evaluate_model(model, positions, array.simulate_sweep_mt(positions))
    assert result.valid.all()
    assert result.rmse_um < 6


@pytest.mark.slow
def test_64_sensors_cover_240_mm():
    rig = BenchmarkRig(create_imperfect_array(count=64, first_mm=-8), 240)
    model = rig.train_model()
    positions = 20 * RANDOM_MM
    fields = rig.array.simulate_sweep_mt(positions, REFERENCE_DRIFT)
    result = evaluate_model(model, positions, fields)
    assert result.valid.all()
    assert result.rmse_um < 1.5 * rig.compute_bound_um(REFERENCE_DRIFT)


@pytest.mark.parametrize(
    ("positions", "settings", "cause"),
    [
        (np.linspace(0, 12, 12), {}, "too few points"),
        (SWEEP_MM[(SWEEP_MM < 5) | (SWEEP_MM > 7)], {}, r"gap, with no points from 4\.990 to 7\.0"),
        (SWEEP_MM / 1000, {}, "positions in millimetres"),
        (SWEEP_MM, {"count": 2, "first_mm": 6, "pitch_mm": 1e-3, "gap_mm": 6}, "ambiguous"),
        (SWEEP_MM, {"first_mm": 500}, "only 0 of 9 sensors change"),
    ],
)
def test_an_unusable_sweep_is_rejected_with_the_cause(positions, settings, cause):
    fields = create_reference_array(2, HallArraySettings(**settings)).simulate_sweep_mt(positions)
    with pytest.raises(DataError, match=cause):
        train_position_model(positions, fields)


def test_a_sweep_during_which_a_sensor_fails_is_rejected():
    fields = create_imperfect_array().simulate_sweep_mt(SWEEP_MM)
    fields[900:, 6] = 0
    with pytest.raises(DataError, match=r"hall7 jumps by .* at 8\.99"):
        train_position_model(SWEEP_MM, fields)
