"""A changed vibration level, and short or slow moves, on a model trained without them."""

from dataclasses import replace

import numpy as np
import pytest

from models.collision.baseline import DB_PER_NEPER
from models.collision.detector import CollisionDetector
from models.collision.motion import detect_steep_ramps
from models.collision.segments import NORMAL_LABEL, VibrationSegment
from models.collision.training import train_model
from models.plant.vibration import STEP_S, VibrationModel, VibrationSpectrum
from tools.benchmarks.collision.scenarios import (
    VibrationScenario,
    simulate_collision_run,
    simulate_normal_run,
)

STAGE = VibrationScenario(variable_speed=True, impacts=True)
RATE_HZ = STAGE.rate_hz


def render_segment(velocities, severities=0.0, ring_downs=(), gain=1.0):
    """`velocities` and `severities` are those of X. Y is at rest."""
    vibration = VibrationModel(VibrationSpectrum(gain=gain), RATE_HZ, np.random.default_rng(3))
    for time_s, amplitude in ring_downs:
        vibration.add_ring_down(time_s, 0, amplitude)
    zeros = np.zeros(len(velocities))
    samples = vibration.render_samples(
        np.column_stack((velocities, zeros)), np.column_stack((zeros + severities, zeros))
    )
    motion = np.column_stack((np.arange(len(velocities)) * STEP_S, velocities))
    return VibrationSegment(samples[None], RATE_HZ, motion)


@pytest.fixture(scope="module")
def model():
    return train_model({NORMAL_LABEL: [simulate_normal_run(STAGE, 40, np.random.default_rng(0))]})[
        0
    ]


@pytest.fixture(scope="module")
def long_move_model():
    move = np.interp(np.arange(800), [0, 20, 500, 520], [0, 1, 1, 0])
    velocities = np.tile(np.concatenate((move, -0.6 * move)), 20)
    ring_downs = [(0.8 * index + 0.004, 1 + index % 3) for index in range(40)]
    return train_model({NORMAL_LABEL: [render_segment(velocities, 0, ring_downs)]})[0]


def run_detector(model, segment):
    detector = CollisionDetector(model, RATE_HZ)
    alarms = detector.process_samples(segment.samples, segment.motion)
    return detector, [alarm for alarm in alarms if not alarm.classified]


def change_spectrum(**changes):
    return replace(STAGE, spectrum=replace(STAGE.spectrum, **changes))


@pytest.mark.parametrize("level_db", [-20, -8, -1.5, 0, 1.5, 8, 20])
def test_an_overall_level_change_is_measured_without_an_alarm(model, level_db):
    stage = change_spectrum(gain=10 ** (level_db / 20))
    detector, alarms = run_detector(model, simulate_normal_run(stage, 6, np.random.default_rng(1)))
    assert alarms == []
    assert DB_PER_NEPER * detector.state.baseline.log_gains == pytest.approx(level_db, abs=1.2)
    assert detector.baseline_changed == (abs(level_db) > 3)


@pytest.mark.parametrize("gain", [0.4, 2.5])
def test_a_changed_tone_is_reported_without_an_alarm(model, gain):
    stage = change_spectrum(tone_gains=(1, gain, 1))
    detector, alarms = run_detector(model, simulate_normal_run(stage, 8, np.random.default_rng(2)))
    assert alarms == [] and detector.baseline_changed


@pytest.mark.parametrize("gain", [0.4, 2.5])
@pytest.mark.parametrize("impacts", [False, True])
def test_a_collision_is_detected_on_a_changed_baseline(model, gain, impacts):
    stage, rng = replace(change_spectrum(gain=gain), impacts=impacts), np.random.default_rng(4)
    cases = (simulate_collision_run(stage, "x", 1.0, rng) for _ in range(100))
    case = next(case for case in cases if case.severity > 0.7)
    alarm = run_detector(model, case.segment)[1][0]
    assert alarm.kind == ("impact" if impacts else "rubbing")
    assert 0 < alarm.time_s - case.onset_s < 1


def test_gradual_rubbing_does_not_become_the_baseline(long_move_model):
    severities = np.interp(np.arange(36_000), [6000, 36_000], [0, 1])
    alarms = run_detector(long_move_model, render_segment(np.ones(36_000), severities, gain=2))[1]
    assert alarms[0].kind == "rubbing" and alarms[0].time_s > 6


def test_rubbing_from_the_start_equals_a_changed_baseline_and_is_reported(long_move_model):
    rubbing = render_segment(np.ones(2000), 1.0)
    spectrum = VibrationSpectrum(tone_gains=tuple(np.exp(VibrationSpectrum().signatures[0])))
    changed = VibrationModel(spectrum, RATE_HZ, np.random.default_rng(3)).render_samples(
        np.tile([1.0, 0.0], (2000, 1)), np.zeros((2000, 2))
    )
    assert np.allclose(changed, rubbing.samples[0], atol=1e-4)
    assert run_detector(long_move_model, rubbing)[0].baseline_changed


def test_a_gap_retains_the_baseline(long_move_model):
    detector = run_detector(long_move_model, render_segment(np.ones(3000), gain=2.5))[0]
    detector.handle_gap()
    rubbing = render_segment(np.ones(1000), 1.0, gain=2.5)
    assert detector.process_samples(rubbing.samples, rubbing.motion)[0].kind == "rubbing"


def test_back_to_back_steps_raise_no_alarm(long_move_model):
    step = np.interp(np.arange(40), [0, 12, 24], [0, 0.2, 0])
    velocities = np.concatenate((np.zeros(1000), np.tile(np.concatenate((step, -step)), 30)))
    ring_downs = [(1.01 + 0.04 * index, 2.0) for index in range(60)]
    assert run_detector(long_move_model, render_segment(velocities, 0, ring_downs))[1] == []


def test_a_short_move_is_steep_throughout_at_a_low_row_rate():
    times_s = np.arange(60) * 0.005
    motion = np.column_stack((times_s, np.interp(times_s, [0.1, 0.125, 0.15], [0, 13, 0])))
    steep = detect_steep_ramps(motion, np.array([0.09, 0.14, 0.17, 0.2]), 0.03, np.array([32.0]))
    assert steep.tolist() == [False, True, True, False]


@pytest.mark.parametrize("velocity", [0.0, -0.002])
def test_a_late_reversal_raises_no_alarm_but_an_impact_does(long_move_model, velocity):
    velocities = np.interp(np.arange(2000), [1000, 1020], [1, velocity])
    for amplitude, expected_kinds in ((3, []), (10, ["impact"])):
        segment = render_segment(velocities, 0, [(1.2, amplitude)])
        assert [alarm.kind for alarm in run_detector(long_move_model, segment)[1]] == expected_kinds
