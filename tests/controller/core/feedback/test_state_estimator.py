"""The state estimator's noise attenuation and its response to motion."""

import numpy as np

from controller.core.feedback.state_estimator import StateEstimator
from controller.core.settings import AxisParameters, LimitSettings
from controller.scenarios.reference_rig import load_reference_settings

TICK_NS = 1_000_000
TUNED = load_reference_settings().control
PARAMETERS = AxisParameters(TUNED, LimitSettings(force_n=3.0), (0.0, 12.0))


def compute_estimation_errors_um(path_mm, forces_n=None, noise_mm=0.0015):
    estimator = StateEstimator(PARAMETERS, TICK_NS)
    rng = np.random.default_rng(1)
    estimates_mm = []
    estimator.reset_state(0, path_mm[0])
    for tick, position_mm in enumerate(path_mm):
        estimator.predict_state(tick * TICK_NS, None if forces_n is None else forces_n[tick])
        estimator.correct_state(position_mm + rng.normal(0, noise_mm))
        estimates_mm.append(estimator.state.position_mm)
    return 1e3 * (np.array(estimates_mm) - path_mm)


def test_estimator_halves_noise_at_standstill():
    assert compute_estimation_errors_um(np.full(2000, 6.0))[200:].std() < 0.85


def test_estimator_tracks_sudden_external_motion_while_disabled():
    time_s = np.maximum(np.arange(600) - 400, 0) * 1e-3
    assert np.abs(compute_estimation_errors_um(6 + np.sin(60 * time_s))).max() < 12


def test_known_force_input_reduces_estimation_error():
    time_s = np.arange(1000) * 1e-3
    forces_n = 1e-3 * TUNED.mass_kg * 0.1 * 150**2 * np.cos(150 * (time_s + 0.5e-3))
    path_mm = 6 - 0.1 * np.cos(150 * time_s)
    assert compute_estimation_errors_um(path_mm, forces_n)[300:].std() < 1
    assert compute_estimation_errors_um(path_mm)[300:].std() > 2
