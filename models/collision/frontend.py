"""Computes the default method's features from samples: band powers and ring-down energies.

The layout stores frequencies in hertz, and the matrices are built for the actual sample rate,
because that rate varies between accelerometers.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from models.arrays import FloatArray
from models.collision.segments import AccelerationSamples, VibrationSegment
from models.errors import DataError

HOP_S = 0.02
STEP_S = 0.001
RINGDOWN_S = 0.007
MAX_FREQUENCY_FRACTION = 0.45
"""The highest frequency that is used, as a fraction of the sample rate."""
_RINGDOWN_DECAY_S = 0.003
_MIN_RINGDOWN_SAMPLES = 12
# The ring-down filters reject gravity and the commanded acceleration, which lie below this.
_RIGID_BODY_HZ = 40.0
_RIGID_BODY_WEIGHT = 1e4
_BATCH_SAMPLES = 1 << 15
_EPSILON = 1e-30


@dataclass(frozen=True, slots=True)
class BandLayout:
    """The frequency bands and ring-down filters of a model."""

    rate_hz: float
    frame_s: float
    tone_edges_hz: FloatArray
    """The low and high edge of the band around each tone."""
    tone_widths_hz: FloatArray
    """For each tone, the bandwidth of noise floor that has the same power."""
    tone_channel_weights: FloatArray
    """The weight of each channel in each tone's band."""
    broadband_edges_hz: FloatArray
    """The edges of the wide bands, which cover the frequencies outside the tone bands."""
    ringdown_hz: FloatArray
    ringdown_onsets_s: FloatArray
    """The onset time of each ring-down filter's template, from the start of its window."""
    ringdown_gains: FloatArray
    """For each channel and ring-down filter, the reciprocal of its mean noise energy."""

    @property
    def channel_count(self) -> int:
        return int(self.ringdown_gains.shape[0])


class VibrationFrontEnd:
    def __init__(self, layout: BandLayout, rate_hz: float) -> None:
        max_hz = layout.broadband_edges_hz[-1]
        if rate_hz < 2 * max_hz:
            raise DataError(
                f"the model uses frequencies up to {max_hz:.0f} Hz, above the Nyquist frequency "
                f"at a sample rate of {rate_hz:.0f} Hz. Train it on recordings at this rate."
            )
        self.rate_hz = rate_hz
        self.frame_length = round(layout.frame_s * rate_hz)
        self.hop_length = max(round(HOP_S * rate_hz), 1)
        self.step_length = max(round(STEP_S * rate_hz), 1)
        self.ringdown_length = max(round(RINGDOWN_S * rate_hz), _MIN_RINGDOWN_SAMPLES)
        self._taper = np.hanning(self.frame_length + 2)[1:-1].astype(np.float32)
        self._fft_length = _find_fast_fft_length(self.frame_length)
        taper_energy = float(self._taper @ self._taper)
        self._band_matrix = _build_band_matrix(layout, self._fft_length, rate_hz) / taper_energy
        self._matched_filters = _build_ringdown_filters(layout, self.ringdown_length, rate_hz)
        # Sums the squared in-phase and quadrature responses over the channels, with their gains.
        gains = np.repeat(layout.ringdown_gains, 2, axis=0)
        self._energy_weights = np.vstack([np.diag(row) for row in gains]).astype(np.float32)
        self._mean_weights = np.full((self.frame_length, 1), 1 / self.frame_length, np.float32)

    @property
    def frame_s(self) -> float:
        return self.frame_length / self.rate_hz

    def compute_frame_ends_s(self, first_frame_index: int, frame_count: int) -> FloatArray:
        start = first_frame_index * self.hop_length + self.frame_length
        stop = start + frame_count * self.hop_length
        return np.arange(start, stop, self.hop_length) / self.rate_hz

    def compute_step_ends_s(self, step_count: int) -> FloatArray:
        """Return the end times of the first `step_count` ring-down windows."""
        return (self.ringdown_length + self.step_length * np.arange(step_count)) / self.rate_hz

    def find_first_frame_after(self, time_s: float) -> int:
        """Return the index of the first frame that ends at or after `time_s`."""
        return max(int(np.ceil((time_s * self.rate_hz - self.frame_length) / self.hop_length)), 0)

    def compute_band_powers(self, samples: AccelerationSamples, start: int = 0) -> FloatArray:
        """Return a row of band powers for each complete frame from sample index `start`."""
        count = (samples.shape[1] - start - self.frame_length) // self.hop_length + 1
        batch_size = max(_BATCH_SAMPLES // self.hop_length, 1)
        if count <= batch_size:
            return self._compute_batch_powers(samples, start, count)
        batches = _split_batches(start, count, self.hop_length, batch_size)
        return np.vstack([self._compute_batch_powers(samples, *batch) for batch in batches])

    def _compute_batch_powers(
        self, samples: AccelerationSamples, start: int, count: int
    ) -> FloatArray:
        frames = _extract_frames(samples, start, count, self.hop_length, self.frame_length)
        tapered = (frames - frames @ self._mean_weights) * self._taper
        spectra = np.fft.rfft(tapered, self._fft_length)
        squares = np.square(spectra.view(np.float32)).reshape(count, -1)
        return np.asarray(squares @ self._band_matrix, np.float64) + _EPSILON

    def compute_ringdown_energies(
        self, samples: AccelerationSamples, start: int = 0
    ) -> AccelerationSamples:
        """Return the largest ring-down filter energy at each step from sample index `start`."""
        count = (samples.shape[1] - start - self.ringdown_length) // self.step_length + 1
        batch_size = max(_BATCH_SAMPLES // self.ringdown_length, 1)
        if count <= batch_size:
            return self._compute_batch_energies(samples, start, count)
        batches = _split_batches(start, count, self.step_length, batch_size)
        return np.concatenate([self._compute_batch_energies(samples, *batch) for batch in batches])

    def _compute_batch_energies(
        self, samples: AccelerationSamples, start: int, count: int
    ) -> AccelerationSamples:
        energies = self.compute_squared_responses(samples, start, count) @ self._energy_weights
        max_energies: AccelerationSamples = np.maximum.reduce(energies, axis=1)
        return max_energies

    def compute_squared_responses(
        self, samples: AccelerationSamples, start: int, count: int
    ) -> AccelerationSamples:
        """Return a row for each of `count` steps, ordered by channel, phase and frequency."""
        frames = _extract_frames(samples, start, count, self.step_length, self.ringdown_length)
        outputs = frames @ self._matched_filters
        outputs *= outputs
        return outputs.reshape(count, -1)


def create_front_ends(
    layout: BandLayout, segments: Iterable[VibrationSegment]
) -> dict[float, VibrationFrontEnd]:
    """Return a front end for each sample rate in `segments`."""
    rates_hz = {segment.rate_hz for segment in segments}
    return {rate_hz: VibrationFrontEnd(layout, rate_hz) for rate_hz in rates_hz}


def _split_batches(start: int, count: int, hop: int, batch_size: int) -> list[tuple[int, int]]:
    """Return the first sample index and the frame count of each batch of `count` frames."""
    return [
        (start + frame_index * hop, min(batch_size, count - frame_index))
        for frame_index in range(0, count, batch_size)
    ]


def _extract_frames(
    samples: AccelerationSamples, start: int, count: int, hop: int, length: int
) -> AccelerationSamples:
    """Return `count` frames of each channel, `hop` samples apart, as rows."""
    if count == 1:
        return samples[:, start : start + length]
    span = samples[:, start : start + (count - 1) * hop + length]
    row_stride, item_stride = span.strides
    shape = (count, len(samples), length)
    strides = (hop * item_stride, row_stride, item_stride)
    return np.lib.stride_tricks.as_strided(span, shape, strides).reshape(-1, length)


def _find_fast_fft_length(min_length: int) -> int:
    """Return the smallest power of two times a small odd factor that is at least `min_length`."""
    odd_factors = (1, 3, 5, 9, 15, 25, 45)
    return min(odd << max(-(-min_length // odd) - 1, 1).bit_length() for odd in odd_factors)


def _build_band_matrix(layout: BandLayout, fft_length: int, rate_hz: float) -> AccelerationSamples:
    """Return the matrix from the squared real and imaginary FFT outputs to the band powers."""
    bin_hz = rate_hz / fft_length
    centres_hz = np.arange(fft_length // 2 + 1) * bin_hz

    def compute_bin_overlap(low_hz: FloatArray, high_hz: FloatArray) -> FloatArray:
        above = np.clip((centres_hz - low_hz[:, None]) / bin_hz + 0.5, 0, 1)
        return np.asarray(above - np.clip((centres_hz - high_hz[:, None]) / bin_hz + 0.5, 0, 1))

    low_hz, high_hz = layout.tone_edges_hz.reshape(-1, 2).T
    # The guard band keeps the tones' spectral leakage out of the wide bands.
    guard_hz = 1 / layout.frame_s
    guarded_overlap = compute_bin_overlap(low_hz - guard_hz, high_hz + guard_hz)
    tone_free_fraction = 1 - guarded_overlap.max(axis=0, initial=0)
    edges_hz = layout.broadband_edges_hz
    broadband_overlap = compute_bin_overlap(edges_hz[:-1], edges_hz[1:])
    broadband_weights = broadband_overlap * np.maximum(tone_free_fraction, 1e-6)
    tone_channel_weights = layout.tone_channel_weights.reshape(-1, layout.channel_count)
    broadband_channel_weights = np.ones((len(broadband_weights), layout.channel_count))
    channel_weights = np.vstack((tone_channel_weights, broadband_channel_weights))
    bin_weights = np.vstack((compute_bin_overlap(low_hz, high_hz), broadband_weights))
    weights = channel_weights[:, :, None] * bin_weights[:, None, :]
    flat = np.repeat(weights.reshape(len(weights), -1), 2, axis=1) * 2 / fft_length
    return np.ascontiguousarray(flat.T, np.float32)


def _build_ringdown_filters(layout: BandLayout, length: int, rate_hz: float) -> AccelerationSamples:
    """Return matched filters for a damped sine at each frequency, whitened against the tones."""
    time_s = np.arange(length) / rate_hz
    lag_s = time_s[:, None] - time_s
    covariance = np.eye(length) + _RIGID_BODY_WEIGHT * np.sinc(2 * _RIGID_BODY_HZ * lag_s)
    tones = zip(layout.tone_edges_hz, layout.tone_widths_hz, strict=True)
    for (low_hz, high_hz), width_hz in tones:
        shape = np.cos(np.pi * (low_hz + high_hz) * lag_s) * np.sinc((high_hz - low_hz) * lag_s / 2)
        covariance += 2 * width_hz / rate_hz * shape
    age_s = time_s[:, None] - layout.ringdown_onsets_s
    poles = 2j * np.pi * layout.ringdown_hz - 1 / _RINGDOWN_DECAY_S
    ringdowns = (age_s >= 0) * np.exp(poles * age_s)
    filters = np.linalg.solve(covariance, np.hstack((ringdowns.real, ringdowns.imag)))
    return np.asarray((filters - filters.mean(axis=0)) / rate_hz * 1e3, np.float32)
