"""Tests of plant identification, the linear model and feedback design."""

from dataclasses import replace

import numpy as np
import pytest

from models.control.feedback_design import DesignSpecification, design_feedback
from models.control.frequency_response import FrequencyResponse, fit_plant
from models.control.friction import simulate_dahl_friction, update_dahl_state
from models.control.linear_model import (
    LinearFeedback,
    LinearPlant,
    ResonanceMode,
    compute_margins,
    compute_step_response,
)
from models.control.motion_segment import MotionSegment
from models.errors import DataError
from tools.benchmarks.tracking.oracle import compute_oracle_margins

RIGID_PLANT = LinearPlant(1e-3, 0.5, 0.94e-3, 2.0, 20.0)
RESONANT_PLANT = LinearPlant(1e-3, 1.2, 2.9e-3, 2.0, 20.0, (ResonanceMode(110.0, 0.03),))
SPECIFICATION = DesignSpecification(0.0015, 0.05, 0.3, 0.4)


@pytest.mark.parametrize(
    ("plant", "specification"),
    [
        (RIGID_PLANT, SPECIFICATION),
        (RESONANT_PLANT, SPECIFICATION),
        (RIGID_PLANT, replace(SPECIFICATION, gain_db=12, phase_deg=55)),
    ],
)
def test_python_control_confirms_the_margins_of_a_design(plant, specification):
    feedback = design_feedback(plant, specification, plant.delay_s)
    actual, expected = compute_margins(plant, feedback), compute_oracle_margins(plant, feedback)
    assert expected.stable and actual == pytest.approx(expected, rel=0.01)
    assert expected.gain_db >= specification.gain_db
    assert expected.phase_deg >= specification.phase_deg
    assert expected.crossover_hz > 8
    assert compute_step_response(plant, feedback, 1.0)[0][-1] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("plant", [RIGID_PLANT, RESONANT_PLANT])
def test_stability_agrees_with_the_closed_loops_poles(plant):
    stability_results = set()
    for gain in np.geomspace(0.02, 20, 5):
        feedback = LinearFeedback(10 * gain, 500 * gain, 0.1 * gain, 400)
        stability_results.add(stable := compute_margins(plant, feedback).stable)
        assert stable == compute_oracle_margins(plant, feedback).stable
    assert False in stability_results


def test_infeasible_margins_raise_a_descriptive_error():
    with pytest.raises(DataError, match="No gains achieve"):
        design_feedback(RIGID_PLANT, replace(SPECIFICATION, phase_deg=179), None)


@pytest.mark.parametrize(
    "modes", [(), (ResonanceMode(140, 0.03),), (ResonanceMode(90, 0.02, -0.6),)]
)
def test_the_fit_identifies_all_resonances_and_no_spurious_ones(modes):
    true_plant, hz = replace(RIGID_PLANT, modes=modes), np.arange(8.0, 490, 4)
    noise = np.full(len(hz), 2e-4)
    samples = np.random.default_rng(2).normal(size=(len(hz), 2)) @ [1, 1j]
    response = FrequencyResponse(hz, true_plant.compute_response(hz) + noise * samples, noise)
    fitted = fit_plant(response, replace(RIGID_PLANT, mass_kg=0.8, delay_s=2.5e-3))
    assert (fitted.mass_kg, fitted.delay_s) == pytest.approx((0.5, 0.94e-3), rel=0.05)
    assert np.ravel(fitted.modes) == pytest.approx(np.ravel(modes), rel=0.1)


def test_friction_builds_up_with_travel_and_relaxes_only_under_dither():
    assert update_dahl_state(0.0, 0.01, 0.0, 0.01) == pytest.approx(1 - np.exp(-1))
    assert update_dahl_state(0.7, 0.0, 0.0, 0.01) == 0.7
    samples = np.random.default_rng(0).normal(1e-4, 3e-4, 20_000)
    friction_states = simulate_dahl_friction(samples.tolist(), 0.0, 0.01)[1:]
    steady_state = update_dahl_state(0.0, 1e-4, 3e-4, 1e-9)
    assert np.mean(friction_states) == pytest.approx(steady_state, abs=0.03)


def test_over_a_missed_tick_the_force_is_held_and_the_position_interpolated():
    rows = [(t, t + 0.25, 10.0 * t, 0.0, 0.0, t, 0.0) for t in (0.0, 1.0, 3.0)]
    segment = MotionSegment.from_rows(1.0, rows)
    assert segment.measured_mm.tolist() == [0, 10, 20, 30]
    assert segment.force_n.tolist() == [0, 1, 1, 3]
