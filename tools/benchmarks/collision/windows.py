"""Classifies 0.5 s windows at constant speed: the paper's test, and ablations of its method."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from scipy import stats

from models.arrays import FloatArray, IntArray
from models.collision.extension_network import NORMAL_PASS_FRACTION, train_network
from models.collision.model_file import TrainedCollisionModel
from models.collision.paper import (
    PaperCollisionModel,
    compute_features,
    compute_trace_statistics,
    compute_window_features,
)
from models.collision.paper_training import iter_band_windows, train_paper_model
from models.collision.segments import NORMAL_LABEL, UNKNOWN_LABEL, VibrationSegment, iter_windows
from models.collision.training import train_model
from tools.benchmarks.collision.scenarios import (
    ALTERNATE_RATE_HZ,
    ALTERNATE_SPECTRUM,
    LABELS,
    VibrationScenario,
    generate_labelled_windows,
)

TRAINING_WINDOWS = 300
TEST_WINDOWS = 500
LabelledSegments = dict[str, list[VibrationSegment]]
FitPredictFunction = Callable[[FloatArray, IntArray, FloatArray], IntArray]


def _generate_dataset(
    scenario: VibrationScenario, window_count: int, rng: np.random.Generator
) -> LabelledSegments:
    return {
        label: [generate_labelled_windows(scenario, label, window_count, rng)] for label in LABELS
    }


def _compute_accuracy(trained: TrainedCollisionModel, test: LabelledSegments) -> list[float]:
    """Return the percent correct per label. Without axis labels, collisions are `UNKNOWN_LABEL`."""
    accuracies = []
    for label, (segment,) in test.items():
        classifier = trained.create_classifier(segment.rate_hz)
        expected = label if trained.model.axis_labels or label == NORMAL_LABEL else UNKNOWN_LABEL
        test_windows = iter_windows([segment.samples], segment.rate_hz)
        labels = [classifier.classify_window(*window, None)[0] for window in test_windows]
        accuracies.append(float(100 * np.mean([actual == expected for actual in labels])))
    return accuracies


def _evaluate_default_method(training: LabelledSegments, test: LabelledSegments) -> list[float]:
    return _compute_accuracy(TrainedCollisionModel(train_model(training)[0]), test)


def _create_network_learner(pass_fraction: float | None) -> FitPredictFunction:
    def classify_with_network(rows: FloatArray, classes: IntArray, test: FloatArray) -> IntArray:
        return train_network(rows, classes, pass_fraction).classify_features(test)[0]

    return classify_with_network


def _classify_with_qda(rows: FloatArray, classes: IntArray, test: FloatArray) -> IntArray:
    groups = [rows[classes == label] for label in range(len(LABELS))]
    distributions = [
        stats.multivariate_normal(group.mean(axis=0), np.cov(group.T)) for group in groups
    ]
    log_likelihoods = [distribution.logpdf(test) for distribution in distributions]
    return np.asarray(np.argmax(log_likelihoods, axis=0))


def _extract_feature_sets(
    master: FloatArray, data: LabelledSegments
) -> tuple[dict[str, FloatArray], IntArray]:
    """Return each ablation's features by name, and the class indices, with a row per window."""
    feature_sets: dict[str, list[FloatArray]] = defaultdict(list)
    classes = []
    zero_master = np.zeros_like(master)
    for class_index, (segment,) in enumerate(data.values()):
        for bands in iter_band_windows(segment, 0, master.shape[1]):
            if np.array_equal(bands, master):
                continue
            difference_statistics = compute_trace_statistics(master - bands)
            feature_sets["paper"].append(compute_window_features(master, bands, 1))
            feature_sets["without_lorenz"].append(compute_features(difference_statistics))
            feature_sets["without_master"].append(compute_window_features(zero_master, bands, 1))
            feature_sets["band_rms"].append(np.log(bands.std(axis=1)))
            classes.append(class_index)
    return {name: np.array(rows) for name, rows in feature_sets.items()}, np.array(classes)


def _run_ablations(
    model: PaperCollisionModel, training: LabelledSegments, test: LabelledSegments
) -> dict[str, list[float]]:
    training_features, training_classes = _extract_feature_sets(model.master, training)
    test_features, test_classes = _extract_feature_sets(model.master, test)
    network = _create_network_learner(NORMAL_PASS_FRACTION)
    variants: dict[str, tuple[str, FitPredictFunction]] = {
        "paper_without_offset": ("paper", _create_network_learner(None)),
        "paper_without_lorenz": ("without_lorenz", network),
        "paper_without_master": ("without_master", network),
        "band_rms_network": ("band_rms", network),
        "band_rms_qda": ("band_rms", _classify_with_qda),
    }
    accuracies = {}
    for name, (set_name, learner) in variants.items():
        predicted = learner(training_features[set_name], training_classes, test_features[set_name])
        correct = predicted == test_classes
        accuracies[name] = [
            100 * float(correct[test_classes == class_index].mean())
            for class_index in range(len(LABELS))
        ]
    return accuracies


def _evaluate_seed(seed: int) -> dict[str, list[float]]:
    rng = np.random.default_rng([seed, 1])
    training = _generate_dataset(VibrationScenario(), TRAINING_WINDOWS, rng)
    test = _generate_dataset(VibrationScenario(), TEST_WINDOWS, rng)
    paper_model = train_paper_model(training)[0]
    normal_training = {NORMAL_LABEL: training[NORMAL_LABEL]}
    accuracies = {
        "paper": _compute_accuracy(TrainedCollisionModel(paper_model), test),
        **_run_ablations(paper_model, training, test),
        "default": _evaluate_default_method(training, test),
        "default_normal_only": _evaluate_default_method(normal_training, test),
    }
    alternate = VibrationScenario(ALTERNATE_SPECTRUM, ALTERNATE_RATE_HZ)
    training = _generate_dataset(alternate, TRAINING_WINDOWS, rng)
    test = _generate_dataset(alternate, TEST_WINDOWS, rng)
    accuracies["default_other_stage"] = _evaluate_default_method(training, test)
    return accuracies


def run_benchmark(
    seeds: Sequence[int], report_progress: Callable[[float], None]
) -> dict[str, dict[str, float]]:
    """Return each method's accuracy in percent by label, averaged over `seeds`."""
    results = []
    for seed in seeds:
        results.append(_evaluate_seed(seed))
        report_progress(len(results) / len(seeds))
    accuracies = {}
    for name in results[0]:
        mean_percents = np.mean([result[name] for result in results], axis=0).tolist()
        accuracies[name] = dict(zip(LABELS, mean_percents, strict=True))
    return accuracies
