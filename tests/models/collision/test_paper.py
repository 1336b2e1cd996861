import numpy as np
import pytest

from models.collision import paper
from models.collision.extension_network import ExtensionNetwork, train_network
from models.collision.paper_training import iter_band_windows, train_paper_model
from models.collision.segments import NORMAL_LABEL, VibrationSegment, iter_windows
from models.errors import DataError
from tools.benchmarks.collision.scenarios import (
    LABELS,
    VibrationScenario,
    generate_labelled_windows,
)


@pytest.fixture(scope="module")
def segments():
    rng = np.random.default_rng(1)
    return {
        label: [generate_labelled_windows(VibrationScenario(), label, 30, rng)] for label in LABELS
    }


@pytest.fixture(scope="module")
def model(segments):
    return train_paper_model(segments)[0]


def test_the_errors_are_the_difference_of_two_lorenz_systems():
    master, slave = np.random.default_rng(0).normal(size=(2, 50))

    def compute_lorenz_derivatives(signal):
        x, y, z = signal[:-2], signal[1:-1], signal[2:]
        return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    assert np.allclose(
        paper.compute_lorenz_errors(master, slave),
        compute_lorenz_derivatives(master) - compute_lorenz_derivatives(slave),
    )


def test_the_seven_features_are_gaps_ranges_and_their_sum():
    trace = np.array([1.0, 3, -2, -6]) * np.array([[1], [2], [3]])
    features = paper.compute_features(paper.compute_trace_statistics(trace))
    assert features.tolist() == [6, 12, 18, 9, 18, 27, 54]


def test_the_papers_table_puts_its_normal_centre_at_the_known_distances():
    lower = [
        [11, 11, 11, 25, 25, 30, 95],
        [9, 11, 11, 25, 25, 35, 100],
        [11, 13, 8, 25, 35, 25, 100],
    ]
    upper = [
        [13, 13, 13, 35, 35, 40, 110],
        [11, 12, 13, 35, 35, 45, 120],
        [13, 15, 10, 35, 40, 35, 120],
    ]
    table = ExtensionNetwork(np.array(lower, float), np.array(upper, float))
    centre = (table.lower[:1] + table.upper[:1]) / 2
    assert table.compute_distances(centre)[0] == pytest.approx([0, 4.75, 9.75])


def test_training_corrects_intervals_biased_by_an_outlier():
    rng = np.random.default_rng(0)
    rows = np.concatenate((rng.normal(0, 0.3, 100), [-3], rng.normal(2, 0.3, 100), [-1]))[:, None]
    classes = np.arange(202) // 101
    groups = rows.reshape(2, 101, 1)
    before = ExtensionNetwork(groups.min(axis=1), groups.max(axis=1)).classify_features(rows)[0]
    after = train_network(rows, classes, None).classify_features(rows)[0]
    assert np.mean(before == classes) < 0.7 < 0.95 < np.mean(after == classes)


def test_the_streaming_filters_match_scipy_butterworth_filters(segments, model):
    segment = VibrationSegment(segments["x"][0].samples[:, :5000] + 20, 10_000.0)
    detector = paper.PaperCollisionDetector(model, segment.rate_hz)
    input_chunks = np.array_split(segment.samples, 23, axis=1)
    chunks = [detector.filter_samples(chunk) for chunk in input_chunks]
    assert np.allclose(np.hstack(chunks), next(iter_band_windows(segment, 0, 5000)), atol=1e-7)


def test_ticks_and_whole_windows_give_the_same_labels(segments, model):
    samples = segments["y"][0].samples[:, :40_000]
    window_detector = paper.PaperCollisionDetector(model, 10_000.0)
    stream_detector = paper.PaperCollisionDetector(model, 10_000.0)
    expected = []
    for start_s, window in iter_windows([samples], 10_000.0):
        label, score = window_detector.classify_window(start_s, window, None)
        if label != NORMAL_LABEL:
            expected.append((start_s + 0.5, label, pytest.approx(score)))
    actual = [
        (alarm.time_s, alarm.axis, alarm.score)
        for chunk in np.array_split(samples, 777, axis=1)
        for alarm in stream_detector.process_samples(chunk, None)
        if alarm.classified
    ]
    assert expected
    assert actual == expected


def test_training_without_collisions_is_rejected(segments):
    with pytest.raises(DataError, match="needs recordings of collisions"):
        train_paper_model({NORMAL_LABEL: segments[NORMAL_LABEL]})
