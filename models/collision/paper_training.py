"""Trains the published method."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import signal

from models.arrays import BoolArray, FloatArray, IntArray
from models.collision.cross_validation import HeldOutPredictions, predict_held_out
from models.collision.extension_network import ExtensionNetwork, train_network
from models.collision.paper import (
    BANDS_HZ,
    RATE_TOLERANCE,
    PaperCollisionModel,
    compute_embedding_lag,
    compute_window_features,
)
from models.collision.segments import (
    NORMAL_LABEL,
    LabelledSegments,
    VibrationSegment,
    compute_window_length,
    get_axis_labels,
)
from models.errors import DataError

UNTRAINED_NETWORK = ExtensionNetwork(np.empty(0), np.empty(0))
_FILTER_ORDER = 4
_MIN_RATE_HZ = 2000.0


def iter_band_windows(segment: VibrationSegment, channel: int, length: int) -> Iterator[FloatArray]:
    """Yield windows of `length` samples in the three bands, filtered as one continuous signal."""
    filters = [
        signal.butter(_FILTER_ORDER, band, "bandpass", fs=segment.rate_hz, output="sos")
        for band in BANDS_HZ.values()
    ]
    values = segment.samples[channel].astype(np.float64) - segment.samples[channel, 0]
    bands = np.array([signal.sosfilt(sections, values) for sections in filters])
    for start in range(0, len(values) - length + 1, length):
        yield bands[:, start : start + length]


def _compute_partial_fractions(rate_hz: float) -> tuple[FloatArray, FloatArray, FloatArray]:
    poles, residues, direct = [], [], []
    for band in BANDS_HZ.values():
        zeros, all_poles, gain = signal.butter(
            _FILTER_ORDER, band, "bandpass", fs=rate_hz, output="zpk"
        )
        upper_poles = all_poles[all_poles.imag > 0]
        poles.append(upper_poles)
        residues.append(
            [
                gain * np.prod(1 - zeros / p) / np.prod(1 - all_poles[all_poles != p] / p)
                for p in upper_poles
            ]
        )
        direct.append((gain * np.prod(zeros) / np.prod(all_poles)).real)
    parts = [np.array([np.real(values), np.imag(values)]) for values in (poles, residues)]
    return parts[0], parts[1], np.array(direct)


def fit_paper_model(
    normal_segments: Sequence[VibrationSegment], network: ExtensionNetwork, axes: tuple[str, ...]
) -> PaperCollisionModel:
    """Return a model of `network` with the master signal and feature scales of one machine."""
    first_segment, rate_hz = normal_segments[0], normal_segments[0].rate_hz
    length, channel_count = compute_window_length(rate_hz), len(first_segment.samples)
    initial_segment = VibrationSegment(first_segment.samples[:, : 2 * length], rate_hz)
    # Use the second window if there is one, because the filters have settled by then.
    masters = [
        list(iter_band_windows(initial_segment, channel, length))[-1]
        for channel in range(channel_count)
    ]
    channel = int(np.argmax([np.square(master).sum() for master in masters]))
    master, lag = masters[channel], compute_embedding_lag(rate_hz)
    rows = [
        compute_window_features(master, bands, lag)
        for segment in normal_segments
        for bands in iter_band_windows(segment, channel, length)
    ]
    nominal_features = np.maximum(np.mean(rows, axis=0), 1e-30)
    fractions = _compute_partial_fractions(rate_hz)
    return PaperCollisionModel(
        rate_hz, channel_count, channel, *fractions, master, nominal_features, network, axes
    )


def extract_labelled_features(
    model: PaperCollisionModel, segments: LabelledSegments
) -> tuple[FloatArray, IntArray, IntArray]:
    """Return the features, class and segment index of every window except the master."""
    rows, window_indices = [], []
    lag = compute_embedding_lag(model.rate_hz)
    for class_index, label in enumerate((NORMAL_LABEL, *model.axis_labels)):
        for segment_index, segment in enumerate(segments[label]):
            for bands in iter_band_windows(segment, model.channel_index, model.master.shape[1]):
                if not np.array_equal(bands, model.master):
                    features = compute_window_features(model.master, bands, lag)
                    rows.append(features / model.nominal_features)
                    window_indices.append((class_index, segment_index))
    classes, segment_indices = np.array(window_indices).T
    return np.array(rows), classes, segment_indices


def train_paper_model(segments: LabelledSegments) -> tuple[PaperCollisionModel, HeldOutPredictions]:
    axes = get_axis_labels(segments)
    rates_hz = [segment.rate_hz for group in segments.values() for segment in group]
    if not axes:
        raise DataError(
            "the paper's method needs recordings of collisions. Add directories such as x and y, "
            "or use the default method, which needs only normal recordings."
        )
    if min(rates_hz) < _MIN_RATE_HZ or max(rates_hz) / min(rates_hz) > 1 + RATE_TOLERANCE:
        raise DataError(
            f"the paper's method needs one sample rate of at least {_MIN_RATE_HZ:.0f} Hz, and "
            f"these have {min(rates_hz):.0f} to {max(rates_hz):.0f}. Use the default method."
        )
    model = fit_paper_model(segments[NORMAL_LABEL], UNTRAINED_NETWORK, axes)
    rows, classes, segment_indices = extract_labelled_features(model, segments)

    def predict_classes(train_mask: BoolArray, test_mask: BoolArray) -> IntArray:
        network = train_network(rows[train_mask], classes[train_mask])
        return network.classify_features(rows[test_mask])[0]

    predicted = predict_held_out(classes, segment_indices, predict_classes)
    model = replace(model, network=train_network(rows, classes))
    return model, HeldOutPredictions(classes, predicted)
