import copy
import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.collision import model_file
from models.collision.detector import CollisionDetector
from models.collision.motion import ACCELERATION_EDGE, REVERSAL, detect_jerk_transients
from models.collision.segments import NORMAL_LABEL, UNKNOWN_LABEL, iter_windows
from models.collision.training import train_model
from models.errors import DataError
from tools.benchmarks.collision.scenarios import (
    VibrationScenario,
    simulate_collision_run,
    simulate_normal_run,
)

STAGE = VibrationScenario(variable_speed=True, impacts=True)


@pytest.fixture(scope="module")
def segments():
    rng = np.random.default_rng(50)
    collisions = {
        axis: [simulate_collision_run(STAGE, axis, 1.5, rng).segment for _ in range(6)]
        for axis in "xy"
    }
    return {NORMAL_LABEL: [simulate_normal_run(STAGE, 60, rng)], **collisions}


@pytest.fixture(scope="module")
def model(segments):
    return train_model(segments)[0]


def get_classified_alarms(model, segment, motion=None):
    motion = segment.motion if motion is None else motion
    alarms = CollisionDetector(model, segment.rate_hz).process_samples(segment.samples, motion)
    return [alarm for alarm in alarms if alarm.classified]


def simulate_severe_collisions(stage, count):
    rng = np.random.default_rng(51)
    collisions = (simulate_collision_run(stage, "xy"[index % 2], 1.3, rng) for index in range(1000))
    return [
        next(collision for collision in collisions if collision.severity > 0.6)
        for _ in range(count)
    ]


def process_in_chunks(detector, segment, start, stop, chunk_size, incremental):
    alarms = []
    for chunk_start in range(start, stop, chunk_size):
        chunk_stop = min(chunk_start + chunk_size, stop)
        # There is one motion row for every 10 samples.
        motion = segment.motion[-(-chunk_start // 10) : -(-chunk_stop // 10)]
        samples = segment.samples[:, chunk_start:chunk_stop]
        alarms += detector.process_samples(samples, motion, incremental)
    return alarms


def test_reversals_and_hard_ramps_raise_no_alarm_because_they_were_commanded(model):
    segment = simulate_normal_run(STAGE, 120, np.random.default_rng(52))
    assert get_classified_alarms(model, segment) == []
    constant_motion = np.column_stack((segment.motion[:, 0], np.ones((len(segment.motion), 2))))
    alarms = get_classified_alarms(model, segment, constant_motion)
    assert sum(alarm.kind == "impact" for alarm in alarms) > 10


def test_impacts_are_detected_within_milliseconds_and_their_axis_is_identified(model):
    collisions = simulate_severe_collisions(STAGE, 60)
    alarms = [get_classified_alarms(model, collision.segment)[0] for collision in collisions]
    onsets_s = np.array([collision.onset_s for collision in collisions])
    delays_s = np.array([alarm.time_s for alarm in alarms]) - onsets_s
    assert delays_s.min() > 0
    assert np.sum(delays_s < 0.01) >= 51
    assert [alarm.axis for alarm in alarms] == [collision.axis for collision in collisions]


def test_training_on_normal_data_only_detects_rubbing(segments):
    model = train_model({NORMAL_LABEL: segments[NORMAL_LABEL]})[0]
    for collision in simulate_severe_collisions(replace(STAGE, impacts=False), 8):
        alarm = get_classified_alarms(model, collision.segment)[0]
        assert (alarm.kind, alarm.axis) == ("rubbing", UNKNOWN_LABEL)
        assert 0 < alarm.time_s - collision.onset_s < 1


def test_a_speed_outside_the_training_range_is_reported_without_an_alarm(model):
    segment = simulate_normal_run(VibrationScenario(), 3, np.random.default_rng(53))
    detector = CollisionDetector(model, segment.rate_hz)
    assert detector.process_samples(segment.samples, segment.motion * [1, 4, 1]) == []
    assert not detector.speed_in_training_range


@settings(max_examples=6)
@given(chunk_size=st.integers(4, 50), incremental=st.booleans(), impacts=st.booleans())
def test_alarms_do_not_depend_on_the_chunk_size(model, chunk_size, incremental, impacts):
    (collision,) = simulate_severe_collisions(replace(STAGE, impacts=impacts), 1)
    detector = CollisionDetector(model, 10_000.0)
    sample_count = collision.segment.samples.shape[1]
    alarms = process_in_chunks(
        detector, collision.segment, 0, sample_count, chunk_size, incremental
    )
    actual = next(alarm for alarm in alarms if alarm.classified)
    expected = get_classified_alarms(model, collision.segment)[0]
    assert actual == replace(expected, score=pytest.approx(expected.score, rel=1e-3))
    assert len(pickle.dumps(detector.state)) < 16_000


def test_a_copied_state_produces_identical_alarms(model):
    (collision,) = simulate_severe_collisions(STAGE, 1)
    original, restored = CollisionDetector(model, 10_000.0), CollisionDetector(model, 10_000.0)
    process_in_chunks(original, collision.segment, 0, 19_010, 10, True)
    restored.state = copy.deepcopy(original.state)
    expected = process_in_chunks(original, collision.segment, 19_010, 33_000, 10, True)
    actual = process_in_chunks(restored, collision.segment, 19_010, 33_000, 10, True)
    assert actual == expected != []


def test_a_sine_has_reversals_but_no_edges_and_a_small_ramp_has_two_edges():
    time_s = np.arange(3000) / 1000
    ramp = np.interp(time_s, [1, 1.02], [1, 1.001])
    motion = np.column_stack((time_s, np.sin(5 * time_s + 0.1), ramp))
    starts_s = np.arange(0.0055, 2.98, 0.01)
    actual = detect_jerk_transients(motion, starts_s, starts_s + 0.01)
    assert actual[REVERSAL].sum(axis=0).tolist() == [4, 0]
    near_reversal = np.convolve(actual[REVERSAL, :, 0], [1, 1], "full")[:-1].astype(bool)
    assert not (actual[ACCELERATION_EDGE, :, 0] & ~near_reversal).any()
    assert actual[ACCELERATION_EDGE, :, 1].sum() == 2


def test_a_jerk_limited_ramp_has_an_edge_wherever_its_jerk_changes():
    jerk = np.repeat([0, 1, -1, 0], [40, 10, 10, 40])
    motion = np.column_stack((np.arange(100), 500 + jerk.cumsum().cumsum())).astype(float)
    transients = detect_jerk_transients(motion, motion[:, 0], motion[:, 0])
    rows = np.flatnonzero(transients[ACCELERATION_EDGE])
    assert set(rows // 10) == {4, 5, 6}


@given(rate_hz=st.floats(200, 3000), chunk_count=st.integers(1, 30))
def test_windows_do_not_drift_at_a_non_integer_rate(rate_hz, chunk_count):
    ramp = np.arange(int(10.2 * rate_hz), dtype=np.float32)[None]
    windows = list(iter_windows(np.array_split(ramp, chunk_count, axis=1), rate_hz))
    assert [start_s for start_s, _ in windows] == [n / 2 for n in range(20)]
    assert all(abs(samples[0, 0] - start_s * rate_hz) <= 1 for start_s, samples in windows)


def test_a_decoded_model_produces_identical_alarms(model):
    (collision,) = simulate_severe_collisions(STAGE, 1)
    content = model_file.encode_model(model_file.TrainedCollisionModel(model))
    decoded = model_file.decode_model(content, "model.json").model
    expected = get_classified_alarms(model, collision.segment)
    assert get_classified_alarms(decoded, collision.segment) == expected


def test_a_corrupt_or_newer_model_is_rejected(model):
    content = model_file.encode_model(model_file.TrainedCollisionModel(model))
    newer = json.dumps({**json.loads(content), "version": 2}).encode()
    edited = content.replace(b'"hold_s": 0.0', b'"hold_s": 1.0')
    for invalid_content, cause in [
        (content[:900], "truncated"),
        (newer, "version 2"),
        (edited, "edited"),
    ]:
        with pytest.raises(DataError, match=cause):
            model_file.decode_model(invalid_content, "model.json")
    for invalid_content in (b"", b"[]", b"\xff\x00", b"[" * 100_000):
        with pytest.raises(DataError, match="not a collision model"):
            model_file.decode_model(invalid_content, "model.json")
