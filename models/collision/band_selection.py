"""Selects the frequency bands of the default method from the spectra of the training data."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from models.arrays import FloatArray
from models.collision.frontend import MAX_FREQUENCY_FRACTION, STEP_S, BandLayout
from models.collision.ringdown_selection import (
    exclude_tone_bands,
    fit_ringdown_filters,
    select_ringdown_frequencies,
)
from models.collision.segments import NORMAL_LABEL, LabelledSegments, VibrationSegment
from models.collision.spectral import (
    PowerSpectrum,
    SpectralPeak,
    compute_band_energy,
    estimate_power_spectrum,
    find_peaks,
)
from models.errors import DataError

MAX_TONES = 10
_RESOLUTION_HZ = 8.0
_MIN_TONE_HZ = 20.0
_MIN_PROMINENCE_DB = 2.5
# Noise produces peaks of this prominence, divided by the square root of the duration in seconds.
_NOISE_PROMINENCE_DB = 9.0
_FRAME_RANGE_S = (0.04, 0.16)
# A frame must span this many beat periods of two tones to resolve them.
_BEATS_PER_FRAME = 3.5


def compute_mean_spectrum(segments: Sequence[VibrationSegment], max_hz: float) -> PowerSpectrum:
    """Return each channel's duration-weighted mean spectrum. The sample rates may differ."""
    frequency_hz = np.arange(0, max_hz, _RESOLUTION_HZ)
    total = np.zeros((len(segments[0].samples), len(frequency_hz)))
    for segment in segments:
        spectrum = estimate_power_spectrum(segment.samples, segment.rate_hz, _RESOLUTION_HZ)
        total += segment.duration_s * np.array(
            [np.interp(frequency_hz, spectrum.frequency_hz, row) for row in spectrum.density]
        )
    return PowerSpectrum(frequency_hz, total / sum(segment.duration_s for segment in segments))


def select_band_layout(segments: LabelledSegments) -> BandLayout:
    rate_hz = min(segment.rate_hz for group in segments.values() for segment in group)
    max_hz = MAX_FREQUENCY_FRACTION * rate_hz
    spectra = {label: compute_mean_spectrum(group, max_hz) for label, group in segments.items()}
    normal = spectra[NORMAL_LABEL]
    if not normal.density.max() > 0:
        raise DataError("the normal recordings are constant. Check the sensor and the columns.")
    noise_floors = np.median(normal.density, axis=1)
    min_noise_floor = max(1e-3 * noise_floors.max(), 1e-12 * normal.density.max())
    noise_floors = np.maximum(noise_floors, min_noise_floor)
    tones = _find_tones(segments, spectra, noise_floors)
    centres_hz = np.array([tone.frequency_hz for tone in tones])
    min_spacing_hz = np.diff(centres_hz, prepend=0).min(initial=max_hz)
    frame_s = float(np.clip(max(_BEATS_PER_FRAME / min_spacing_hz, 32 / rate_hz), *_FRAME_RANGE_S))
    tone_edges_hz = _compute_tone_edges(tones, 1 / frame_s, max_hz)
    max_density = np.max([spectrum.density for spectrum in spectra.values()], axis=0)
    max_spectrum = PowerSpectrum(normal.frequency_hz, max_density)

    def compute_equivalent_width_hz(spectrum: PowerSpectrum) -> FloatArray:
        energies = [compute_band_energy(spectrum, *band) / noise_floors for band in tone_edges_hz]
        return np.array(energies).reshape(len(tones), len(noise_floors))

    # Weight each channel by its tone-to-noise ratio, so a channel of pure noise is ignored.
    tonal = np.maximum(compute_equivalent_width_hz(max_spectrum) / np.diff(tone_edges_hz) - 1, 1e-3)
    weights = tonal / (1 + tonal) / noise_floors
    ringdown_hz = select_ringdown_frequencies(tone_edges_hz, max_hz)
    layout = BandLayout(
        rate_hz=rate_hz,
        frame_s=frame_s,
        tone_edges_hz=tone_edges_hz,
        tone_widths_hz=compute_equivalent_width_hz(normal).max(axis=1),
        tone_channel_weights=weights / weights.max(axis=1, keepdims=True),
        broadband_edges_hz=_compute_broadband_edges(tone_edges_hz, 2 / frame_s, max_hz),
        ringdown_hz=ringdown_hz,
        ringdown_onsets_s=np.full(len(ringdown_hz), STEP_S / 2),
        ringdown_gains=np.ones((len(noise_floors), len(ringdown_hz))),
    )
    return fit_ringdown_filters(layout, segments)


def _find_tones(
    segments: LabelledSegments, spectra: dict[str, PowerSpectrum], noise_floors: FloatArray
) -> list[SpectralPeak]:
    """Return the peaks of the normal spectrum, and those that appear only in collisions."""
    tones: list[SpectralPeak] = []
    for label in sorted(spectra, key=lambda label: label != NORMAL_LABEL):
        frequency_hz, density = spectra[label]
        smooth = ndimage.gaussian_filter1d((density / noise_floors[:, None]).sum(axis=0), 0.8)
        duration_s = sum(segment.duration_s for segment in segments[label])
        prominence_db = _MIN_PROMINENCE_DB + _NOISE_PROMINENCE_DB / np.sqrt(duration_s)
        tones += [
            peak
            for peak in find_peaks(PowerSpectrum(frequency_hz, smooth), prominence_db)
            if peak.frequency_hz >= _MIN_TONE_HZ
            and not any(tone.low_hz <= peak.frequency_hz <= tone.high_hz for tone in tones)
        ]
    return sorted(sorted(tones, key=lambda peak: -peak.prominence_db)[:MAX_TONES])


def _compute_tone_edges(
    tones: Sequence[SpectralPeak], leakage_hz: float, max_hz: float
) -> FloatArray:
    """Widen each peak by `leakage_hz`, and split overlapping bands at their midpoint."""
    bands_hz = [(tone.low_hz - leakage_hz, tone.high_hz + leakage_hz) for tone in tones]
    edges = np.array(bands_hz).reshape(-1, 2)
    for left in range(len(tones) - 1):
        if edges[left, 1] > edges[left + 1, 0]:
            midpoint_hz = (tones[left].frequency_hz + tones[left + 1].frequency_hz) / 2
            boundary_hz = np.clip(midpoint_hz, edges[left + 1, 0], edges[left, 1])
            edges[left, 1] = edges[left + 1, 0] = boundary_hz
    return np.asarray(np.clip(edges, _MIN_TONE_HZ / 2, max_hz))


def _compute_broadband_edges(tone_edges_hz: FloatArray, low_hz: float, max_hz: float) -> FloatArray:
    """Split the tone-free frequencies into two bands or, with under two tones, into octaves."""
    if len(tone_edges_hz) < 2:
        octaves_hz = max_hz / 2.0 ** np.arange(5, -1, -1)
        return np.append(low_hz, octaves_hz[octaves_hz > 2 * low_hz])
    free_hz = exclude_tone_bands(tone_edges_hz, np.linspace(low_hz, max_hz, 500), low_hz / 2)
    return np.array([low_hz, np.median(free_hz), max_hz])
