"""Selects the frequencies and gains of the ring-down filters, which detect impacts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import signal

from models.arrays import FloatArray
from models.collision.frontend import STEP_S, BandLayout, create_front_ends
from models.collision.segments import NORMAL_LABEL, LabelledSegments, VibrationSegment

_RINGDOWN_SPACING_HZ = 110.0
_MIN_RINGDOWN_HZ = 200.0
_MAX_RINGDOWN_FILTERS = 40
_RINGDOWN_GUARD_HZ = 200.0
_GAIN_STEPS = 20_000
_MIN_IMPULSE_ENERGY = 20.0
_MIN_IMPULSES = 3
_MAX_IMPULSES = 200
_MAX_RESONANCES = 3
_RESONANCE_ONSETS = np.array([1, 3, 5]) / 6
_RESONANCE_GAIN_RATIO = 1.25


def fit_ringdown_filters(layout: BandLayout, segments: LabelledSegments) -> BandLayout:
    """Return `layout` with normalised ring-down gains, and extra filters at each resonance."""
    grid_hz = layout.ringdown_hz
    layout = _set_ringdown_filters(layout, segments, grid_hz, layout.ringdown_onsets_s)
    resonances_hz = _find_resonances(layout, segments)
    if not len(resonances_hz):
        return layout
    # An impact excites the structural resonances. Each gets filters for several onsets within a
    # step, and a higher gain than the filters of the uniform grid.
    resonance_onsets_s = np.tile(_RESONANCE_ONSETS * STEP_S, len(resonances_hz))
    onsets_s = np.append(layout.ringdown_onsets_s, resonance_onsets_s)
    ringdown_hz = np.append(grid_hz, resonances_hz.repeat(len(_RESONANCE_ONSETS)))
    layout = _set_ringdown_filters(layout, segments, ringdown_hz, onsets_s)
    layout.ringdown_gains[:, : len(grid_hz)] /= _RESONANCE_GAIN_RATIO
    return layout


def _set_ringdown_filters(
    layout: BandLayout, segments: LabelledSegments, ringdown_hz: FloatArray, onsets_s: FloatArray
) -> BandLayout:
    gains = np.ones((layout.channel_count, len(ringdown_hz)))
    layout = replace(
        layout, ringdown_hz=ringdown_hz, ringdown_onsets_s=onsets_s, ringdown_gains=gains
    )
    return replace(layout, ringdown_gains=_compute_ringdown_gains(layout, segments[NORMAL_LABEL]))


def _find_resonances(layout: BandLayout, segments: LabelledSegments) -> FloatArray:
    """Return the dominant frequencies of the strongest ring-downs in `segments`, of any label."""
    all_segments = [segment for group in segments.values() for segment in group]
    front_ends = create_front_ends(layout, all_segments)
    min_energy = _MIN_IMPULSE_ENERGY + 2 * layout.channel_count
    impulses = []
    for segment in all_segments:
        front_end = front_ends[segment.rate_hz]
        energies = front_end.compute_ringdown_energies(segment.samples)
        steps = signal.find_peaks(energies, min_energy, distance=20)[0]
        impulses += [
            (energies[step], segment, step * front_end.step_length) for step in steps.tolist()
        ]
    if len(impulses) < _MIN_IMPULSES:
        return np.empty(0)
    grid_hz = layout.ringdown_hz
    fine_hz = np.linspace(grid_hz[0], grid_hz[-1], 8 * len(grid_hz))
    fine_hz = exclude_tone_bands(layout.tone_edges_hz, fine_hz, _RINGDOWN_GUARD_HZ)
    onsets_s = np.full(len(fine_hz), STEP_S / 2)
    fine_layout = _set_ringdown_filters(layout, segments, fine_hz, onsets_s)
    front_ends = create_front_ends(fine_layout, all_segments)
    total = np.zeros(len(fine_hz))
    for _, segment, start in sorted(impulses, key=lambda impulse: -impulse[0])[:_MAX_IMPULSES]:
        squares = front_ends[segment.rate_hz].compute_squared_responses(segment.samples, start, 1)
        channel_energies = squares.reshape(layout.channel_count, 2, -1).sum(axis=1)
        weighted_energies = (channel_energies * fine_layout.ringdown_gains).sum(axis=0)
        total += weighted_energies / weighted_energies.max()
    peak_indices, properties = signal.find_peaks(total, prominence=0.4 * total.max())
    strongest = np.argsort(-properties["prominences"])[:_MAX_RESONANCES]
    return np.asarray(fine_hz[peak_indices[strongest]])


def exclude_tone_bands(
    tone_edges_hz: FloatArray, frequency_hz: FloatArray, guard_hz: float
) -> FloatArray:
    """Drop the frequencies within `guard_hz` of a tone band, unless fewer than two would remain."""
    low_hz = tone_edges_hz[:, :1] - guard_hz
    high_hz = tone_edges_hz[:, 1:] + guard_hz
    near = (frequency_hz > low_hz) & (frequency_hz < high_hz)
    remaining_hz = frequency_hz[~near.any(axis=0)]
    return remaining_hz if len(remaining_hz) > 1 else frequency_hz


def select_ringdown_frequencies(tone_edges_hz: FloatArray, max_hz: float) -> FloatArray:
    low_hz = min(_MIN_RINGDOWN_HZ, max_hz / 2)
    count = int(np.clip((max_hz - low_hz) / _RINGDOWN_SPACING_HZ, 2, _MAX_RINGDOWN_FILTERS))
    grid_hz = np.linspace(low_hz, max_hz, count)
    return exclude_tone_bands(tone_edges_hz, grid_hz, _RINGDOWN_GUARD_HZ)


def _compute_ringdown_gains(layout: BandLayout, normal: Sequence[VibrationSegment]) -> FloatArray:
    """Return the reciprocal of each filter's mean noise energy, by channel and frequency."""
    front_ends = create_front_ends(layout, normal)
    total_s = sum(segment.duration_s for segment in normal)
    rows = []
    for segment in normal:
        front_end = front_ends[segment.rate_hz]
        # Sample short blocks from each segment, in proportion to its duration.
        last_step_start = segment.samples.shape[1] - front_end.ringdown_length
        step_count = min(50, last_step_start // front_end.step_length + 1)
        last_block_start = last_step_start - (step_count - 1) * front_end.step_length
        step_budget = min(_GAIN_STEPS * segment.duration_s / total_s, last_block_start)
        block_count = int(np.ceil(step_budget / step_count))
        for start in np.linspace(0, last_block_start, block_count).astype(int):
            rows.append(front_end.compute_squared_responses(segment.samples, start, step_count))
    squares = np.vstack(rows).reshape(-1, layout.channel_count, 2, len(layout.ringdown_hz))
    energies = squares.sum(axis=2)
    # The median is insensitive to ring-downs. For Gaussian noise it is ln 2 times the mean.
    nominal_energy = np.median(energies, axis=0).astype(np.float64) / np.log(2)
    min_energy = max(1e-4 * nominal_energy.max(), 1e-6 * float(energies.mean()), 1e-30)
    return np.asarray(1 / np.maximum(nominal_energy, min_energy))
